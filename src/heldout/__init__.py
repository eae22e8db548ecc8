"""Which of my Bayesian models predicts new data best, and can I trust that answer?

Each public name loads its module on first use, which keeps ``import heldout`` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from heldout.support import rendering as _rendering
from heldout.support.version import __version__ as __version__

_HOMES = {
    "BayesFactors": "results.evidence",
    "Comparison": "results.comparison",
    "Contrast": "results.contrast",
    "Criteria": "results.criteria",
    "Drop1": "results.drop1",
    "Evidence": "results.evidence",
    "Finding": "results.finding",
    "Fit": "regression.fit",
    "HeldoutWarning": "support.errors",
    "InputError": "support.errors",
    "LogLik": "sources.loglik",
    "Model": "models.model",
    "NewGroupsWarning": "support.errors",
    "Predictions": "results.predictions",
    "Score": "results.score",
    "SearchPath": "results.search",
    "Sensitivity": "results.sensitivity",
    "Survey": "labels.survey",
    "aic": "scoring.criteria.maximum",
    "aicc": "scoring.criteria.maximum",
    "average": "comparison.averaging",
    "bayes_factors": "comparison.bayes_factors.bayes_factors",
    "bic": "scoring.criteria.maximum",
    "compare": "comparison.compare",
    "contrast": "comparison.contrasts.contrast",
    "correlated": "models.correlated",
    "criteria": "comparison.criteria",
    "deviance": "scoring.criteria.maximum",
    "dic": "scoring.criteria.dic",
    "drop1": "comparison.drop1",
    "evidence": "comparison.bayes_factors.evidence",
    "fit": "regression.fitting",
    "from_bambi": "models.adapters.pymc.bambi",
    "from_numpyro": "models.adapters.numpyro.adapter",
    "from_pymc": "models.adapters.pymc.adapter",
    "from_stan": "models.adapters.stan.adapter",
    "integrate": "effects.integrate",
    "kfold": "scoring.refits.kfold",
    "lfo": "scoring.refits.lfo",
    "load": "scoring.loading",
    "loo": "scoring.criteria.loo",
    "loo_mixture": "scoring.criteria.mixture",
    "loo_subsample": "scoring.criteria.subsampling",
    "lppd": "scoring.criteria.waic",
    "predictions": "predicting.predictions",
    "psis": "scoring.criteria.psis",
    "read": "sources.read",
    "search": "selection.search",
    "sensitivity": "comparison.sensitivity.sensitivity",
    "waic": "scoring.criteria.waic",
}
__all__ = sorted([*_HOMES, "plot"])

if TYPE_CHECKING:
    from heldout.comparison.averaging import average as average
    from heldout.comparison.bayes_factors.bayes_factors import bayes_factors as bayes_factors
    from heldout.comparison.bayes_factors.evidence import evidence as evidence
    from heldout.comparison.compare import compare as compare
    from heldout.comparison.contrasts.contrast import contrast as contrast
    from heldout.comparison.criteria import criteria as criteria
    from heldout.comparison.drop1 import drop1 as drop1
    from heldout.comparison.sensitivity.sensitivity import sensitivity as sensitivity
    from heldout.effects.integrate import integrate as integrate
    from heldout.labels.survey import Survey as Survey
    from heldout.models.adapters.numpyro.adapter import from_numpyro as from_numpyro
    from heldout.models.adapters.pymc.adapter import from_pymc as from_pymc
    from heldout.models.adapters.pymc.bambi import from_bambi as from_bambi
    from heldout.models.adapters.stan.adapter import from_stan as from_stan
    from heldout.models.correlated import correlated as correlated
    from heldout.models.model import Model as Model
    from heldout.predicting.predictions import predictions as predictions
    from heldout.regression.fit import Fit as Fit
    from heldout.regression.fitting import fit as fit
    from heldout.report import plot as plot
    from heldout.results.comparison import Comparison as Comparison
    from heldout.results.contrast import Contrast as Contrast
    from heldout.results.criteria import Criteria as Criteria
    from heldout.results.drop1 import Drop1 as Drop1
    from heldout.results.evidence import BayesFactors as BayesFactors
    from heldout.results.evidence import Evidence as Evidence
    from heldout.results.finding import Finding as Finding
    from heldout.results.predictions import Predictions as Predictions
    from heldout.results.score import Score as Score
    from heldout.results.search import SearchPath as SearchPath
    from heldout.results.sensitivity import Sensitivity as Sensitivity
    from heldout.scoring.criteria.dic import dic as dic
    from heldout.scoring.criteria.loo import loo as loo
    from heldout.scoring.criteria.maximum import aic as aic
    from heldout.scoring.criteria.maximum import aicc as aicc
    from heldout.scoring.criteria.maximum import bic as bic
    from heldout.scoring.criteria.maximum import deviance as deviance
    from heldout.scoring.criteria.mixture import loo_mixture as loo_mixture
    from heldout.scoring.criteria.psis import psis as psis
    from heldout.scoring.criteria.subsampling import loo_subsample as loo_subsample
    from heldout.scoring.criteria.waic import lppd as lppd
    from heldout.scoring.criteria.waic import waic as waic
    from heldout.scoring.loading import load as load
    from heldout.scoring.refits.kfold import kfold as kfold
    from heldout.scoring.refits.lfo import lfo as lfo
    from heldout.selection.search import search as search
    from heldout.sources.loglik import LogLik as LogLik
    from heldout.sources.read import read as read
    from heldout.support.errors import HeldoutWarning as HeldoutWarning
    from heldout.support.errors import InputError as InputError
    from heldout.support.errors import NewGroupsWarning as NewGroupsWarning


def _render(result: Any, form: _rendering.Form, **on_page: Any) -> str:
    from heldout.report.forms import render

    return render(result, form, **on_page)


_rendering.render = _render


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'heldout' has no attribute {name!r}")
    from heldout.support.progress import waiting

    with waiting("Loading heldout"):
        if name == "plot":
            return import_module("heldout.report.plot")
        value = getattr(import_module(f"heldout.{_HOMES[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
