"""The sites of a NumPyro model, sorted into observations and factors."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from numpyro import distributions as dist

from heldout.core.types import Array, Flags, Floats
from heldout.labels.layout import Axis
from heldout.models.adapters.accounting import account_for
from heldout.models.adapters.expressions import Expression, OfConstants
from heldout.models.adapters.numpyro.factors import Factors, Values
from heldout.models.adapters.numpyro.program import NumpyroProgram
from heldout.models.adapters.observed import (
    NamedTerms,
    ScoredVariable,
    chosen_names,
    is_single_vector,
)
from heldout.models.adapters.potentials import Potential, ProbedLaw
from heldout.models.adapters.proof.outcome import N_DRAWS
from heldout.models.adapters.vectors import Vectors
from heldout.support.errors import InputError


class NumpyroTerms:
    """The terms of a model's likelihood, found by running it at a few draws.

    It calls the user's function, so make and use it within `NumpyroProgram.running`.

    Attributes:
        likelihood: the variables that are scored. `function` computes the terms that they name.
        unscored: the other observed arrays.
        factor_names: the sites that `numpyro.factor` made.
    """

    def __init__(
        self,
        program: NumpyroProgram,
        var: str | Sequence[str] | None,
        prior_terms: str | Sequence[str],
    ) -> None:
        self.program = program
        values = program.probes()
        traces = [program.sites(each) for each in values]
        probed = {
            name: [trace[name] for trace in traces]
            for name, site in traces[0].items()
            if site["is_observed"] and _unmasked(site).any()
        }
        # numpyro.factor makes an observed site of its own.
        self.factor_names = [
            name for name in probed if isinstance(law_of(probed[name][0]), dist.Unit)
        ]
        observed = [name for name in probed if name not in self.factor_names]
        names = chosen_names(observed, self.factor_names, var)
        others = (name for name in observed if name not in names)
        self.unscored = [name for name in others if np.size(probed[name][0]["value"]) > 1]

        self.readers: dict[str, Any] = {}
        scored = {name: self._observed(probed[name], values) for name in names if name in observed}
        factors = Factors(self._log_factors, values[0])
        self.likelihood, self.findings = account_for(
            scored,
            {name: _potential(probed[name], factors, values) for name in self.factor_names},
            {name: _probed_law(probed[name]) for name in scored},
            names,
            prior_terms,
        )

    def function(self) -> Callable[[Any], NamedTerms]:
        """Return a function from an unconstrained point to the terms."""
        program = self.program
        factors = Factors(self._log_factors, program.probes()[0])

        def terms(point: Any) -> NamedTerms:
            sites = program.sites(values := program.constrained(point))
            observed = {name: read(sites[name]) for name, read in self.readers.items()}
            return observed | factors.unweighted(values)

        return terms

    def _log_factors(self, values: Values) -> dict[str, Any]:
        sites = self.program.sites(values) if self.factor_names else {}
        return {name: law_of(sites[name]).log_factor for name in self.factor_names}

    def _observed(self, probed: Sequence[Any], values: Sequence[Values]) -> ScoredVariable:
        """Describe an observed site, and put the function that reads its terms in `readers`."""
        site, name = probed[0], probed[0]["name"]
        seen, event = _unmasked(site), site["fn"].event_shape
        given = np.stack([np.broadcast_to(one["value"], seen.shape + event) for one in probed])
        moving = np.asarray(((given != given[0]) & ~np.isnan(given)).any(axis=0))
        # If every cell changes with the draw, the values are residuals. If some do, those are gaps.
        is_residual = bool(moving.all())
        cells, y = np.asarray(~moving | is_residual), given[0]
        if not cells.all():
            _check_imputed(name, given[:, moving], values)
            y = np.where(cells, y, np.nan)
        support = getattr(site["fn"], "support", None)
        observed = ScoredVariable(
            name=name,
            axes=_axes(site, seen.shape),
            seen=np.asarray(seen & cells.reshape(*seen.shape, -1).any(axis=-1)),
            shares={name: 1.0},
            weights=_scale(probed),
            y=y,
            trials=_trials(site),
            discrete=y.dtype.kind != "f" if support is None else support.is_discrete,
            is_residual=is_residual,
        )
        self.readers[name] = _log_prob
        if is_single_vector(seen.shape, y):
            return self._by_element(observed, site, cells)
        if not cells[observed.seen].all():
            if site["fn"].event_dim > 1 or not (_independent_site(site) or _vectors(site)):
                raise InputError(
                    f"Some rows of {name!r} are partly imputed, and the density of their observed "
                    "cells is known only for a multivariate normal or Student-t. Drop those rows, "
                    "or give each cell a term of its own, and sample again."
                )
            self.readers[name] = partial(_seen_cells, cells.astype(np.float64))
        return observed

    def _by_element(self, observed: ScoredVariable, site: Any, cells: Flags) -> ScoredVariable:
        """Split a multivariate observation into elements that are independent, normal or t."""
        name = observed.name
        elements = replace(observed, axes=_axes(site, cells.shape), seen=cells)
        if (independent := _independent_site(site)) is not None:
            self.readers[name] = _independent_terms
            seen = _unmasked(independent)
            whole = cells.reshape(*seen.shape, -1).all(axis=-1)
            return replace(elements, axes=_axes(site, seen.shape), seen=seen & whole)
        if observed.discrete:
            return observed
        read = _one_vector if _vectors(site) else _as_normal
        if read is _as_normal and not self._is_normal(name, cells.size):
            return observed
        self.readers[name] = read
        return replace(elements, dependent=True)

    def _is_normal(self, name: str, size: int) -> bool:
        """Tell whether a multivariate site, such as a random walk, has a normal density."""

        def both(values: Values) -> tuple[Any, Any]:
            site = self.program.sites(values)[name]
            return _as_normal(site).log_marginal(np.ones(size)), _log_prob(site)

        pairs = map(jax.jit(both), self.program.probes())
        return all(np.allclose(ours, theirs, rtol=1e-5, atol=1e-4) for ours, theirs in pairs)


def _check_imputed(name: str, gaps: Array, values: Sequence[Values]) -> None:
    """Refuse values that change between draws, unless they are parameters that fill gaps.

    `y - b * x` changes only where x is not 0, and would otherwise pass for data with gaps.
    """
    for cells, draw in zip(gaps, values, strict=True):
        parameters = np.concatenate([np.ravel(one) for one in draw.values()])
        # The model may have put them into an array of single precision.
        if not np.isin(cells.astype(np.float32), parameters.astype(np.float32)).all():
            raise InputError(
                f"Some values of {name!r} are computed from the parameters, so they could be "
                "residuals or imputed values. Pass the data itself as obs=, with any gaps filled "
                "by the unchanged values of a sampled site."
            )


def _seen_cells(cells: Floats, site: Any) -> Any:
    """Return the density of each row's observed cells, with the imputed ones integrated out."""
    if vectors := _vectors(site):
        return vectors.log_marginal(cells)
    return (_independent_terms(site) * cells).sum(axis=-1)


def _log_prob(site: Any) -> Any:
    return site["fn"].log_prob(site["value"])


def _independent_site(site: Any) -> Any:
    """Return the site without its to_event, or None if it has none."""
    laws = [law for law in _wrapped_laws(site) if isinstance(law, dist.Independent)]
    return site | {"fn": laws[-1].base_dist} if laws else None


def _independent_terms(site: Any) -> Any:
    return _log_prob(_independent_site(site))


def _vectors(site: Any) -> Vectors | None:
    """Return a multivariate normal or Student-t site as Vectors, and any other as None."""
    law = law_of(site)
    if not isinstance(law, dist.MultivariateNormal | dist.MultivariateStudentT):
        return None
    residual, scale = site["value"] - law.loc, law.scale_tril @ law.scale_tril.mT
    df = law.df if isinstance(law, dist.MultivariateStudentT) else None
    return Vectors(jnp, gammaln, residual, scale, df)


def _one_vector(site: Any) -> Vectors:
    vectors = _vectors(site)
    assert vectors is not None
    return vectors.single(vectors.residual.size)


def _as_normal(site: Any) -> Vectors:
    """Return the normal whose log density has the same slope and curvature at the site's value."""

    def log_prob(flat: Any) -> Any:
        return site["fn"].log_prob(flat.reshape(jnp.shape(site["value"]))).sum()

    y = jnp.asarray(site["value"], dtype=float).ravel()
    scale = jnp.linalg.inv(-jax.hessian(log_prob)(y))
    return Vectors(jnp, gammaln, -scale @ jax.grad(log_prob)(y), scale)


def _potential(probed: Sequence[Any], factors: Factors, values: Sequence[Values]) -> Potential:
    site, name = probed[0], probed[0]["name"]
    unmasked, scale = _unmasked(site), _scale(probed)
    probes = [np.where(unmasked, factors.unweighted(each)[name], 0) for each in values]
    weights = scale * factors.weights(name)
    constants, parameters, steps = factors.ingredients(factors.outputs[name])
    return Potential(
        name=name,
        axes=_axes(site, np.broadcast_shapes(probes[0].shape, weights.shape)),
        probes=np.stack([np.broadcast_arrays(probe, weights)[0] for probe in probes]),
        weights=weights,
        expression=factors.expression(name, values),
        constants=[*constants, scale, *([] if unmasked.all() else [unmasked])],
        # The text of a step includes that of any function that it calls.
        operations=[str(step) for step in steps],
        parameter_lengths={length for one in parameters for length in np.shape(values[0][one])},
    )


def _probed_law(probed: Sequence[Any]) -> ProbedLaw:
    def cdf(bound: float) -> Floats:
        try:
            return np.array([np.ravel(law_of(site).cdf(bound))[0] for site in probed])
        except NotImplementedError:
            return np.full(len(probed), np.nan)

    def replacing(places: tuple[int, ...]) -> OfConstants:
        def evaluate(given: Sequence[Array]) -> Floats:
            values = given[0] if places[:1] == (0,) else np.broadcast_to(y, (1, N_DRAWS, *y.shape))
            laws = (site["fn"] for site in probed[:N_DRAWS])
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Out-of-support values")
                terms = [
                    law.log_prob(jnp.asarray(values[:, at], y.dtype)) for at, law in enumerate(laws)
                ]
            return np.stack(terms, axis=1, dtype=np.float64)

        return evaluate

    y = np.asarray(probed[0]["value"])
    y = np.broadcast_to(y, np.broadcast_shapes(y.shape, probed[0]["fn"].shape()))
    is_librarys = type(law_of(probed[0])).log_prob.__module__.startswith("numpyro.")
    expression = Expression([y], replacing, is_librarys)
    return ProbedLaw(lambda: np.array([_log_prob(site) for site in probed]), cdf, expression)


def _scale(probed: Sequence[Any]) -> Floats:
    """Return a site's weights from `handlers.scale`, given its state at several draws."""
    first, *others = (np.array(1 if s["scale"] is None else s["scale"], float) for s in probed)
    if not all(np.array_equal(first, other) for other in others):
        raise InputError(
            f"The scale of {probed[0]['name']!r} depends on the parameters, so it is not a weight "
            "and the site has no predictive density. Write the distribution that it stands for."
        )
    return first


def _trials(site: Any) -> Array | None:
    law = law_of(site)
    binomial = isinstance(law, dist.BetaBinomial | dist.BinomialLogits | dist.BinomialProbs)
    return np.array(law.total_count) if binomial and not site["fn"].event_shape else None


def _wrapped_laws(site: Any) -> Iterator[Any]:
    """Yield the site's distribution, and those that plates, masks and to_event have wrapped."""
    yield (law := site["fn"])
    while isinstance(law, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        yield (law := law.base_dist)


def law_of(site: Any) -> Any:
    """Return the distribution inside all the wrappers."""
    return list(_wrapped_laws(site))[-1]


def _unmasked(site: Any) -> Flags:
    """Mark the site's terms that count. A vector's term does if any of its elements does."""
    outer = site["fn"]
    grid = np.shape(site["value"])[: max(np.ndim(site["value"]) - outer.event_dim, 0)]
    unmasked = np.ones(np.broadcast_shapes(grid, outer.batch_shape), dtype=bool)
    for law in _wrapped_laws(site):
        if isinstance(law, dist.MaskedDistribution):
            mask, _ = np.broadcast_arrays(law._mask, np.empty(law.batch_shape))
            unmasked &= mask.any(axis=tuple(range(law.event_dim - outer.event_dim, 0)))
    return unmasked


def _axes(site: Any, shape: tuple[int, ...]) -> tuple[Axis, ...]:
    """Return the site's axes, named after its plates."""
    n_batch = len(shape) if shape == _unmasked(site).shape else len(site["fn"].batch_shape)
    plates = {frame.dim + n_batch: frame.name for frame in site["cond_indep_stack"]}
    return tuple(Axis(size, plates.get(place)) for place, size in enumerate(shape))
