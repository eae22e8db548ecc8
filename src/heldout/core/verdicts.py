"""What a difference in elpd between two models means."""

import math
from statistics import NormalDist
from typing import NamedTuple

from heldout.core.totals import SamplingDesign, Subsample, standard_error, subsampling_error, total
from heldout.core.types import Floats

# Sivula et al. (2025) find that models this close predict alike, and that the normal approximation
# of their difference fails.
SMALL_DIFFERENCE = 4.0
# From this many close rivals on, R's loo_compare warns that the winner may be chance.
MANY_MODELS = 12
REACH = NormalDist().inv_cdf(0.975)
"""A 95% interval reaches this many errors to each side."""

# With n units, the square of Student's 97.5% quantile is about 1 + 2.5 / n times the normal's.
_SMALL_SAMPLE = 2.5
# An observed SE^2 may fall short of its expectation by about this much; see docs/accuracy.md.
_SHORTFALL = 10.0


class Contender(NamedTuple):
    """What a verdict needs of one model. All the models have their observations in one order."""

    elpd: float
    pointwise: Floats | None
    """This is None for a criterion that has no pointwise terms."""
    possible_bias: Floats | None
    """How much too high each pointwise value may be. It is None if all are reliable."""
    in_doubt: bool
    """This is True if the score as a whole cannot be trusted."""
    surrogate: Floats | None = None
    """For a subsampled score, the cheap approximation of every pointwise value."""
    p: float = math.nan
    """This is the effective number of parameters."""


class Difference(NamedTuple):
    elpd_diff: float
    se_diff: float
    error_diff: float
    """The SE with the variance from fitting. The interval, `p_worse` and the verdict use it."""
    p_worse: float
    verdict: str
    subsampling_se_diff: float = math.nan


def whole_error(se: float, p_gap: float, n: int) -> float:
    """Add the variance that comes from fitting to the SE of a difference over n units.

    The SE treats the pointwise values as independent, but they share the fitted parameters. Between
    nested models that are right, the missing variance is `p_gap`, the difference in their effective
    numbers of parameters. It is more where they are not few beside n. A small gap understates it,
    as the parameters of two models need not be the same ones. In expectation it is never above
    se^2, which bounds it for effects that observations do not share. benchmarks/verdicts.py tests
    the rule.
    """
    gap = 0.0 if math.isnan(p_gap) else abs(p_gap)
    fitting = min(max(gap * (1 + gap / n), 2 * math.sqrt(gap)), se * se + _SHORTFALL)
    return math.hypot(se, math.sqrt(fitting)) * math.sqrt(1 + _SMALL_SAMPLE / n)


def errors_of(gaps: Floats, design: SamplingDesign, p_gap: float) -> tuple[float, float]:
    """Return the SE of the total of two models' pointwise differences, and its `whole_error`."""
    se, n = standard_error(gaps, design), design.n_independent(len(gaps))
    if design.survey is None:
        return se, whole_error(se, p_gap, n)
    from scipy.special import stdtrit

    # A design that multiplies the estimates' variance by some factor does the same to a difference
    # that is only noise, to its SE and to p. So the rule applies after dividing all by that factor.
    simple = standard_error(gaps, SamplingDesign(design.counts))
    effect = max((se / simple) ** 2, 1.0) if simple > 0 else 1.0
    error = effect * whole_error(se / effect, p_gap / effect, n) / math.sqrt(1 + _SMALL_SAMPLE / n)
    return se, error * float(stdtrit(design.survey.degrees_of_freedom, 0.975)) / REACH


def interval_around(difference: float, error: float) -> tuple[float, float]:
    if math.isnan(error):
        return math.nan, math.nan
    return difference - REACH * error, difference + REACH * error


def judge(difference: float, error: float) -> str:
    """Return 'similar', 'unclear', 'worse' or 'better' for a difference in elpd and its error.

    If the error is NaN, the size of the difference decides alone.
    """
    if abs(difference) < SMALL_DIFFERENCE:
        return "unclear" if error >= SMALL_DIFFERENCE else "similar"
    if abs(difference) <= REACH * error:
        return "unclear"
    return "worse" if difference < 0 else "better"


def difference_from(model: Contender, leader: Contender, design: SamplingDesign) -> Difference:
    """Return a model's elpd less the leader's, with its errors and the verdict.

    The verdict is 'unreliable' if either score is in doubt as a whole, or if taking the possible
    bias off either model's values would change it.
    """

    def measured(gaps: Floats) -> tuple[float, float, float]:
        se, error = errors_of(gaps, design, model.p - leader.p)
        if design.sampled is not None:
            error = math.hypot(error, from_sampling)
        return total(gaps, design.counts), se, error

    corrected, from_sampling = [], math.nan
    if model.pointwise is None or leader.pointwise is None:
        difference, se, error = model.elpd - leader.elpd, math.nan, math.nan
    else:
        gaps = model.pointwise - leader.pointwise
        if design.sampled is not None:
            # A model that was scored in full is its own surrogate.
            ours = model.pointwise if model.surrogate is None else model.surrogate
            theirs = leader.pointwise if leader.surrogate is None else leader.surrogate
            sample = design.sampled.indices
            design = design._replace(sampled=Subsample(sample, (ours - theirs)[sample]))
            from_sampling = subsampling_error(gaps, design.sampled)
        difference, se, error = measured(gaps)
        # The ranking is by the totals, and rounding must not contradict it.
        difference = min(difference, 0.0)
        if model.possible_bias is not None:
            corrected.append(measured(gaps - model.possible_bias))
        if leader.possible_bias is not None:
            corrected.append(measured(gaps + leader.possible_bias))

    verdict = judge(difference, error)
    changes = any(judge(charged, its_error) != verdict for charged, _, its_error in corrected)
    if model.in_doubt or leader.in_doubt or changes:
        verdict = "unreliable"
    p_worse = _chance_of_worse(difference, error)
    return Difference(difference, se, error, p_worse, verdict, from_sampling)


def _chance_of_worse(difference: float, error: float) -> float:
    # The normal approximation is not calibrated for small differences (Sivula et al. 2025).
    if abs(difference) < SMALL_DIFFERENCE or math.isnan(error):
        return math.nan
    return NormalDist().cdf(-difference / error) if error > 0 else 1.0
