"""Distribution functions of counts, as sums in which each term is a multiple of the one before."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy

from heldout.core.types import Floats

# Up to this count, adding the probabilities is quicker than any of the special functions.
_SMALL_COUNT = 64
# So many sums are taken together, and stay in the processor's cache.
_TILE = 2**13
# A series ends at a term that is this share of its sum.
_NEGLIGIBLE = 1e-14
# With all four shapes above this, a series has thousands of terms, and `_nearly_normal` is right
# to 1e-7.
_LARGE_SHAPE = 5000


def count_cdf(
    probabilities: Callable[..., Iterator[Floats]],
    closed_form: Callable[..., Floats],
    y: Floats,
    *parameters: Floats,
) -> Floats:
    """Return P(Y <= y), in the shape that y and the parameters broadcast to.

    `probabilities(*parameters)` yields P(0), P(1) and so on, which are added up for a small y.
    A larger one goes to `closed_form(y, *parameters)`.
    """

    def summed(y: Floats, *parameters: Floats) -> Floats:
        total = np.zeros(len(y))
        for count, mass in zip(range(int(y.max()) + 1), probabilities(*parameters), strict=False):
            total += mass * (count <= y)
        return np.minimum(total, 1)

    arrays = np.broadcast_arrays(y, *parameters)
    # In Fortran order a row's draws lie together, and they need about the same number of terms.
    flat = [values.ravel("F") for values in arrays]
    at_most, is_small = np.empty(len(flat[0])), flat[0] <= _SMALL_COUNT
    for method, chosen in ((summed, is_small), (closed_form, ~is_small)):
        entries = np.flatnonzero(chosen)
        for start in range(0, len(entries), _TILE):
            tile = entries[start : start + _TILE]
            at_most[tile] = method(*(values[tile] for values in flat))
    return at_most.reshape(arrays[0].shape, order="F")


def beta_below_beta(shapes: Floats, log_step: Floats) -> Floats:
    """Return the probability that a Beta(a, b) variable is below an independent Beta(c, d) one.

    `shapes` has the rows a, b, c and d, one of which must be in the dozens or more. `log_step` is
    the log of h = B(a + c, b + d) / (B(a, b) B(c, d)).

    Adding 1 to a lowers the probability by h / a, so the probability is the sum of all such steps.
    The same holds for d, and for b and c with the complement. The shape that is raised is the one
    opposite the largest, which takes some 15 times its square root in steps, however large the
    other three are.
    """
    is_large = shapes.min(axis=0) > _LARGE_SHAPE
    chance = np.empty(len(log_step))
    chance[is_large] = _nearly_normal(shapes[:, is_large])
    shapes, log_step = shapes[:, ~is_large], log_step[~is_large]
    raised = 3 - shapes.argmax(axis=0)
    # The shapes form a 2 x 2 table, which is flipped to bring the raised one to the place of a.
    total = _sum_of_steps(np.take_along_axis(shapes, np.arange(4)[:, None] ^ raised, 0), log_step)
    chance[~is_large] = np.where(raised % 3 == 0, total, 1 - total)
    return chance


def _sum_of_steps(shapes: Floats, log_step: Floats) -> Floats:
    a, b, c, d = shapes
    step = np.exp(log_step - np.log(a))
    factors = np.array([a + b, a + c, a + 1, a + b + c + d])
    # Steps that are negligible and yet rising have all their sum still to come.
    is_certain = (step < _NEGLIGIBLE) & (factors[0] * factors[1] > factors[2] * factors[3])
    step[is_certain] = 0
    total = step + is_certain
    while (step > _NEGLIGIBLE * total).any():
        # Those that have ended must not underflow, which is slow.
        step[step < _NEGLIGIBLE**2] = 0
        for _ in range(8):
            step *= factors[0] * factors[1] / (factors[2] * factors[3])
            total += step
            factors += 1
    return np.minimum(total, 1)


def _nearly_normal(shapes: Floats) -> Floats:
    """Return `beta_below_beta` from four cumulants of the gap between the two log odds.

    This is the normalising expansion of Cornish and Fisher (1938).
    """
    signs = np.array([1.0, -1, -1, 1])
    variance = (1 / (shapes - 0.5)).sum(axis=0)
    skewness = -signs @ (shapes - 0.5) ** -2 / variance**1.5
    kurtosis = 2 * (shapes**-3).sum(axis=0) / variance**2
    # The cubic turns back far beyond this, where the probability has long been 0 or 1.
    z = np.clip(-signs @ scipy.special.digamma(shapes) / np.sqrt(variance), -40, 40)
    second_order = skewness**2 * (4 * z**2 - 7) / 36 - kurtosis * (z**2 - 3) / 24
    return scipy.special.ndtr(z - skewness * (z**2 - 1) / 6 + z * second_order)
