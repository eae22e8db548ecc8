"""A NumPyro model's prior density, its draws of new outcomes, and its description in words."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist

from heldout.core.types import Flags
from heldout.models.adapters.numpyro.terms import NumpyroTerms, law_of
from heldout.models.capabilities import Censoring
from heldout.results.description import Description, stated_likelihood


class NumpyroGenerative:
    """What prior sensitivity, predictions and reports need of a model.

    It calls the user's function, so make and use it within `NumpyroProgram.running`.
    """

    def __init__(self, terms: NumpyroTerms) -> None:
        self.program, self.likelihood = terms.program, terms.likelihood
        self.scored = self.likelihood.term_names
        self.factors = [name for name in terms.factor_names if name not in self.scored]
        first, last = self._at_two_draws()
        self.is_drawable = all(_is_drawable(law_of(first[name])) for name in self.scored)
        self.censoring = self._censoring(first) if self.is_drawable else None
        self.statements = {name: _statement(first[name], last[name]) for name in first}

    def prior_terms(self, point: Any) -> Any:
        """Return the log density of each latent site, and then of each factor of the prior."""
        every = self.program.sites(self.program.constrained(point))
        sites = [every[name] for name in (*self.program.shapes, *self.factors)]
        return jnp.stack([(one["fn"].log_prob(one["value"]) * _scale(one)).sum() for one in sites])

    def draw(self, point: Any, seed: Any) -> Any:
        """Draw a new value of every scored observation, at one unconstrained point."""
        sites = self.program.sites(self.program.constrained(point))
        variables = self.likelihood.variables
        keys = jax.random.split(jax.random.key(seed), len(variables))
        draws = [
            law_of(sites[one.name]).expand(one.seen.shape).sample(key)[one.seen]
            for one, key in zip(variables, keys, strict=True)
        ]
        return jnp.concatenate(draws)

    def description(self, sampler: str) -> Description:
        return Description(
            likelihood=stated_likelihood([self.statements[name] for name in self.scored]),
            priors=tuple(self.statements[name] for name in self.program.shapes),
            sampler=sampler,
        )

    def _censoring(self, sites: Mapping[str, Any]) -> Censoring | None:
        """Mark the observations that their distribution declares left- or right-censored."""
        if not self.likelihood.is_drawable:
            return None

        def flags(kind: type[Any]) -> Flags:
            parts = []
            for one in self.likelihood.variables:
                law = law_of(sites[one.name])
                parts.append(one.at_seen(np.asarray(isinstance(law, kind) and law.censored)))
            return np.concatenate(parts)

        return Censoring(
            flags(dist.LeftCensoredDistribution), flags(dist.RightCensoredDistribution)
        )

    def _at_two_draws(self) -> tuple[dict[str, Any], dict[str, Any]]:
        first, *_, last = self.program.probes()
        return self.program.sites(first), self.program.sites(last)


def _is_drawable(law: Any) -> bool:
    """Tell whether a distribution's draws can be compared with its observations, one by one."""
    # NumPyro takes a right-censored count to be above y, where `Censoring` says at least y.
    if isinstance(law, dist.RightCensoredDistribution) and law.base_dist.support.is_discrete:
        return False
    return bool(law.event_shape == ())


def _scale(site: Mapping[str, Any]) -> Any:
    return 1 if site["scale"] is None else site["scale"]


def _statement(site: Mapping[str, Any], again: Mapping[str, Any]) -> str:
    """Write a site as in `b ~ Normal(loc=0, ...)`, given its state at two draws.

    An argument is shown only if it is one number, and the same at both.
    """
    law = law_of(site)

    def argument(name: str) -> str:
        values = np.unique([getattr(law_of(one), name, np.nan) for one in (site, again)])
        return f"{name}={values[0]:.4g}" if len(values) == 1 and np.isfinite(values[0]) else "..."

    arguments = dict.fromkeys(map(argument, law.arg_constraints))
    return f"{site['name']} ~ {type(law).__name__}({', '.join(arguments)})"
