"""Detecting a table of draws whose columns mix chains with observations.

R writes an array of iterations x chains x observations as a table in which the chain changes
fastest along the columns. Without dimnames, only the values show it.
"""

import numpy as np

from heldout.core.types import Floats
from heldout.sources.loglik import LogLik
from heldout.sources.readers.choice import as_option
from heldout.support.errors import InputError

# Up to 16 chains are tried, on 12 observations each. Under 50 draws, correlations are mostly noise.
_MOST_CHAINS, _MOST_COLUMNS, _FEWEST_DRAWS = 16, 192, 50


def refuse_hidden_chains(loglik: LogLik) -> None:
    if loglik.n_draws < _FEWEST_DRAWS:
        return
    values = np.asarray(loglik.fetch(slice(0, min(loglik.n_obs, _MOST_COLUMNS)))[-2000:], float)
    for n_chains in range(min(_MOST_CHAINS, loglik.n_obs // 4), 1, -1):
        if loglik.n_obs % n_chains == 0 and _are_chains(values, n_chains):
            raise InputError(
                f"In {loglik.origin}, every {n_chains} neighbouring columns look like {n_chains} "
                "chains of one observation, as when R writes a 3-D array as a table. Save the "
                f"array with saveRDS. If each column is an observation, pass {as_option('*')}."
            )


def _are_chains(values: Floats, n_chains: int) -> bool:
    """Tell whether each run of `n_chains` neighbouring columns is the chains of one observation.

    Then the means within a run are alike, and columns correlate only with those of their own chain.
    """
    n_obs = values.shape[1] // n_chains
    values = values[:, : n_obs * n_chains]
    chain = np.arange(values.shape[1]) % n_chains
    # A constant or non-finite column gives NaN, which fails each comparison.
    with np.errstate(all="ignore"):
        means = values.mean(axis=0).reshape(n_obs, n_chains)
        spread = np.median(means.std(axis=1) / values.std(axis=0)[::n_chains])
        differ = means.mean(axis=1).std() > 2 * np.median(means.std(axis=1))
        if not (spread < 0.25 and differ):
            return False
        shared = np.atleast_2d(np.corrcoef(values, rowvar=False)) ** 2
    np.fill_diagonal(shared, 0)
    same_chain = chain[:, None] == chain
    return bool(shared[same_chain].mean() > 5 * shared[~same_chain].mean())
