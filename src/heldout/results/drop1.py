"""What each term of a regression adds to its predictions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from heldout.core.verdicts import interval_around
from heldout.results.finding import Finding
from heldout.results.result import Result
from heldout.results.score import Score

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = (
    *("elpd", "p", "elpd_diff", "se_diff", "error_diff", "mcse_diff"),
    *("interval", "verdict", "formula"),
)


@dataclass(frozen=True, kw_only=True)
class DroppedTerm:
    """The score of the model without one term, set against the full model's."""

    DERIVED = ("interval", "verdict")

    term: str
    formula: str
    """This is the model without the term."""
    elpd: float
    p: float
    elpd_diff: float
    """This is its elpd less the full model's, and so is negative if the term helps."""
    se_diff: float
    error_diff: float
    """This adds the variance from fitting to `se_diff`. The interval and the verdict use it."""
    mcse_diff: float
    standing: str
    """This is the verdict, under the name that stored results give to one that may be 'better'."""

    @property
    def interval(self) -> tuple[float, float]:
        return interval_around(self.elpd_diff, self.error_diff)

    @property
    def verdict(self) -> str:
        """The model without the term is worse, similar, better, unclear or unreliable."""
        return self.standing


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Drop1(Result):
    """This holds a row for each term that can be dropped, in the order of the formula."""

    DERIVED = ("reliable",)

    formula: str
    score: Score
    """This is the full model's."""
    terms: tuple[DroppedTerm, ...]
    kept: tuple[str, ...] = ()
    """These terms were not dropped, because the rest of the model needs them."""
    n_clusters: int | None = None
    findings: tuple[Finding, ...] = ()

    @property
    def reliable(self) -> bool:
        return all(row.verdict != "unreliable" for row in self.terms)

    def to_pandas(self) -> "pd.DataFrame":
        """Return the rows, indexed by term."""
        import pandas as pd

        rows = [{name: getattr(row, name) for name in _COLUMNS} for row in self.terms]
        return pd.DataFrame(rows, index=pd.Index([row.term for row in self.terms], name="term"))
