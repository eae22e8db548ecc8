"""`heldout.from_numpyro`"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from heldout.core.types import Array, Floats, Indices
from heldout.models.adapters.adapted import (
    Adapted,
    batch_size,
    chosen_variables,
    common_measure,
    discrete_parameter,
    observed_data,
    omitted_mask,
)
from heldout.models.model import Model
from heldout.results.layout import Axis, Layout, Variable
from heldout.support.errors import InputError
from heldout.support.extras import require

# Batches are padded to one size, so that JAX compiles each function once.
_LARGEST_BATCH = 500
_SAME_ARGUMENTS = "After mcmc, pass the same data and arguments that run passed to the model."


def from_numpyro(
    mcmc: Any, /, *model_args: Any, var: str | Sequence[str] | None = None, **model_kwargs: Any
) -> Model:
    """A NumPyro run, ready to be scored, repaired and refitted, in double precision.

    Args:
        mcmc: the `numpyro.infer.MCMC`, after `run`.
        *model_args: the arguments that `run` passed to the model.
        **model_kwargs: its keyword arguments.
        var: the observed site to predict, or a list of them, if there are several.
    """
    numpyro = require("numpyro", extra="numpyro", purpose="from_numpyro")
    if not isinstance(mcmc, numpyro.infer.MCMC) or mcmc.last_state is None:
        raise InputError("from_numpyro takes a numpyro.infer.MCMC that has been run.")
    if getattr(mcmc.sampler, "model", None) is None:
        raise InputError("This sampler was given a potential, not a model. Use heldout.Model.")
    parts = _Parts(mcmc, model_args, model_kwargs, var)
    return Adapted(
        layout=parts.layout,
        draws=parts.points,
        log_density=parts.log_density,
        log_lik=parts.log_lik,
        refit=parts.refit,
        y=parts.y,
        measure=parts.measure,
    )


def _double_precision() -> Any:
    """A context, so that the user's own JAX code keeps its precision."""
    import jax

    return jax.enable_x64(True)


@contextmanager
def _running_the_model() -> Iterator[None]:
    """Double precision for the user's own function.

    JAX remembers the precision that it last gave each NumPy array, so without clearing its caches
    the data would arrive rounded, and the user's next call would fail.
    """
    import jax

    forget = (lambda: None) if jax.config.read("jax_enable_x64") else jax.clear_caches
    forget()
    try:
        with _double_precision():
            yield
    finally:
        forget()


def _traced(function: Callable[[Any], Any], point: Floats) -> Callable[[Any], Any]:
    """The same function, on copies of its data, no longer calling the model."""
    import jax

    traced = jax.make_jaxpr(function)(point)
    copied = traced.replace(consts=[np.array(constant) for constant in traced.consts])
    return lambda point: jax.core.eval_jaxpr(copied.jaxpr, copied.consts, point)[0]


class _Parts:
    """A point is the latent sites' unconstrained values, each flattened, one after another."""

    def __init__(self, mcmc: Any, args: Any, kwargs: Any, var: str | Sequence[str] | None) -> None:
        from numpyro import handlers
        from numpyro.distributions import Unit

        self.model, self.args, self.kwargs = mcmc.sampler.model, args, kwargs
        self.n_warmup = max(mcmc.num_warmup, 200)
        samples = {name: np.asarray(v) for name, v in mcmc.get_samples(group_by_chain=True).items()}
        with _running_the_model():
            first = {name: values[0, 0] for name, values in samples.items()}
            seeded = handlers.substitute(handlers.seed(self.model, 0), first)
            try:
                trace = handlers.trace(seeded).get_trace(*args, **kwargs)
            except Exception as error:  # The model's own code may raise anything.
                raise InputError(
                    f"The model raised {type(error).__name__}: {error}. {_SAME_ARGUMENTS}"
                ) from error
            sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
            # numpyro.factor makes an observed site of its own.
            observed = {
                name: _variable(site)
                for name, site in sites.items()
                if site["is_observed"] and not isinstance(site["fn"], Unit)
            }
            names = chosen_variables([name for name in observed if observed[name].n_obs], var)
            latent = [name for name, site in sites.items() if not site["is_observed"]]
            for name in latent:
                if sites[name]["fn"].support.is_discrete:
                    raise discrete_parameter(name)
                if name not in samples:
                    raise InputError(f"The run has no draws of {name!r}. {_SAME_ARGUMENTS}")
            self.points, self.shapes = self._unconstrained({name: samples[name] for name in latent})

        self.layout = Layout(tuple(observed[name] for name in names))
        self.y = observed_data(
            [_values(sites[name], observed[name]) for name in names], self.layout
        )
        self.measure = common_measure([sites[name]["fn"].support.is_discrete for name in names])
        self.batch = min(batch_size(self.layout.n_obs + self.points.shape[-1]), _LARGEST_BATCH)
        self._check_density(mcmc)

    def log_density(self, points: Floats) -> Floats:
        return self._evaluated(self._compiled[0], points, slice(None))

    def log_lik(self, points: Floats, indices: Indices) -> Floats:
        return self._evaluated(self._compiled[1], points, (slice(None), indices))

    def refit(self, kept: Indices, seed: int) -> Floats:
        import jax

        n_chains, n_draws, _ = self.points.shape
        run = self._compiled[2]
        with _double_precision():
            keys = jax.random.split(jax.random.key(seed), n_chains)
            mask = omitted_mask(kept, self.layout.n_obs)
            chains = [run(keys[c], self.points[c, -1], mask) for c in range(n_chains)]
        return np.stack([np.asarray(chain)[-n_draws:] for chain in chains])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_compiled"}

    @cached_property
    def _compiled(self) -> tuple[Any, Any, Any]:
        import jax

        with _running_the_model():
            density, terms = (_traced(f, self.points[0, 0]) for f in (self._density, self._terms))
        chain = partial(self._chain, density, terms)
        return jax.jit(jax.vmap(density)), jax.jit(jax.vmap(terms)), jax.jit(chain)

    def _evaluated(self, function: Callable[[Floats], Any], points: Floats, part: Any) -> Floats:
        results = []
        with _double_precision():
            for start in range(0, len(points), self.batch):
                batch = points[start : start + self.batch]
                padded = np.pad(batch, ((0, self.batch - len(batch)), (0, 0)), mode="edge")
                results.append(np.asarray(function(padded))[: len(batch)][part])
        return np.concatenate(results, dtype=np.float64)

    def _check_density(self, mcmc: Any) -> None:
        """Each chain's last energy shows whether these are the data that it was run on."""
        import jax

        state = mcmc.last_state
        if not hasattr(state, "potential_energy") or state.z.keys() != self.shapes.keys():
            return
        recorded = np.ravel(state.potential_energy)
        last = np.hstack([np.reshape(state.z[name], (len(recorded), -1)) for name in self.shapes])
        exact = self.log_density(last.astype(np.float64))
        allowed = 0.01 + 1e-5 * np.abs(recorded)
        if (np.abs(exact + recorded) <= allowed).all():
            return
        # Where large terms cancel, single precision alone can be far off.
        rounding = np.abs(np.asarray(jax.jit(jax.vmap(self._density))(last)) - exact).max()
        if not (np.abs(exact + recorded) <= allowed + 10 * rounding).all():
            raise InputError(
                "The model's log density at these draws is not the one that the sampler recorded. "
                + _SAME_ARGUMENTS
            )

    def _by_site(self, point: Any) -> dict[str, Any]:
        values, start = {}, 0
        for name, shape in self.shapes.items():
            size = math.prod(shape)
            values[name], start = point[start : start + size].reshape(shape), start + size
        return values

    def _density(self, point: Any) -> Any:
        from numpyro.infer.util import potential_energy

        return -potential_energy(self.model, self.args, self.kwargs, self._by_site(point))

    def _terms(self, point: Any) -> Any:
        import jax.numpy as jnp
        from numpyro import handlers
        from numpyro.infer.util import constrain_fn

        values = constrain_fn(self.model, self.args, self.kwargs, self._by_site(point))
        model = handlers.substitute(self.model, values)
        trace = handlers.trace(model).get_trace(*self.args, **self.kwargs)
        terms = (
            _log_prob(trace[one.name]).ravel()[slice(None) if one.cells is None else one.cells]
            for one in self.layout.variables
        )
        return jnp.concatenate(list(terms))

    def _chain(self, density: Any, terms: Any, key: Any, start: Any, omitted: Any) -> Any:
        """NumPyro's NUTS on the posterior without the omitted observations, warm-up included."""
        import jax
        from numpyro.infer import NUTS

        def potential(point: Any) -> Any:
            return omitted @ terms(point) - density(point)

        def step(state: Any, _: None) -> tuple[Any, Any]:
            state = kernel.sample(state, (), {})
            return state, state.z

        kernel = NUTS(potential_fn=potential, target_accept_prob=0.9)
        state = kernel.init(key, self.n_warmup, start, (), {})
        return jax.lax.scan(step, state, length=self.n_warmup + self.points.shape[1])[1]

    def _unconstrained(self, samples: dict[str, Any]) -> tuple[Floats, dict[str, tuple[int, ...]]]:
        import jax
        from numpyro.infer.util import unconstrain_fn

        def one(values: dict[str, Any]) -> dict[str, Any]:
            return unconstrain_fn(self.model, self.args, self.kwargs, values)

        free = jax.vmap(jax.vmap(one))({name: v.astype(np.float64) for name, v in samples.items()})
        parts = [np.asarray(free[name]).reshape(*v.shape[:2], -1) for name, v in samples.items()]
        return np.concatenate(parts, axis=-1), {name: free[name].shape[2:] for name in samples}


def _log_prob(site: Any) -> Any:
    values = site["fn"].log_prob(site["value"])
    return values if site["scale"] is None else site["scale"] * values


def _variable(site: Any) -> Variable:
    """Its axes are named after the plates. Cells that are masked out are no observations."""
    from numpyro.distributions import MaskedDistribution

    terms, law = np.asarray(_log_prob(site)), site["fn"]
    while not isinstance(law, MaskedDistribution) and hasattr(law, "base_dist"):
        law = law.base_dist
    cells = np.flatnonzero(terms) if isinstance(law, MaskedDistribution) else None
    plates = {frame.dim % max(terms.ndim, 1): frame.name for frame in site["cond_indep_stack"]}
    axes = tuple(Axis(size, plates.get(place)) for place, size in enumerate(terms.shape))
    return Variable(axes, site["name"], cells)


def _values(site: Any, variable: Variable) -> Array:
    values = np.broadcast_to(site["value"], variable.shape + site["fn"].event_shape)
    if variable.cells is None:
        return values
    return values.reshape(math.prod(variable.shape), -1)[variable.cells]
