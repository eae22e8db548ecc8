"""Mixing models' predictions by a comparison's weights."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from heldout.comparison.entries import named_sources
from heldout.core.logspace import log_mean_exp, resampled
from heldout.core.types import Floats
from heldout.labels.pairing import pair
from heldout.models.model import model_of
from heldout.predicting.outcomes import HOLDS_LOG_LIK, predictive_draws, stored
from heldout.results.comparison import Comparison
from heldout.scoring.prepare import blocks_of
from heldout.sources.loglik import LogLik, as_indices
from heldout.sources.read import Var, read
from heldout.support.errors import InputError, concerning, warn
from heldout.support.progress import working
from heldout.support.seeds import settled_seed
from heldout.support.wording import listing

# A model with less weight would get none of the draws, and so need not be passed.
_NEGLIGIBLE_WEIGHT = 1e-6


@working("Averaging the models")
def average(
    weights: Comparison | Mapping[str, float],
    models: Any,
    *,
    new_data: Any = None,
    draws: int | None = None,
    var: Var = None,
    seed: int | None = None,
) -> Floats:
    """Draw from the weighted mixture of the models' predictive distributions, as (draw, row).

    Each draw comes whole from one model, so totals over rows keep their uncertainty. The rows are
    in the order of the first of `models`.

    Args:
        weights: a comparison, or weights by name that sum to 1.
        models: by the same names, fits; or predictive draws shaped (draw, row) or (chain, draw,
            *row); or ArviZ objects or files with a posterior predictive group.
        new_data: for fits, a table to predict; by default the fitted rows.
        draws: how many to return. By default, and at most, the fewest that any model has.
        var: the variable of an ArviZ object.
        seed: for the choice of draws, and for the fits' simulation.

    >>> import numpy as np
    >>> mixed = average({"a": 0.75, "b": 0.25}, {"a": np.zeros((100, 3)), "b": np.ones((100, 3))})
    >>> mixed.shape, float(mixed.mean())
    ((100, 3), 0.25)
    """
    sources = named_sources(models)
    shares = weights_by_name(weights, sources)
    needed = [name for name, share in shares.items() if share > _NEGLIGIBLE_WEIGHT]
    rng = np.random.default_rng(settled_seed(seed))

    names = [name for name in sources if name in needed or name == next(iter(sources))]
    seeds = {name: int(rng.integers(2**31)) for name in names}

    def predicted(name: str) -> LogLik:
        with concerning(f"Model {name!r}"):
            drawn = _predictive(sources[name], new_data, var, seeds[name])
            if isinstance(weights, Comparison):
                _check_against(weights, name, drawn, sources[name])
        return drawn

    # A fit's number of draws is known, so it predicts in its turn, and memory holds one at a time.
    fits = {name: m for name in names if (m := model_of(sources[name])) and m.evaluation.built_in}
    given = {name: predicted(name) for name in names if name not in fits}
    fewest = min(
        len(fits[name].flat_points) if name in fits else given[name].n_draws for name in names
    )
    size = fewest if draws is None else draws
    if not (isinstance(size, Integral) and 0 < size <= fewest):
        raise InputError(f"draws must be a whole number from 1 to {fewest:,}, not {draws!r}.")

    own_shares = np.array([shares[name] for name in names])
    # Systematic sampling gives each model its share of the draws to within one.
    owners = rng.permutation(resampled(own_shares / own_shares.sum(), rng, int(size)))
    for owner, name in enumerate(names):
        one = predicted(name) if name in fits else given[name]
        if owner == 0:
            rows_of_first, mixed = one.observations, np.empty((int(size), one.n_obs))
        with concerning(f"Models {names[0]!r} and {name!r} cannot be mixed"):
            order = pair(rows_of_first, one.observations).order
        places = np.flatnonzero(owners == owner)
        chosen = rng.choice(one.n_draws, len(places), replace=False)
        with concerning(f"Model {name!r}"):
            for block in blocks_of(one) if len(places) else ():
                mixed[places, block] = stored(one, order[as_indices(block)]).draws[chosen]
        del one

    rows = weights.models if isinstance(weights, Comparison) else ()
    if doubted := [repr(row.name) for row in rows if not row.score.reliable]:
        warn(f"The weights are not reliable, as the score of {listing(doubted)} is not.")
    return mixed


def weights_by_name(weights: Any, models: Collection[str]) -> dict[str, float]:
    """Return the weights of a comparison or a dict, and check that they are for these models."""
    shares = _shares(weights)
    needed = [name for name, share in shares.items() if share > _NEGLIGIBLE_WEIGHT]
    if missing := [repr(name) for name in needed if name not in models]:
        raise InputError(
            f"{listing(missing)} has weight, but is not among the models. Pass it too."
        )
    if unknown := [repr(name) for name in models if name not in shares]:
        raise InputError(f"{listing(unknown)} has no weight. Use the comparison's names.")
    return shares


def _shares(weights: Any) -> dict[str, float]:
    if isinstance(weights, Comparison):
        if weights.weights is None:
            raise InputError("This comparison has no weights. Leave out weights=None.")
        return {row.name: row.weight for row in weights.models}
    if not isinstance(weights, Mapping):
        raise InputError("The weights must be a comparison, or a dict of weights by name.")
    values = list(weights.values())
    if not (all(isinstance(v, Real) and not v < 0 for v in values) and abs(sum(values) - 1) < 0.01):
        raise InputError(f"The weights must be 0 or more and sum to 1, not {values}.")
    return {str(name): float(share) for name, share in weights.items()}


def _predictive(source: Any, new_data: Any, var: Var, seed: int) -> LogLik:
    """Return predictive draws, in the form that blocks of columns are read from."""
    if (model := model_of(source)) is not None and model.new_data is not None:
        drawn = model.new_data.predict(new_data, seed=seed)
        replicates = read(drawn.reshape(-1, drawn.shape[-1]))
        if new_data is not None:
            return replicates
        return replace(replicates, layout=model.layout, y=model.y)
    if new_data is not None:
        raise InputError("Only a heldout.fit can predict new_data. Pass its predictive draws.")
    return predictive_draws(source, var)


def _check_against(comparison: Comparison, name: str, drawn: LogLik, source: Any) -> None:
    score = comparison[name].score
    if drawn.n_obs != score.n_obs:
        return
    # The dict that was compared is the easiest thing to pass again.
    lppd = log_mean_exp(stored(drawn, np.arange(1)).draws)
    if lppd != 0 and np.isclose(lppd, score.pointwise.lppd[0], rtol=1e-10, atol=0):
        raise InputError(HOLDS_LOG_LIK)
    if isinstance(source, np.ndarray | list) and any(
        row.order is not None for row in comparison.models
    ):
        raise InputError(
            "The models were compared with their observations in different orders, and a plain "
            "array does not say which it has. Pass labelled draws; or, with all arrays in one "
            "order, pass the weights as a dict."
        )
