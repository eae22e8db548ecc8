"""Which of my Bayesian models predicts new data best, and can I trust that answer?

Each public name loads its module on first use, which keeps ``import heldout`` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "Comparison": "results.comparison",
    "Criteria": "results.criteria",
    "Finding": "results.finding",
    "Fit": "models.regression.fit",
    "HeldoutWarning": "support.errors",
    "InputError": "support.errors",
    "LogLik": "sources.loglik",
    "Model": "models.model",
    "Predictions": "results.predictions",
    "Score": "results.score",
    "aic": "scoring.maximum",
    "average": "comparison.averaging",
    "bic": "scoring.maximum",
    "compare": "comparison.compare",
    "correlated": "models.correlated",
    "criteria": "comparison.criteria",
    "deviance": "scoring.maximum",
    "dic": "scoring.dic",
    "fit": "models.regression.fit",
    "from_bambi": "models.adapters.bambi",
    "from_numpyro": "models.adapters.numpyro",
    "from_pymc": "models.adapters.pymc",
    "integrate": "models.integrate",
    "kfold": "scoring.kfold",
    "lfo": "scoring.lfo",
    "load": "sources.saved",
    "loo": "scoring.loo",
    "loo_mixture": "scoring.mixture",
    "loo_subsample": "scoring.subsampling",
    "lppd": "scoring.waic",
    "predictions": "scoring.predictions",
    "psis": "scoring.psis",
    "read": "sources.read",
    "waic": "scoring.waic",
}
__all__ = sorted([*_HOMES, "plot"])

if TYPE_CHECKING:
    from heldout.comparison.averaging import average as average
    from heldout.comparison.compare import compare as compare
    from heldout.comparison.criteria import criteria as criteria
    from heldout.models.adapters.bambi import from_bambi as from_bambi
    from heldout.models.adapters.numpyro import from_numpyro as from_numpyro
    from heldout.models.adapters.pymc import from_pymc as from_pymc
    from heldout.models.correlated import correlated as correlated
    from heldout.models.integrate import integrate as integrate
    from heldout.models.model import Model as Model
    from heldout.models.regression.fit import Fit as Fit
    from heldout.models.regression.fit import fit as fit
    from heldout.report import plot as plot
    from heldout.results.comparison import Comparison as Comparison
    from heldout.results.criteria import Criteria as Criteria
    from heldout.results.finding import Finding as Finding
    from heldout.results.predictions import Predictions as Predictions
    from heldout.results.score import Score as Score
    from heldout.scoring.dic import dic as dic
    from heldout.scoring.kfold import kfold as kfold
    from heldout.scoring.lfo import lfo as lfo
    from heldout.scoring.loo import loo as loo
    from heldout.scoring.maximum import aic as aic
    from heldout.scoring.maximum import bic as bic
    from heldout.scoring.maximum import deviance as deviance
    from heldout.scoring.mixture import loo_mixture as loo_mixture
    from heldout.scoring.predictions import predictions as predictions
    from heldout.scoring.psis import psis as psis
    from heldout.scoring.subsampling import loo_subsample as loo_subsample
    from heldout.scoring.waic import lppd as lppd
    from heldout.scoring.waic import waic as waic
    from heldout.sources.loglik import LogLik as LogLik
    from heldout.sources.read import read as read
    from heldout.sources.saved import load as load
    from heldout.support.errors import HeldoutWarning as HeldoutWarning
    from heldout.support.errors import InputError as InputError


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("heldout.report.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'heldout' has no attribute {name!r}")
    value = getattr(import_module(f"heldout.{_HOMES[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
