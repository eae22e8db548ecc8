"""Findings about importance weights that fail, and about their repair."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from heldout.core.pareto import k_threshold
from heldout.core.smoothing import FEWEST_DRAWS
from heldout.core.types import Floats, Indices
from heldout.repair.estimate import LooEstimate
from heldout.results.finding import Finding
from heldout.results.score import REPAIRS
from heldout.scoring.prepare import Prepared
from heldout.scoring.units import Units
from heldout.support.wording import counted, listing

# One draw with more of the weight than this is all that the estimate rests on, whatever k says.
DOMINANT_SHARE = 0.9
_DOUBTS = {
    "dominant_draw": (
        f"A single draw carries over {DOMINANT_SHARE:.0%} of the weight for {{units}}, so the "
        "estimate rests on whether that draw is genuine. Look for a divergence or a numerical "
        "fault there; if there is none, take more draws."
    ),
    "bounded_support": (
        "The likelihood of {units} is zero right beside the draws, as when a parameter bounds the "
        "data. Leaving that out frees a region that no draw covers, so elpd is too high, whatever "
        "Pareto k says. Use K-fold (heldout.kfold) with the model's sampler."
    ),
    "out_of_reach": (
        "Pareto k is just under the threshold for {units}, and new draws failed to confirm the "
        "estimate, which may be too high. The posterior may have several modes or a funnel. Take "
        "more draws, or reparameterise the model."
    ),
    "unconfirmed": (
        "Pareto k is just under the threshold for {units}. Repairs showed that smoothing flatters "
        "this model more than k suggests, and the budget ran out before these were confirmed. Lift "
        "the limit on work with repair={n_units}."
    ),
    "wide_prior": (
        "Without {units}, a parameter falls back on a prior that is far wider than the draws, so "
        "elpd is too high, whatever Pareto k says. Give that parameter a tighter prior, or drop it."
    ),
    "missed_mode": (
        "Without {units}, the posterior favours a mode that its draws seldom visit, so elpd is "
        "probably too high, whatever Pareto k says. Check those data, or use priors that rule that "
        "mode out."
    ),
}


def about_units(code: str, units: Units, which: Indices, message: str) -> Finding | None:
    """Make a finding about the units `which`, or return None if there are none.

    In the message, {units} is replaced by their count and names, and {n_units} by the total.
    """
    if len(which) == 0:
        return None
    text = message.format(units=units.named(which), n_units=units.n_units)
    return Finding(code, text, tuple(sorted(which.tolist())))


def loo_findings(
    data: Prepared, estimate: LooEstimate, first_k: Floats, p_loo: float | None
) -> Iterator[Finding | None]:
    """Yield the findings about LOO's repairs and remaining doubts, with None for each absent one.

    `first_k` and `p_loo` are the values that the score shows, so the messages agree with them.
    """
    cause = _likely_cause(data, p_loo)
    yield _repaired(data, estimate, first_k, cause)
    yield _failed_repairs(data, estimate)
    yield _high_k(data, estimate, cause)
    for code, message in _DOUBTS.items():
        yield about_units(code, data, estimate.doubted(code), message)


def beyond_refit_draws(units: Units, which: Indices, *, has_model: bool) -> Finding | None:
    """Report held-out units whose likelihood is high only where a refit has few draws."""
    next_step = "Pass a Model in place of the function, and such values are repaired."
    if has_model:
        next_step = "Check those data, and raise the repair's budget, as in repair=1000."
    message = (
        "The refit's draws barely reach the region where {units} would be likely, so their values "
        f"rest on a few draws and are probably too low. {next_step}"
    )
    return about_units("high_k", units, which, message)


def _high_k(data: Prepared, estimate: LooEstimate, cause: str) -> Finding | None:
    """Report the units whose Pareto k is still too high, with the likely cause and a remedy."""
    if len(units := estimate.doubted("high_k")) == 0:
        return None
    n_draws, k = data.loglik.n_draws, estimate.pareto_k[units]
    if n_draws < FEWEST_DRAWS and np.isinf(k).all():
        message = (
            "Pareto k cannot be estimated for {units}, as there are too few draws to fit a tail. "
            "Their values are plain importance sampling. Take more draws."
        )
        return about_units("high_k", data, units, message)
    message = (
        f"Pareto k is above {k_threshold(n_draws):.2f} for {{units}}, at worst {k.max():.2f}: "
        "importance sampling fails there, and elpd is probably too high. "
    )
    if k.max() < 0.7:
        needed = math.ceil(10 ** (1 / (1 - k.max())))
        message += f"No k exceeds 0.7, so more draws will do: take at least {needed:,}."
    else:
        message += f"{cause} {_next_step(data, estimate, units)}"
    return about_units("high_k", data, units[np.argsort(-k, kind="stable")], message)


def _repaired(data: Prepared, estimate: LooEstimate, first_k: Floats, cause: str) -> Finding | None:
    """Say how many units were recomputed, and how. Those still in doubt are not counted."""
    if not (units := [unit for unit in estimate.repairs if not estimate.doubts[unit]]):
        return None
    methods = Counter(estimate.method[units].tolist())
    how = listing([f"{count:,} by {REPAIRS[method][0]}" for method, count in methods.items()])
    n_high = int((first_k[units] > k_threshold(data.loglik.n_draws)).sum())
    message = (
        f"The model was used to recompute {counted(len(units), data.noun)}, {n_high:,} with a high "
        f"Pareto k and {len(units) - n_high:,} that added most to the error: {how}."
    )
    return Finding("repaired", f"{message} {cause}" if n_high else message, tuple(units))


def _failed_repairs(data: Prepared, estimate: LooEstimate) -> Finding | None:
    """Give the reasons for the repairs that were needed, and were abandoned."""
    by_reason: dict[str, list[int]] = {}
    for unit, reason in sorted(estimate.failures.items()):
        if estimate.doubts[unit] not in ("", "out_of_reach"):
            by_reason.setdefault(reason[:300], []).append(unit)
    if not by_reason:
        return None
    sentences = [
        f"The repair of {data.named(np.array(units))} was abandoned: {reason}."
        for reason, units in list(by_reason.items())[:3]
    ]
    units = sorted(unit for units in by_reason.values() for unit in units)
    return Finding("repair_failed", " ".join(sentences), tuple(units))


def _likely_cause(data: Prepared, p_loo: float | None) -> str:
    """Suggest why k is high, from p_loo and the number of parameters, as R's loo glossary does."""
    n_params, loglik = data.loglik.n_params, data.loglik
    if loglik.log_correction is not None:
        return "The approximation that the draws come from may be too narrow."
    if data.buffers is not None:
        return "Leaving out a whole buffer moves the posterior further than one observation does."
    if loglik.unit == "group" and data.source.given_effects is None:
        return (
            "Leaving out a whole group moves the posterior far, above all when the model has an "
            "effect for each group; such effects should be integrated out."
        )
    # Here p_loo counts the effects, and the number of parameters need not.
    if data.source.given_effects is not None:
        return (
            "The group effects were integrated out first, so suspect outliers, or further effects "
            "that few observations inform."
        )
    if p_loo is None:
        return "Suspect outliers, or parameters that few observations inform."
    if n_params is None:
        return (
            f"p_loo is {p_loo:.1f}. If the model has fewer parameters than that, or far more, "
            "suspect outliers or overdispersion; if it has a parameter for every few observations, "
            "such as group effects, integrate those out."
        )
    facts = f"p_loo is {p_loo:.1f} with {counted(n_params, 'parameter')}"
    # In a sound model each parameter adds at most a chi-square to p_loo. Its own SE will not do
    # here, as one outlier makes that as large as p_loo itself.
    margin = 2 * math.sqrt(2 * n_params)
    if p_loo < n_params + margin and n_params > loglik.n_obs / 5:
        return (
            f"{facts} for {counted(loglik.n_obs, 'observation')}: some parameters, such as group "
            "effects, are informed by few observations each, and are best integrated out."
        )
    if not min(n_params / 2, n_params - margin) < p_loo < n_params + margin:
        return f"{facts}, which suggests a misspecified model: outliers or overdispersion."
    return f"{facts}, so the model may be sound and these observations merely influential."


def _next_step(data: Prepared, estimate: LooEstimate, units: Indices) -> str:
    """Say what was tried for these units, whose k is high, and what to do next."""
    instead = "Integrate out any group effects (heldout.integrate), or use K-fold (heldout.kfold)"
    if data.source.given_effects is not None:
        instead = "Use K-fold (heldout.kfold)"
    if data.buffers is not None:
        # Random folds would let each observation's neighbours back in.
        instead = "Use a smaller radius, or blocks (heldout.kfold with near=)"
    if data.model is not None:
        if not data.options.repair:
            return "With repair on, heldout recomputes them from the model."
        if estimate.failures.keys() >= set(units.tolist()):
            return f"They could not be repaired. {instead}."
        return (
            f"The repair's budget did not cover them: moment matching was tried for "
            f"{counted(estimate.n_matched, data.noun)}, and new draws for "
            f"{estimate.n_resampled:,}. {instead}; or lift the limit on "
            f"work with repair={data.loglik.n_obs}."
        )
    if data.options.conditional:
        return "Leave out conditional=True, and the group effects are integrated out."
    return (
        "Draws alone cannot mend this: pass the model (heldout.from_stan, from_pymc, from_bambi, "
        "from_numpyro or Model) and it is repaired, or use K-fold cross-validation."
    )
