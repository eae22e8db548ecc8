"""How far a posterior, or a ranking, depends on the priors."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from heldout.core.power_scaling import THRESHOLD
from heldout.core.types import Array, Floats
from heldout.core.verdicts import interval_around
from heldout.results.finding import Finding
from heldout.results.result import Result

if TYPE_CHECKING:
    import pandas as pd

POWERS = (0.5, 1.0, 2.0)
CONFLICT, WEAK_LIKELIHOOD, INSENSITIVE = "prior-data conflict", "weak likelihood", "none"
_PARAMETER_COLUMNS = (
    *("prior", "likelihood", "diagnosis", "mean", "sd"),
    *("mean_weaker", "sd_weaker", "mean_stronger", "sd_stronger"),
)


@dataclass(frozen=True)
class ScaledScore:
    """This is a model's LOO when every model's prior is raised to one power."""

    power: float
    elpd: float
    mcse: float
    difference: float
    """This elpd less that of the model that is best at the power 1. It may be positive."""
    error_diff: float
    standing: str
    """This is the verdict against that model, which may also be 'better'."""

    @property
    def interval(self) -> tuple[float, float]:
        return interval_around(self.difference, self.error_diff)


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelSensitivity:
    """Its arrays have a value for each parameter."""

    DERIVED = ("diagnosis",)

    name: str
    parameters: tuple[str, ...]
    prior: Floats
    likelihood: Floats
    mean: Floats
    sd: Floats
    mean_weaker: Floats
    """The moments under priors of half and twice the power are NaN where the weights fail."""
    sd_weaker: Floats
    mean_stronger: Floats
    sd_stronger: Floats
    scores: tuple[ScaledScore, ...] = ()
    """In a comparison, there is one for each of `POWERS`."""

    @property
    def diagnosis(self) -> Array:
        leaning = np.where(self.likelihood >= THRESHOLD, CONFLICT, WEAK_LIKELIHOOD)
        return np.where(self.prior >= THRESHOLD, leaning, INSENSITIVE)

    @property
    def keeps_its_verdict(self) -> bool:
        standings = {score.standing for score in self.scores}
        return len(standings) == 1 and standings != {"unreliable"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sensitivity(Result):
    """This holds one model's sensitivity to its prior, or that of several and of their ranking."""

    DERIVED = ("robust", "reliable")

    models: tuple[ModelSensitivity, ...]
    """Several are in rank order."""
    findings: tuple[Finding, ...] = ()

    @property
    def compares(self) -> bool:
        return len(self.models) > 1

    @property
    def robust(self) -> bool:
        """For several models, whether every verdict holds; for one, whether nothing is flagged."""
        if self.compares:
            return all(model.keeps_its_verdict for model in self.models)
        return self.reliable and bool((self.models[0].prior < THRESHOLD).all())

    def parameters(self) -> "pd.DataFrame":
        """Return every model's parameters, indexed by (model, parameter)."""
        import pandas as pd

        tables = {
            model.name: pd.DataFrame(
                {name: getattr(model, name) for name in _PARAMETER_COLUMNS}, index=model.parameters
            )
            for model in self.models
        }
        return pd.concat(tables, names=["model", "parameter"])

    def to_pandas(self) -> "pd.DataFrame":
        """Return one model's parameters, or the scores of several by (model, power)."""
        import pandas as pd

        if not self.compares:
            return self.parameters().droplevel("model")
        rows = [
            (model.name, one.power, one.elpd, one.mcse, one.difference, one.interval, one.standing)
            for model in self.models
            for one in model.scores
        ]
        columns = ["model", "power", "elpd", "mcse", "elpd_diff", "interval", "verdict"]
        return pd.DataFrame(rows, columns=columns).set_index(columns[:2])
