"""A NumPyro model read as a way to generate data: its prior, new outcomes, and their wording."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from heldout.models.adapters.numpyro.terms import NumpyroTerms, law_of
from heldout.results.description import Description, stated_likelihood


class NumpyroGenerative:
    """Make and use it while the program is `running`."""

    def __init__(self, terms: NumpyroTerms) -> None:
        self.program, self.likelihood = terms.program, terms.likelihood
        self.scored = self.likelihood.term_names
        self.factors = [name for name in terms.factors_of_one if name not in self.scored]
        first, last = self._at_two_draws()
        self.has_scalar_laws = all(law_of(first[name]).event_shape == () for name in self.scored)
        self.statements = {name: _statement(first[name], last[name]) for name in first}

    def fixed_sites(self) -> list[str]:
        """Name the sites and factors of the prior that read no other parameter."""
        first, last = self._at_two_draws()

        def is_fixed(name: str) -> bool:
            ours, theirs = (one[name]["fn"].log_prob(first[name]["value"]) for one in (first, last))
            return np.array_equal(ours, theirs)

        return [*filter(is_fixed, self.program.shapes), *self.factors]

    def log_prior(self, names: list[str], point: Any) -> Any:
        sites = self.program.sites(self.program.constrained(point))
        terms = (
            sites[name]["fn"].log_prob(sites[name]["value"]) * _scale(sites[name]) for name in names
        )
        return sum((term.sum() for term in terms), jnp.zeros(()))

    def draw(self, point: Any, seed: Any) -> Any:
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

    def _at_two_draws(self) -> tuple[dict[str, Any], dict[str, Any]]:
        first, *_, last = self.program.probes()
        return self.program.sites(first), self.program.sites(last)


def _scale(site: Mapping[str, Any]) -> Any:
    return 1 if site["scale"] is None else site["scale"]


def _statement(site: Mapping[str, Any], again: Mapping[str, Any]) -> str:
    """Word a site's distribution, with '...' for an argument that is not one fixed number."""
    law = law_of(site)

    def argument(name: str) -> str:
        values = np.unique([getattr(law_of(one), name, np.nan) for one in (site, again)])
        return f"{name}={values[0]:.4g}" if len(values) == 1 and np.isfinite(values[0]) else "..."

    arguments = dict.fromkeys(map(argument, law.arg_constraints))
    return f"{site['name']} ~ {type(law).__name__}({', '.join(arguments)})"
