"""Finding every mode of a regression's posterior, or of its likelihood.

A heavy-tailed or mixed family has a mode for each way of telling the outliers from the rest. The
starts are therefore fits to subsets of the rows, as in least trimmed squares (Rousseeuw and Van
Driessen 2006).
"""

from collections.abc import Iterator

import numpy as np

from heldout.core.modes.newton import Ellipsoid, Mode, find_mode
from heldout.core.modes.search import find_modes, polished
from heldout.core.types import Floats, Indices
from heldout.regression.posterior import Posterior
from heldout.regression.terms import ETA

# If a third of the rows are outliers, 24 random subsets of three all hold one once in 4,000 fits.
_RANDOM_SUBSETS, _SCATTERED = 24, 12
# These shares of the rows of highest leverage are left out, up to nearly the half that can be.
_TRIMMED_SHARES = (0.0, 0.01, 0.03, 0.1, 0.25, 0.45)
# The search sees a sample of a larger table, with its most outlying rows added.
_MOST_ROWS, _OUTLYING_ROWS = 1000, 30
# A normal distribution's SD is this many times its median absolute deviation.
_MAD_TO_SD = 1.4826


def all_modes(posterior: Posterior, start: Ellipsoid) -> list[Mode]:
    """Return the modes, heaviest first, or else the one search that failed to find any."""
    return modes_beside(find_mode(posterior, start, tolerance=1e-3), posterior, start)


def modes_beside(first: Mode, posterior: Posterior, start: Ellipsoid) -> list[Mode]:
    """Return `all_modes`, given the end of the first search from `start`."""
    if posterior.log_concave:
        return [first]
    # The modes belong to the data, so the search does not depend on the fit's seed.
    rng = np.random.default_rng(0)
    known = first if first.found else first._replace(shape=start)
    leverage = leverage_of(posterior.likelihood.data.matrices[ETA])
    if len(leverage) <= _MOST_ROWS:
        return find_modes(posterior, _starts(posterior, known, leverage, rng), known) or [first]

    outlying = np.argsort(-leverage)[:_OUTLYING_ROWS]
    rows = np.union1d(rng.choice(len(leverage), _MOST_ROWS, replace=False), outlying)
    part = posterior.keeping(rows)
    nearest = find_mode(part, known.shape, tolerance=1e-3)
    found = find_modes(part, _starts(part, nearest, leverage[rows], rng), nearest)
    others = [mode.shape for mode in found if mode is not nearest]
    return polished(posterior, others, [first] if first.found else []) or [first]


def _starts(
    posterior: Posterior, known: Mode, leverage: Floats, rng: np.random.Generator
) -> Floats:
    """Return starts for the search: some at random, and robust fits to subsets of the rows."""
    parameters, data = posterior.parameters, posterior.likelihood.data
    family, matrix = posterior.likelihood.family, data.matrices[ETA]
    centre, (own, centring) = known.shape.centre, parameters.coefficients[ETA]
    # The other parameters are scattered about the mode, and so is everything about the prior.
    scattered = rng.normal(0, 1.5, (_SCATTERED, len(centre)))
    scattered[::2, own] = 0
    starts = [*(centre + scattered[::2]), *scattered[1::2] / 2, np.zeros(len(centre))]
    if (peaks := family.peak(data.y)) is None:
        return np.array(starts)

    values = parameters.reported(np.zeros((1, len(centre))))[0]
    for rows in _subsets(leverage, peaks, matrix.shape[1], rng):
        coefficients, sd = _trimmed_fit(matrix, peaks - data.offsets[ETA], rows)
        values[own] = centring.to_raw(coefficients[None], np.ones_like(coefficients, bool))[0]
        if family.residual_sd in parameters.extras:
            values[parameters.extras[family.residual_sd]] = sd
        starts.append(parameters.locate(values))
    return np.array(starts)


def _subsets(
    leverage: Floats, peaks: Floats, n_coefficients: int, rng: np.random.Generator
) -> Iterator[Indices]:
    """Yield sets of rows that may be free of outliers. `peaks` is each row's likeliest eta."""
    n_rows, by_leverage = len(leverage), np.argsort(leverage)
    for share in _TRIMMED_SHARES:
        yield by_leverage[: n_rows - int(np.ceil(share * n_rows))]
    # In a zero-inflated family, these are the rows that are not zero.
    yield np.flatnonzero(peaks > peaks.min())
    size = min(n_coefficients + 1, n_rows)
    for number in range(_RANDOM_SUBSETS):
        rows = rng.choice(n_rows, size, replace=False)
        # A mode that passes through an outlying row is seldom met by chance.
        yield rows if number % 3 else np.r_[rows[1:], by_leverage[-1 - number // 3 % n_rows]]


def _trimmed_fit(matrix: Floats, y: Floats, rows: Indices) -> tuple[Floats, float]:
    """Fit least squares to some rows, and then twice to the half of all rows that it fits best.

    Return the coefficients, and a robust estimate of the residual SD.
    """
    for _ in range(3):
        coefficients = np.linalg.lstsq(matrix[rows], y[rows])[0].astype(np.float64)
        misses = np.abs(y - matrix @ coefficients)
        rows = np.argsort(misses)[: (len(y) + matrix.shape[1] + 1) // 2]
    return coefficients, _MAD_TO_SD * float(np.median(misses))


def leverage_of(matrix: Floats) -> Floats:
    """Return the diagonal of the hat matrix."""
    return np.vecdot(matrix @ np.linalg.pinv(matrix.T @ matrix, hermitian=True), matrix)
