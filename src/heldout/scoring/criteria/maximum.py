"""The criteria that use the maximum of the likelihood: deviance, AIC, AICc and BIC."""

import math
from typing import Any

import numpy as np

from heldout.results.finding import Finding
from heldout.results.score import Pointwise, Score
from heldout.scoring.assembly import assemble
from heldout.scoring.options import Options
from heldout.scoring.prepare import Prepared, prepare
from heldout.support.errors import InputError, warn
from heldout.support.progress import working

MAXIMUM_CRITERIA = ("deviance", "aic", "aicc", "bic")


@working("Deviance")
def deviance(fit: Any) -> Score:
    """Give -2 times the maximised log-likelihood as `ic`. Being in-sample, it ranks no models."""
    return _or_nan(fit, "deviance")


@working("AIC")
def aic(fit: Any) -> Score:
    """Give Akaike's (1974) criterion as `ic`: the deviance plus twice the number of parameters."""
    return _or_nan(fit, "aic")


@working("AICc")
def aicc(fit: Any) -> Score:
    """Give AIC plus 2 q (q + 1) / (N - q - 1) as `ic`, for q parameters (Hurvich and Tsai 1989)."""
    return _or_nan(fit, "aicc")


@working("BIC")
def bic(fit: Any) -> Score:
    """Give Schwarz's (1978) criterion as `ic`: the deviance plus log N for each parameter."""
    return _or_nan(fit, "bic")


def has_maximum(data: Prepared) -> bool:
    """Say whether the model can maximise its likelihood. It knows nothing of `counts=`."""
    return data.model is not None and data.model.maximum is not None and data.row_counts is None


def maximum_score(data: Prepared, criterion: str) -> Score:
    """Return the criterion, which is NaN, with the finding `no_maximum`, where it has no value."""
    model: Any = data.model
    if not has_maximum(data):
        raise InputError(
            f"{criterion.upper()} needs the maximum of the likelihood, which posterior draws do "
            "not give. Pass a model from heldout.fit, or use loo, waic or dic."
        )
    terms, n_params, pointwise, obstacle, *_ = model.maximum()
    penalty = _penalty(criterion, n_params, model.n_obs)
    if terms is not None and math.isnan(penalty):
        obstacle = f"AICc needs at least {n_params + 2} observations for {n_params} parameters."
    columns, elpd = {}, math.nan
    if not obstacle:
        terms = data.per_unit(terms, "the maximised log-likelihood") + data.log_jacobian()
        elpd = float(terms.sum()) - penalty
        shares = np.full(len(terms), penalty / len(terms))
        # The terms of a marginal likelihood are not those of single observations, so have no SE.
        columns = {"elpd": terms - shares, "p": shares} if pointwise else {}
    return assemble(
        data,
        Pointwise.of(data.layout, criterion, **columns),
        [Finding("no_maximum", obstacle)] if obstacle else [],
        criterion=criterion,
        elpd=elpd,
        p=penalty,
        n_params=n_params,
        n_draws=None,
        n_chains=None,
        assumptions=("It uses the maximum of the likelihood, and so neither draws nor priors.",),
    )


def obstacle_to(score: Score) -> str | None:
    """Return the reason why a criterion such as AIC has no value, or None if it has one."""
    return next((one.message for one in score.findings if one.code == "no_maximum"), None)


def _penalty(criterion: str, n_params: int, n_obs: int) -> float:
    """Return the penalty on the scale of the elpd."""
    spare = n_obs - n_params - 1
    corrected = n_obs / spare if spare > 0 else math.nan
    each = {"deviance": 0, "aic": 1, "aicc": corrected, "bic": math.log(n_obs) / 2}
    return n_params * each[criterion]


def _or_nan(fit: Any, criterion: str) -> Score:
    """Return the criterion. If it has no value, warn and return a score of NaN."""
    score = maximum_score(prepare(fit, Options()), criterion)
    if obstacle := obstacle_to(score):
        warn(obstacle)
    return score
