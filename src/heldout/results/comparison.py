"""Several models, ranked."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from heldout.core.totals import SamplingDesign, Subsample
from heldout.core.types import Array, Indices
from heldout.core.verdicts import Contender, Difference, difference_from, interval_around
from heldout.results.criteria import Criteria
from heldout.results.finding import Finding
from heldout.results.predictions import Predictions
from heldout.results.ranking import Ranking
from heldout.results.score import Score
from heldout.results.sensitivity import Sensitivity
from heldout.support.errors import InputError
from heldout.support.progress import working

if TYPE_CHECKING:
    import pandas as pd

# A density this low, as of a normal with an SD of 1.5, is nearly flat over a step of 1.
_FLAT_DENSITY = 0.2


@dataclass(frozen=True, eq=False)
class Entry:
    """An entry is a model's score, with its observations lined up with those of its rivals."""

    name: str
    score: Score
    order: Indices | None = None
    """For each of the first model's observations, its position here. None means the same order."""

    def aligned(self, values: Array) -> Array:
        """Return pointwise values of this model in the shared order."""
        return values if self.order is None else values[self.order]

    def contender(self, among: Sequence["Entry"] = ()) -> Contender:
        """Return what a verdict needs of this model. `among` is every model in the comparison."""
        score, pointwise = self.score, self.score.pointwise
        doubts = [f for f in score.findings if f.casts_doubt and not f.observations]
        in_doubt = not all(_cancels(doubt, among) for doubt in doubts)
        in_doubt = in_doubt or self.has_other_groups(among) or self._is_density_among_masses(among)
        in_doubt = in_doubt or self.densities_at_masses(among) > 0
        if not pointwise.has_terms:
            return Contender(score.elpd, None, None, in_doubt)
        possible_bias = None
        if not pointwise.reliable.all():
            # A failed approximation flatters its model.
            possible_bias = np.where(pointwise.reliable, 0, 1 + np.nan_to_num(pointwise.p))
            # In a subsample, its error was passed on to the observations outside.
            unscored = pointwise.method == "surrogate"
            possible_bias = self.aligned(possible_bias + unscored * possible_bias[~unscored].mean())
        return Contender(
            score.elpd,
            self.aligned(pointwise.elpd),
            possible_bias,
            in_doubt,
            None if pointwise.surrogate is None else self.aligned(pointwise.surrogate),
            score.p,
        )

    def has_other_groups(self, among: Sequence["Entry"]) -> bool:
        """Tell whether its groups differ in size from those of the first model that has groups."""
        if (sizes := self.score.pointwise.sizes) is None:
            return False
        known = (e.aligned(s) for e in among if (s := e.score.pointwise.sizes) is not None)
        return not np.array_equal(next(known, self.aligned(sizes)), self.aligned(sizes))

    def densities_at_masses(self, among: Sequence["Entry"]) -> int:
        """Count the units to which it gives a density, where a rival gives a point mass."""
        if (own := self.score.point_masses) is None:
            return 0
        rivals = (
            e.aligned(masses)
            for e in among
            if (masses := e.score.point_masses) is not None and len(masses) == len(own)
        )
        return max((int((one > self.aligned(own)).sum()) for one in rivals), default=0)

    def _is_density_among_masses(self, among: Sequence["Entry"]) -> bool:
        """Say whether it sets a density that is too peaked to be a probability against masses."""
        score, sizes = self.score, self.score.pointwise.sizes
        if score.measure != "density" or all(e.score.measure != "mass" for e in among):
            return False
        terms = score.pointwise.elpd if score.pointwise.has_terms else score.elpd / score.n_obs
        per_row = terms / (score.horizon if sizes is None else np.maximum(sizes, 1))
        return bool(np.exp(2 * np.minimum(per_row, 0)).mean() > _FLAT_DENSITY**2)

    def design(self, clusters: Indices | None) -> SamplingDesign:
        if (survey := self.score.pointwise.survey) is not None:
            survey = survey if self.order is None else survey.take(self.order)
            return SamplingDesign(survey.row_weights, survey=survey)
        counts = self.score.pointwise.counts
        design = SamplingDesign(
            None if counts is None else self.aligned(counts), clusters, self.score.horizon - 1
        )
        if (separation := self.score.separation) is None:
            return design
        return separation.widened(design, self.score.pointwise.fold, self.order)


def _cancels(doubt: Finding, entries: Sequence[Entry]) -> bool:
    """Tell whether a doubt is about a Jacobian that all models share, and so no difference has."""
    shared = bool(entries) and all(doubt in entry.score.findings for entry in entries)
    return shared and doubt.code == "tied_response"


def shared_design(entries: Sequence[Entry], clusters: Indices | None) -> SamplingDesign:
    """Return what the standard errors of these models' differences must allow for."""
    if clusters is not None and entries[0].score.pointwise.survey is not None:
        raise InputError(
            "A survey's errors already allow for its primary units. Leave out cluster."
        )
    sampled = None
    for entry in entries:
        if (surrogate := entry.score.pointwise.surrogate) is not None:
            sample = np.flatnonzero(entry.aligned(entry.score.pointwise.method) != "surrogate")
            if sampled is not None and not np.array_equal(sample, sampled.indices):
                raise InputError(
                    "The models were scored on different subsamples. Use the same size and seed."
                )
            sampled = Subsample(sample, entry.aligned(surrogate)[sample])
    return entries[0].design(clusters)._replace(sampled=sampled)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Row(Entry):
    """A row sets one model against the best. Each column of the ranking is an attribute."""

    DERIVED = ("interval",)

    elpd_diff: float
    se_diff: float
    error_diff: float
    """It adds the variance from fitting to `se_diff`, and is NaN if stored in format 1."""
    mcse_diff: float
    p_worse: float
    weight: float
    verdict: str
    subsampling_se_diff: float = math.nan

    @property
    def interval(self) -> tuple[float, float]:
        """This is the 95% interval for the difference, from the error that the verdict used."""
        return interval_around(self.elpd_diff, self.error)

    @property
    def error(self) -> float:
        """The error that the verdict used. In format 1 it had no variance from fitting."""
        if not math.isnan(self.error_diff):
            return self.error_diff
        return math.hypot(self.se_diff, np.nan_to_num(self.subsampling_se_diff))

    @property
    def model(self) -> str:
        return self.name

    @property
    def elpd(self) -> float:
        return self.score.elpd

    @property
    def se(self) -> float:
        return self.score.se

    @property
    def p(self) -> float:
        return self.score.p

    @property
    def ic(self) -> float:
        return self.score.ic

    @property
    def mcse(self) -> float:
        return self.score.mcse

    @property
    def reliable(self) -> bool:
        """This says whether its own score is reliable. The verdict judges its difference."""
        return self.score.reliable

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={getattr(self, name)!r}" for name in ("name", *_COLUMNS))
        return f"Row({shown})"


VERDICTS = ("best", "similar", "unclear", "worse", "unreliable")
_COLUMNS = (
    *("elpd", "se", "p", "ic", "mcse", "elpd_diff", "se_diff", "mcse_diff"),
    *("subsampling_se_diff", "p_worse", "weight", "verdict", "reliable", "error_diff", "interval"),
)


def _no_predictions() -> None:
    return None


class PendingCriteria(NamedTuple):
    """A table of criteria that is not computed yet: its models' names, and what makes it."""

    names: Sequence[str]
    make: Callable[[], Criteria]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Ranking[Row]):
    """A comparison holds models in rank order. `comparison["name"]` is a model's row."""

    DERIVED = ("best", "criterion", "reliable")

    models: tuple[Row, ...]
    weights: str | None
    """This names the method behind each row's weight."""
    findings: tuple[Finding, ...] = ()
    other_criteria: Criteria | PendingCriteria | None = field(
        default=None, metadata={"stored_as": "criteria"}
    )
    """This is the table that `criteria` gives, or the means to make it."""
    clusters: Indices | None = None
    seed: int | None = None
    sensitivity: Sensitivity | None = None
    """The command's --sensitivity attaches this."""
    predict_best: Callable[[], Predictions | None] = field(
        default=_no_predictions, metadata={"stored": False}
    )
    """This makes the best model's predictions for the report, where its source can give them."""
    sources: Mapping[str, Any] = field(default_factory=dict, metadata={"stored": False})
    """These are the compared regressions by name, whose curves the report draws."""

    @cached_property
    @working("Computing the criteria")
    def criteria(self) -> Criteria | None:
        """These are the models' other criteria. Likelihoods are maximised on the first reading."""
        table = self.other_criteria
        return table.make() if isinstance(table, PendingCriteria) else table

    def __getstate__(self) -> dict[str, Any]:
        # A copy should not need the models.
        without_models = {"predict_best": _no_predictions, "sources": {}}
        return vars(self) | {"other_criteria": self.criteria} | without_models

    @property
    def criterion(self) -> str:
        return self.models[0].score.criterion

    def to_pandas(self) -> "pd.DataFrame":
        """Return the ranking, indexed by model."""
        import pandas as pd

        rows = [{name: getattr(row, name) for name in _COLUMNS} for row in self.models]
        return pd.DataFrame(rows, index=pd.Index(list(self), name="model"))

    @working("Comparing the pairs")
    def pairwise(self) -> "pd.DataFrame":
        """Set every model against each one ranked above it, indexed by (model, against)."""
        import pandas as pd

        best, *rest = self.models
        differences = {
            (row.name, best.name): Difference(
                *(getattr(row, name) for name in Difference._fields)
            )._replace(error_diff=row.error)
            for row in rest
        }
        design = shared_design(self.models, self.clusters)
        contenders = {row.name: row.contender(self.models) for row in rest}
        for leader, model in combinations(contenders, 2):
            differences[model, leader] = difference_from(
                contenders[model], contenders[leader], design
            )
        index = pd.MultiIndex.from_tuples(differences, names=["model", "against"])
        table = pd.DataFrame(list(differences.values()), index=index)
        table["interval"] = list(map(interval_around, table.elpd_diff, table.error_diff))
        return table if design.sampled else table.drop(columns="subsampling_se_diff")
