"""The result of a search among a regression's terms."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from heldout.core.types import Floats
from heldout.core.verdicts import interval_around
from heldout.results.finding import Finding
from heldout.results.result import Result
from heldout.support.errors import InputError
from heldout.support.progress import working

if TYPE_CHECKING:
    import pandas as pd

LOSS_LEVEL = 0.9
"""A step's `loss_bound` is this posterior quantile of its loss."""


class Projecting(Protocol):
    """Predicts with the submodel of any terms. `SearchPath` describes the methods."""

    def predict(
        self, terms: tuple[str, ...], new_data: Any, sheet: str | None, seed: int | None
    ) -> Floats: ...

    def log_density(self, terms: tuple[str, ...], new_data: Any, sheet: str | None) -> Floats: ...


@dataclass(frozen=True)
class SearchStep:
    """How well the search predicts if it is stopped at one size.

    Each fold chose its own terms, so the values allow for the choosing.
    """

    size: int
    formula: str
    """The submodel with the terms that the search on all rows had chosen by this size."""
    elpd: float
    se: float
    elpd_diff: float
    """The elpd less the reference's."""
    se_diff: float
    error_diff: float
    """`se_diff` with the variance from fitting added, as in a comparison."""
    loss_bound: float
    """By the reference's posterior, the submodel loses less elpd than this with probability 0.9.

    The loss is against the reference, on as many new rows as were fitted. It is NaN in a search
    that was stored in format 2.
    """

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval for the difference from the reference."""
        return interval_around(self.elpd_diff, self.error_diff)

    @property
    def may_lose(self) -> float:
        """The largest plausible loss of elpd: the worse of `interval` and `loss_bound`."""
        return float(np.fmax(-self.interval[0], self.loss_bound))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SearchPath(Result):
    """A path holds the submodels of a forward search. `path[size]` is the one with so many terms.

    Attributes:
        order: the terms in their order of entry, starting with those that were kept.
        steps: a `SearchStep` for each size, from the number of kept terms on.
        suggested_size: the smallest size that is unlikely to lose more than 4 in elpd.
        terms: all that could be chosen.
        fold_orders: the order of entry in each fold.
        reference_elpd, reference_se: the reference's score, on the same folds.
        shrinkage: whether the reference has the horseshoe prior.
    """

    DERIVED = ("suggested", "formula", "reliable")

    order: tuple[str, ...]
    steps: tuple[SearchStep, ...]
    suggested_size: int
    terms: tuple[str, ...]
    fold_orders: tuple[tuple[str, ...], ...]
    reference_formula: str
    reference_elpd: float
    reference_se: float
    shrinkage: bool
    family: str
    n_obs: int
    seed: int
    findings: tuple[Finding, ...] = ()
    submodels: Projecting | None = field(default=None, metadata={"stored": False})

    def __getitem__(self, size: int) -> SearchStep:
        least, most = self.steps[0].size, self.steps[-1].size
        if not isinstance(size, Integral) or not least <= size <= most:
            kept = ", since kept terms count too" * (least > 0)
            raise InputError(f"This path has the sizes {least} to {most}{kept}, and not {size!r}.")
        return self.steps[size - least]

    def __iter__(self) -> Any:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def suggested(self) -> tuple[str, ...]:
        return self.order[: self.suggested_size]

    @property
    def formula(self) -> str:
        """The suggested model, as `heldout.fit` takes it."""
        return self[self.suggested_size].formula

    @property
    def stability(self) -> "pd.DataFrame":
        """The share of folds in which each term (column) had entered by each size (row)."""
        import pandas as pd

        terms = list(dict.fromkeys([*self.order, *self.terms]))
        sizes = pd.Index([step.size for step in self.steps], name="size")
        shares = [[self.share_of_folds(term, size) for term in terms] for size in sizes]
        return pd.DataFrame(shares, sizes, terms)

    def share_of_folds(self, term: str, size: int) -> float:
        return sum(term in order[:size] for order in self.fold_orders) / len(self.fold_orders)

    @working("Predicting")
    def predict(
        self,
        new_data: Any = None,
        size: int | None = None,
        *,
        sheet: str | None = None,
        seed: int | None = None,
    ) -> Floats:
        """Return a projected submodel's predictive draws as (chain, draw, row), as a `Fit` does.

        Args:
            new_data: a table with the submodel's columns; by default the fitted rows.
            size: the number of terms; by default the suggested one.
            sheet: as for `heldout.fit`.
            seed: by default the search's own.
        """
        return self._projecting().predict(self._terms_at(size), new_data, sheet, seed)

    @working("Scoring the new rows")
    def log_density(
        self, new_data: Any, size: int | None = None, *, sheet: str | None = None
    ) -> Floats:
        """Return the log predictive density of each row of a test table, under a submodel."""
        return self._projecting().log_density(self._terms_at(size), new_data, sheet)

    def to_pandas(self) -> "pd.DataFrame":
        """Return a row per size, with the term that entered last and its share of the folds."""
        import pandas as pd

        rows = []
        for step in self.steps:
            term = self.order[step.size - 1] if step.size > self.steps[0].size else None
            share = None if term is None else self.share_of_folds(term, step.size)
            rows.append({"term": term, **vars(step), "interval": step.interval, "stability": share})
        scores = ["elpd", "se", "elpd_diff", "se_diff", "interval", "loss_bound"]
        return pd.DataFrame(rows).set_index("size")[["term", *scores, "stability", "formula"]]

    def _terms_at(self, size: int | None) -> tuple[str, ...]:
        return self.suggested if size is None else self.order[: self[size].size]

    def _projecting(self) -> Projecting:
        if self.submodels is None:
            raise InputError(
                "A saved search holds no draws, so it cannot predict. Search again with "
                f"seed={self.seed}."
            )
        return self.submodels
