"""The adapter for NumPyro models, `heldout.from_numpyro`."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from heldout.models.adapters.compiled import resampled_finding
from heldout.models.model import Model
from heldout.results.description import sampled_by
from heldout.sources.sampler_findings import divergence_finding
from heldout.support.errors import InputError
from heldout.support.extras import require
from heldout.support.progress import working


@working("Reading the NumPyro model")
def from_numpyro(
    mcmc: Any,
    /,
    *model_args: Any,
    var: str | Sequence[str] | None = None,
    prior_terms: str | Sequence[str] = (),
    **model_kwargs: Any,
) -> Model:
    """Make a NumPyro run ready to be scored, repaired and refitted, in double precision.

    Args:
        mcmc: the `numpyro.infer.MCMC`, after `run`. For an `SVI`, or a run that subsampled its
            data, the model is sampled anew by NUTS on all the data.
        *model_args: the arguments that `run` passed to the model.
        **model_kwargs: its keyword arguments.
        var: the observed site or factor to predict, or a list of them.
        prior_terms: factors that seem to read data, but belong to the prior.
    """
    infer = require("numpyro", extra="numpyro", purpose="from_numpyro").infer
    from heldout.models.adapters.numpyro.compiled import CompiledNumpyro
    from heldout.models.adapters.numpyro.resampling import sampled_on_all_data

    if isinstance(mcmc, infer.SVI):
        approximation, model_kwargs = mcmc, model_kwargs | mcmc.static_kwargs
    elif not isinstance(mcmc, infer.MCMC) or mcmc.last_state is None:
        raise InputError("from_numpyro takes a numpyro.infer.MCMC that has been run, or an SVI.")
    elif getattr(mcmc.sampler, "model", None) is None:
        raise InputError("This sampler was given a potential, not a model. Use heldout.Model.")
    else:
        approximation = mcmc.sampler if isinstance(mcmc.sampler, infer.HMCECS) else None
    if approximation is not None:
        mcmc = sampled_on_all_data(approximation.model, model_args, model_kwargs)
    compiled = CompiledNumpyro(mcmc, model_args, model_kwargs, var, prior_terms)
    sampler = f"{type(mcmc.sampler).__name__} in NumPyro {version('numpyro')}"
    return compiled.to_model(
        description=compiled.generative.description(sampled_by(sampler, compiled.points.shape)),
        unscored=compiled.terms.unscored,
        findings=(
            *compiled.terms.findings,
            divergence_finding(mcmc.get_extra_fields().get("diverging", ())),
            None if approximation is None else resampled_finding(),
        ),
    )
