"""The draws of one fit's contrasts: each row's change, averaged over the rows of each subset."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from heldout.comparison.contrasts.predictor import Change, Predictor
from heldout.core.types import Floats, Indices
from heldout.regression.fields.new_places import for_contrast
from heldout.regression.imputation.fitted_rows import completed_rows
from heldout.regression.means import Quantity, RowMeans
from heldout.support.errors import InputError

# A slope is a central difference over this many SDs of the predictor. Its relative error is about
# the square of that, and the step is still far above rounding.
_STEP = 1e-4
# These are enough to see whether a slope depends on the step, which is no matter of chance.
_TRIAL_DRAWS = 20


class Averages(NamedTuple):
    """Both arrays are (category, draw, subset), and NaN for a subset with no usable row."""

    baseline: Floats
    change: Floats
    n_left_out: int
    """This many rows would have had a combination of levels that the fit cannot predict."""


class Averager:
    """Averages a quantity over a fit's rows, with one predictor changed and the rest as they were.

    `subsets` numbers each fitted row's subset, from 0. A row with gaps is averaged over its
    completions, which stay as they are while the predictor changes.
    """

    def __init__(
        self,
        predictor: Predictor,
        quantity: Quantity,
        points: Floats,
        subsets: Indices,
        *,
        averaged: bool,
    ) -> None:
        self.predictor, regression = predictor, predictor.regression
        completed, owners, shares = completed_rows(regression, points)
        self._completed = replace(predictor, regression=completed)
        # A row counts for all the observations that it stands for: its repeats, trials and weight.
        self._used, first, places = np.unique(
            completed.rows.used, return_index=True, return_inverse=True
        )
        trials = regression.data.given.get("trials", np.ones(len(subsets)))
        sizes = trials * (1 if regression.survey is None else regression.survey.row_weights)
        self._weights = np.bincount(places, shares * sizes[owners])
        self._first, self._subsets = owners[first], subsets[owners[first]]
        self._means, self._trial_means = (
            RowMeans(regression, quantity, some, averaged=averaged)
            for some in (points, points[:: max(len(points) // _TRIAL_DRAWS, 1)])
        )

    def effect(self, change: Change, *, ratio: bool) -> tuple[Floats, int]:
        """Return the differences, or the logarithms of the ratios, and the rows left out."""
        if change.values is None:
            self._check_slope(change)
        baseline, difference, n_left_out = self._averages(self._means, change, _STEP)
        if not ratio:
            return difference / change.units, n_left_out
        after = baseline if change.values is None else baseline + difference
        if (baseline <= 0).any() or (after <= 0).any():
            raise InputError(
                f"The {self._means.quantity.name} may be 0 or below, so it has no ratio. Leave "
                "out ratio=True, for a difference."
            )
        relative = difference / baseline
        log_ratio = relative if change.values is None else np.log1p(relative)
        return log_ratio / change.units, n_left_out

    def _check_slope(self, slope: Change) -> None:
        """Refuse a slope that grows as the step shrinks, as that of sqrt(x) does at 0."""
        coarse, fine = (
            self._averages(self._trial_means, slope, step).change for step in (_STEP, _STEP / 10)
        )
        if (np.abs(fine - coarse).max(axis=1) > 0.05 * np.abs(fine).max(axis=1)).any():
            name = self.predictor.name
            raise InputError(
                f"The slope in {name} is infinite at some fitted rows, as that of sqrt({name}) is "
                f"at 0, so it has no average. Give two values of {name} in at=."
            )

    def _averages(self, means: RowMeans, change: Change, step: float) -> Averages:
        predictor, used = self._completed, self._used
        regression, gaps = predictor.regression, np.ones(len(used))
        if change.values is None:
            sides = predictor.either_side(used, step)
            low, high = (rows.numbers(rows.column(predictor.name)) for rows in sides)
            gaps = high - low
        else:
            values = change.values
            before, after = (
                predictor.rows_with(values.iloc[np.full(len(used), k)], used) for k in (0, 1)
            )
            sides = before, after
        estimable = [design.estimable(rows) for design in regression.designs for rows in sides]
        kept = np.flatnonzero(np.all([*estimable, gaps > 0], axis=0))
        n_subsets = self._subsets.max() + 1
        totals = np.zeros((2, n_subsets, len(means.quantity.parts), means.values.n_points))
        weights, subsets, gaps = self._weights[kept], self._subsets[kept], gaps[kept]
        places, shape = (subsets, np.arange(len(kept))), (n_subsets, len(kept))
        summing = [csc_array((one, places), shape) for one in (weights, weights / gaps)]
        if len(kept):
            data = [regression.predictors_of(replace(rows, used=kept)) for rows in sides]
            fitted = self._first[kept]
            data = [for_contrast(regression.fields, one, regression.data, fitted) for one in data]
            # A rough field has no slope, so a slope is that of the curve through the fitted sites.
            if change.values is not None:
                means, data = means.drawn(data)
            for block in means.blocks(len(kept)):
                start, end = (means.of(one, block).transpose(2, 0, 1) for one in data)
                for total, sums, values in zip(totals, summing, (start, end - start), strict=True):
                    total += (sums[:, block] @ values.reshape(len(values), -1)).reshape(total.shape)
        totals = np.moveaxis(totals, 1, -1)
        sizes = np.bincount(subsets, weights, n_subsets)
        totals /= np.where(sizes > 0, sizes, np.nan)
        left_out = self.predictor.regression.rows.used[np.delete(self._first, kept)]
        return Averages(totals[0], totals[1], len(np.unique(left_out)))
