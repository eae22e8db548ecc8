"""Replacing an approximation of a NumPyro model by draws from NUTS."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from numpyro import handlers, infer

from heldout.models.adapters.compiled import RESAMPLED_SHAPE, RESAMPLING_SEED
from heldout.models.adapters.numpyro.program import model_failure
from heldout.support.errors import InputError


def sampled_on_all_data(model: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Return a finished run of NUTS, in which the plates take every row and not a subsample."""
    model = partial(_with_all_data, model)
    n_chains, n_draws = RESAMPLED_SHAPE
    mcmc = infer.MCMC(
        infer.NUTS(model, target_accept_prob=0.9),
        num_warmup=n_draws,
        num_samples=n_draws,
        num_chains=n_chains,
        chain_method="vectorized",
        progress_bar=False,
    )
    try:
        trace = handlers.trace(handlers.seed(model, 0)).get_trace(*args, **kwargs)
    except Exception as error:  # The model's own code may raise anything.
        raise model_failure(error) from error
    if fitted := [name for name, site in trace.items() if site["type"] == "param"]:
        raise InputError(
            f"The model's {fitted[0]!r} is a numpyro.param, which has no posterior. Give it a "
            "prior with numpyro.sample."
        )
    mcmc.run(jax.random.key(RESAMPLING_SEED), *args, **kwargs)
    return mcmc


def _with_all_data(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run the model with every plate's subsample replaced by all of its indices."""

    def every_row(site: Any) -> Any:
        return jnp.arange(site["args"][0]) if site["type"] == "plate" else None

    return handlers.substitute(model, substitute_fn=every_row)(*args, **kwargs)
