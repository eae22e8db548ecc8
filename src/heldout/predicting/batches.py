"""Leave-out predictive distributions, a few observations at a time, and their summaries."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np

from heldout.core.forecasts import summary
from heldout.core.forecasts.rare_counts import RareCounts
from heldout.core.forecasts.summary import Forecasts, Weighting
from heldout.core.logspace import softmax
from heldout.core.types import Flags, Floats, Indices
from heldout.predicting.outcomes import PredictiveDraws
from heldout.results.predictions import Quantiles
from heldout.scoring.options import Options

# A batch holds several arrays of this many values, 4 MB each.
_BATCH_VALUES = 2**19


class Outcomes(Protocol):
    """Gives predictive draws of some rows. With `only_risks`, only `event_probabilities` count."""

    def __call__(
        self, rows: Indices, rng: np.random.Generator, *, only_risks: bool = False
    ) -> PredictiveDraws: ...


class Batch(NamedTuple):
    rows: Indices
    outcomes: Outcomes
    weighting: Callable[[Indices], Weighting]


class Summaries(NamedTuple):
    forecasts: Forecasts
    exact_means: Flags
    """These observations' means come from the model's own, and not from simulation."""
    risks: Floats
    """For a time to an event, each observation's probability of one by the set time."""

    def quantiles(self) -> Quantiles:
        return Quantiles(self.forecasts.quantiles.T, self.forecasts.reliable.T)


class Summariser(NamedTuple):
    """Summarises every batch's predictions. Each has its own seed, so a second pass agrees."""

    batches: Sequence[Batch]
    y: Floats
    weights_reliable: Flags
    seed: int
    options: Options
    compiled: bool
    rare_counts: RareCounts | None
    """The check of means that rest on rare, large draws. A bounded outcome needs none."""
    values: Floats
    """The values of the outcome whose probabilities are wanted."""

    def summarise(self, levels: Floats) -> Summaries:
        forecasts = Forecasts.blank(len(self.y), len(levels), len(self.values))
        summaries = Summaries(forecasts, np.zeros(len(self.y), dtype=bool), np.zeros(len(self.y)))
        jobs = [partial(self._fill, batch, levels, summaries) for batch in self.batches]
        replace(self.options, executor=None).run(jobs, "Predicting", thread_safe=True)
        forecasts.reliable[:] &= self.weights_reliable[:, None] & np.isfinite(forecasts.quantiles)
        return summaries

    def quantiles(self, levels: Floats) -> Quantiles:
        return self.summarise(levels).quantiles()

    def _fill(self, batch: Batch, levels: Floats, summaries: Summaries) -> None:
        rows = batch.rows
        outcomes = batch.outcomes(rows, np.random.default_rng([self.seed, 1, int(rows[0])]))
        weighting = batch.weighting(rows)
        draws = np.ascontiguousarray(outcomes.draws.T, float)
        means = draws if outcomes.expected is None else outcomes.expected.T
        exact = summaries.exact_means[rows] = outcomes.expected is not None
        found = engine(self.compiled).summarise(
            draws, means, weighting, self.y[rows], levels, self.values
        )
        if outcomes.risks is not None:
            summaries.risks[rows] = np.einsum("ij,ji->i", weighting.weights, outcomes.risks)
        if self.rare_counts:
            self.rare_counts.check(means, weighting, found.records, exact=exact)
        if outcomes.cdf is not None:
            for name, shares in zip(("below", "at_most"), outcomes.cdf, strict=True):
                found.records[name] = np.einsum("ij,ji->i", weighting.weights, shares)
            found.records["step"] = 0
        for whole, part in zip(summaries.forecasts, found, strict=True):
            whole[rows] = part


def engine(compiled: bool) -> ModuleType:
    """Return `core.forecasts.summary`, or its compiled twin."""
    if not compiled:
        return summary
    from heldout.core.kernel import forecasts

    return forecasts


def pieces(rows: Indices, n_draws: int) -> list[Indices]:
    width = max(_BATCH_VALUES // n_draws, 1)
    return [rows[start : start + width] for start in range(0, len(rows), width)]


def same_weights(log_weights: Floats, rows: Indices) -> Weighting:
    weights = np.tile(softmax(log_weights), (len(rows), 1))
    return Weighting(weights, weights, np.ones(len(rows)))
