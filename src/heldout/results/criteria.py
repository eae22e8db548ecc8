"""Every criterion for every model, side by side, on the deviance scale."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from heldout.results.finding import Finding
from heldout.results.result import Result

if TYPE_CHECKING:
    import pandas as pd

CRITERIA_COLUMNS = (
    *("n_params", "deviance", "aic", "aicc", "bic", "dic", "p_dic", "waic", "p_waic"),
    *("looic", "p_loo", "max_k", "delta"),
)
WITH_ERRORS = ("deviance", "aic", "aicc", "bic", "dic", "waic", "looic")


@dataclass(frozen=True, eq=False)
class CriteriaRow:
    name: str
    values: dict[str, float]
    """The keys are CRITERIA_COLUMNS. A value is NaN where the source cannot give it."""
    errors: dict[str, float]
    """These are the standard errors of the columns in WITH_ERRORS."""
    band: str | None
    """The textbook reading of `delta`, the distance from the lowest WAIC, if both are reliable."""
    doubtful: tuple[str, ...] | None = None
    """The criteria whose values are not reliable. Formats 1 and 2 did not store them."""

    def __post_init__(self) -> None:
        # A table that was stored in format 1 has no AICc.
        for stored in (self.values, self.errors):
            stored.setdefault("aicc", math.nan)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Criteria(Result):
    """This table holds the models in the order given. Lower values are better."""

    DERIVED = ("reliable",)

    models: tuple[CriteriaRow, ...]
    n_obs: int
    unit: str
    assumptions: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()

    def lowest(self, criterion: str) -> CriteriaRow | None:
        """Return the model that a criterion prefers, if it has a reliable value for every one."""
        for row in self.models:
            if math.isnan(row.values[criterion]) or criterion in (row.doubtful or ()):
                return None
        if len(self.models) < 2 or criterion == "deviance":
            return None
        return min(self.models, key=lambda row: row.values[criterion])

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(
            [row.values | {"band": row.band} for row in self.models],
            index=pd.Index([row.name for row in self.models], name="model"),
            columns=[*CRITERIA_COLUMNS, "band"],
        )
