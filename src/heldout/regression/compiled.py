"""A large regression's terms, draws and CDF through `core.kernel`, where its family allows.

A regression is large if scoring its rows will load Numba in any case.
"""

import numpy as np

from heldout.core.kernel.availability import pays, repays_loading, work_of
from heldout.core.types import Flags, Floats
from heldout.families.family import Family, Params, Terms
from heldout.regression.parameters import Values
from heldout.regression.terms import ETA

# With more, the product with the coefficients is nearly all of the work, and BLAS does it better.
_MOST_COLUMNS = 200


def pays_for_rows(n_rows: int) -> bool:
    """Say whether to draw counts by the kernel. Its draws are not NumPy's, so only size decides."""
    return repays_loading(work_of(n_rows))


def pays_for(matrix: Floats) -> bool:
    """Say whether the kernel should compute the terms of this design matrix."""
    return matrix.shape[1] <= _MOST_COLUMNS and pays(work_of(len(matrix)))


def arguments(values: Values) -> tuple[Floats, Floats]:
    """Return the coefficients and sigma, as `core.kernel.terms` takes them."""
    return values.coefficients[ETA], values.extras.get("sigma", np.ones((1, 1)))[:, 0]


def cdf(family: Family, y: Floats, eta: Floats, params: Params) -> Floats:
    """Return P(Y <= y): by the kernel for counts that it can sum, and otherwise by the family."""
    if (dispersion := family.count_dispersion(params)) is None:
        return family.cdf(y, eta, params)
    from heldout.core.kernel import counts

    at_most = counts.cdf(y, eta, dispersion)
    if (large := np.isnan(at_most)).any():
        at_most[large] = family.cdf(*_entries(Terms(y, eta, dict(params)), large))
    return at_most


def simulate(family: Family, terms: Terms, rng: np.random.Generator) -> Floats:
    """Draw a response for each term: by the kernel for small counts, or else by the family."""
    if (dispersion := family.count_dispersion(terms.params)) is None:
        return family.simulate(terms.eta, terms.params, rng)
    from heldout.core.kernel import counts

    draws = counts.simulate(terms.eta, dispersion, rng)
    if (large := np.isnan(draws)).any():
        _, eta, params = _entries(terms, large)
        draws[large] = family.simulate(eta, params, rng)
    return draws


def _entries(terms: Terms, chosen: Flags) -> Terms:
    return terms.flat().take(np.flatnonzero(chosen))
