"""Checking whether LOO is too high because the draws miss a leave-one-out posterior's tail."""

import math
from dataclasses import replace

import numpy as np

from heldout.core.smoothing import smooth
from heldout.repair.tails import Tails
from heldout.scoring.findings.weights import about_units
from heldout.scoring.smoothing import PsisEstimate

# A bias is tolerable if it is as small as the error of a sound repair. It may also grow with the
# root of N, as elpd's standard error does; this is about a twentieth of a usual one.
_TOLERABLE_BIAS, _BIAS_PER_ROOT_N = 0.3, 0.03


def tail_bias(estimate: PsisEstimate) -> float:
    """Estimate how much too high elpd is for the tails that its draws miss.

    Return 0 unless that is more than is tolerable, and more than chance would give.
    """
    data = estimate.summary.data
    if (tails := data.tails) is None:
        return 0.0
    biases = [_bias_of(unit, estimate, tails) for unit in tails.rays]
    n_units, n_sampled = len(tails.units), len(biases)
    bias = n_units * float(np.mean(biases))
    sampling_variance = n_units * (n_units - n_sampled) * float(np.var(biases)) / n_sampled
    chance = 2 * math.sqrt(estimate.total_mcse**2 + sampling_variance)
    tolerable = max(_TOLERABLE_BIAS, _BIAS_PER_ROOT_N * math.sqrt(data.n_units))
    return bias if bias > max(tolerable, chance) else 0.0


def doubt_missed_tails(estimate: PsisEstimate) -> PsisEstimate:
    """If missed tails bias the score, put in doubt every unit with a parameter of its own."""
    data = estimate.summary.data
    if data.tails is None or not (bias := tail_bias(estimate)):
        return estimate
    units, doubts = data.tails.units, estimate.doubts.copy()
    doubts[units] = np.where(doubts[units] == "", "missed_tail", doubts[units])
    message = (
        f"elpd is too high by roughly {bias:.1f}, whatever Pareto k says. Leaving out any of "
        "{units} lets a parameter that only it informs fall back on its prior, whose tail no draw "
        "reaches. Integrate those parameters out in the model itself, or give them a prior with a "
        "lighter tail."
    )
    finding = about_units("missed_tail", data, units, message)
    return replace(estimate, doubts=doubts, findings=(*estimate.findings, finding))


def _bias_of(unit: int, estimate: PsisEstimate, tails: Tails) -> float:
    """Estimate how much too high one unit's elpd is.

    The bias is -log(1 - m), where m is the share of its leave-one-out posterior that lies beyond
    the farthest draw, less the largest importance weight.
    """
    if (repair := estimate.repairs.get(unit)) is not None:
        highest_tilt, log_weights = repair.highest_tilt, repair.log_weights
    else:
        data = estimate.summary.data
        tilts = -(data.removed or data.loglik.fetch)(np.array([unit]))[:, 0]
        highest_tilt, log_weights = tilts.max(), smooth(tilts).log_weights
    missed = min(tails.share_beyond(unit, highest_tilt), 1 - np.finfo(float).eps)
    # On average, the weight of the farthest draw stands in for the mass beyond it.
    return float(estimate.counts[unit] * (-math.log1p(-missed) - math.exp(log_weights.max())))
