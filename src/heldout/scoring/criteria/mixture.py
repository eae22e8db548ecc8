"""LOO by importance sampling from a mixture of the leave-one-out posteriors.

The method is that of Silva and Zanella (2024). Unlike those of PSIS, its weights are bounded.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from heldout.core.logspace import log_sum_exp, softmax
from heldout.core.pareto import k_threshold
from heldout.core.smoothing import smooth
from heldout.core.types import Floats
from heldout.models.model import bands
from heldout.repair.methods import TOLERABLE_ERROR
from heldout.repair.omission import particles_of
from heldout.repair.policy import repair
from heldout.repair.posteriors import LogRatio, PosteriorPair, RepairError
from heldout.repair.tempering import temper
from heldout.results.score import Pointwise, Score
from heldout.scoring.assembly import assemble, warn_if_unreliable
from heldout.scoring.default_prior import checking_default_prior
from heldout.scoring.findings.draws import draw_findings
from heldout.scoring.findings.weights import about_units
from heldout.scoring.one_pass import DrawSummary, summarise_draws
from heldout.scoring.options import Options
from heldout.scoring.prepare import Prepared, blocks_of, prepare
from heldout.scoring.refits.refitting import starting_draws
from heldout.scoring.smoothing import psis_loo
from heldout.sources.loglik import LogLik
from heldout.support.errors import InputError
from heldout.support.progress import working
from heldout.support.seeds import settled_seed

# Above this Pareto k the importance ratios have no mean. Such an observation's leave-one-out
# posterior is too far off for the mixture's sampler to find, so it is repaired on its own.
_FAR_K = 1.0


@working("Mixture LOO")
def loo_mixture(source: Any, **options: Any) -> Score:
    """Estimate LOO from one special set of draws, where most observations are influential.

    Args:
        source: a `Model`, for which those draws are made. Otherwise, the log-likelihood at draws
            of the posterior times sum_i exp(-log_lik_i), which in Stan is
            `target += log_sum_exp(-log_lik)`. Ordinary posterior draws give a wrong answer.
        **options: those of `loo`, but for `by`, `counts` and `conditional`.
    """
    checked = Options.of(options, sources=[source])
    checked.refuse(("by", "counts", "conditional"), "Mixture sampling")
    scorer = partial(_mixture_score, checked=checked)
    return warn_if_unreliable(checking_default_prior(scorer(source), source, scorer))


def _mixture_score(source: Any, checked: Options) -> Score:
    data = prepare(source, checked)
    if data.removed is not None:
        raise InputError("Mixture sampling does not hold for a weighted likelihood. Use loo.")
    if (model := data.model) is None:
        if data.loglik.log_correction is not None:
            raise InputError(
                "These draws are from an approximation, and not from the mixture. Use loo, or "
                "pass a Model."
            )
        assumption = "The draws were taken to be from the mixture of the leave-one-out posteriors."
        shares = np.zeros(data.loglik.n_obs)
        return _scored(data, shares, {}, data.loglik.seed, assumption)

    seed = settled_seed(model.seed if checked.seed is None else checked.seed)
    first = psis_loo(prepare(model.with_draws(starting_draws(model, seed)), checked))
    # The mixture keeps at least the observation with the lowest k.
    far = first.pareto_k > max(_FAR_K, first.pareto_k.min())
    # Weighted by PSIS's estimate of its density, each component gets about the same mass.
    shares = np.where(far, -np.inf, first.elpd)
    first = replace(first, doubts=np.where(far, "high_k", "").astype(object))
    first = repair(first, first.summary.data.omissions, replace(checked, seed=seed), polish=False)
    repairs = {unit: one for unit, one in first.repairs.items() if not first.doubts[unit]}
    data = prepare(model.with_draws(_mixture_draws(first.summary.data, shares, seed)), checked)
    assumption = "The draws were made from a mixture of the leave-one-out posteriors."
    return _scored(data, shares, repairs, seed, assumption, first.summary.in_sample)


def _tilt(loglik: LogLik, log_shares: Floats) -> Floats:
    """Return the log of the mixture's density over the posterior's, at each draw."""
    parts = [
        log_sum_exp(log_shares[block] - loglik.fetch(block), axis=1) for block in blocks_of(loglik)
    ]
    return log_sum_exp(np.array(parts))


def _mixture_draws(data: Prepared, log_shares: Floats, seed: int) -> Floats:
    """Move the model's draws to the mixture by tempering, and return them as one chain."""
    model = data.model
    assert model is not None

    def tilt(points: Floats) -> Floats:
        terms = (model.log_lik(band, data.kept) for band in bands(points, len(data.kept)))
        return np.concatenate([log_sum_exp(log_shares - one, axis=1) for one in terms])

    pair = PosteriorPair(model.log_density, tilt)
    try:
        particles = particles_of(pair, model.points)
        return temper(pair, particles, np.random.default_rng(seed)).points[None]
    except RepairError as error:
        raise InputError(f"The mixture could not be sampled: {error}. Use loo.") from error


def _scored(
    data: Prepared,
    log_shares: Floats,
    repairs: dict[int, LogRatio],
    seed: int | None,
    assumption: str,
    posterior_pass: DrawSummary | None = None,
) -> Score:
    """Compute LOO from the log-likelihood at the mixture's draws.

    `log_shares` weight the components, and are -inf for observations outside the mixture, whose
    values come from `repairs`. `posterior_pass` gives the lppd where posterior draws are at hand.
    """
    loglik, summary = data.loglik, summarise_draws(data, "waic")
    to_posterior = -_tilt(loglik, log_shares)
    posterior, log_constant = softmax(to_posterior), log_sum_exp(to_posterior)
    elpd, lppd, errors, ess, pareto_k = np.empty((5, loglik.n_obs))
    influence = np.zeros(loglik.n_draws)
    mixed = log_shares > -np.inf
    for block in blocks_of(loglik):
        values = loglik.fetch(block).astype(np.float64)
        log_ratios = to_posterior[:, None] - values
        weights = softmax(log_ratios)
        elpd[block] = log_constant - log_sum_exp(log_ratios)
        lppd[block] = log_sum_exp(to_posterior[:, None] + values) - log_constant
        errors[block] = np.square(posterior[:, None] - weights).sum(axis=0)
        ess[block] = 1 / np.square(weights).sum(axis=0)
        pareto_k[block] = [smooth(column).pareto_k for column in log_ratios.T]
        influence += (posterior[:, None] - weights) @ mixed[block]

    efficiency = summary.efficiency(influence)
    mcse = np.sqrt(errors / efficiency)
    # A bounded weight is still heavy-tailed until the draws reach its bound.
    unreached = (pareto_k > k_threshold(loglik.n_draws)) & (ess < loglik.n_draws / loglik.n_obs / 2)
    failing = ~mixed | unreached | (mcse > TOLERABLE_ERROR)
    method = np.full(loglik.n_obs, "mixture", dtype=object)
    for unit, estimate in repairs.items():
        elpd[unit], mcse[unit], ess[unit] = -estimate.log_ratio, estimate.error, np.nan
        method[unit], failing[unit] = estimate.method, False
    message = (
        "Too few of the mixture's draws fall where they are needed for {units}. Take more draws, "
        "or use loo with a Model."
    )
    finding = about_units("high_k", data, np.flatnonzero(failing), message)
    if posterior_pass is not None:
        lppd = posterior_pass.columns["lppd"] - data.log_jacobian()
    pointwise = Pointwise.of(
        loglik.layout,
        method,
        reliable=~failing,
        elpd=elpd + data.log_jacobian(),
        lppd=lppd + data.log_jacobian(),
        p=lppd - elpd,
        mcse=mcse,
        ess=ess * efficiency,
    )
    return assemble(
        data,
        pointwise,
        (*draw_findings(summary), finding),
        criterion="loo",
        mcse=math.hypot(summary.mcse(influence), *mcse[list(repairs)]),
        seed=seed,
        assumptions=(assumption,),
    )
