"""A likelihood and its priors, as functions of unconstrained points."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.regression.fields.serial import Serial
from heldout.regression.likelihood import Independent
from heldout.regression.parameters import Parameters, Values
from heldout.regression.weighting import WEIGHT


@dataclass(frozen=True, eq=False)
class Posterior:
    """The log posterior of a regression, and its gradient, at (n, dim) unconstrained points.

    Far from the data the terms overflow. The density is then 0, and no warning is given.
    """

    parameters: Parameters
    likelihood: Independent
    flat: bool = False
    """A flat posterior leaves out the priors, but not the distribution of the effects."""
    terms: tuple[slice, ...] = ()
    """The columns of each term of eta, among which a sampler may look for a large factor."""

    @property
    def linear(self) -> bool:
        """Say whether the coefficients and effects are jointly normal, given all else."""
        normal = self.likelihood.family.normal_in_eta and not self.parameters.links
        normal = normal and WEIGHT not in self.likelihood.data.given
        normal = normal and not self.parameters.n_tilts
        return normal and (self.flat or self.parameters.conjugate)

    @property
    def conjugate(self) -> bool:
        """Say whether it is a normal linear model with normal priors, which is sampled exactly."""
        return self.linear and not self.multilevel

    @property
    def has_fields(self) -> bool:
        """Say whether some effects, or else the residuals, are correlated with each other."""
        return bool(self.parameters.fields) or isinstance(self.likelihood, Serial)

    @property
    def multilevel(self) -> bool:
        """Say whether it has effects or correlated residuals, as the multilevel samplers need."""
        return bool(self.parameters.effects) or self.has_fields

    @property
    def log_concave(self) -> bool:
        """Say whether it is sure to have a single mode. A dispersion or a group SD may add more."""
        parameters, family = self.parameters, self.likelihood.family
        # The likelihood of categories is log-concave in their log odds, or in the gaps and eta
        # together (Pratt 1981). So is a gap's default prior, with the Jacobian of its logarithm.
        plain_gaps = not (parameters.links or parameters.raw[parameters.n_coefficients :].any())
        is_joint = {"unordered": True, "ordered": plain_gaps}.get(family.categories, False)
        concave = family.log_concave and (is_joint or not (parameters.extras or parameters.links))
        concave = concave and not (parameters.effects or parameters.n_tilts)
        return self.conjugate or (concave and (self.flat or parameters.conjugate))

    def keeping(self, rows: Indices) -> "Posterior":
        """Return the posterior given only these rows, under the same priors."""
        data = self.likelihood.data.take(rows)
        return replace(self, likelihood=replace(self.likelihood, data=data))

    @np.errstate(all="ignore")
    def log_density(self, points: Floats) -> Floats:
        total = self.likelihood.total(self.parameters.values(points))
        total += self.parameters.log_density_of_effects(points)
        return _defined(total if self.flat else total + self.parameters.log_density(points))

    @np.errstate(all="ignore")
    def with_gradient(self, points: Floats) -> tuple[Floats, Floats]:
        total, derivatives = self.likelihood.with_derivatives(self.parameters.values(points))
        gradient = self.parameters.pull_back(points, derivatives)
        total += self.parameters.log_density_of_effects(points)
        if not self.flat:
            total += self.parameters.log_density(points)
            gradient[:, : len(self.parameters.all)] += self.parameters.gradient(points)
        return _defined(total), gradient

    def gradient(self, points: Floats) -> Floats:
        return self.with_gradient(points)[1]

    @np.errstate(all="ignore")
    def latent_gradient(self, points: Floats) -> Floats:
        """Return a gradient that is right in the coefficients and effects, and quick to compute."""
        values = self.parameters.values(points)
        derivatives = self.likelihood.with_derivatives(values, latent=True)[1]
        gradient = self.parameters.pull_back(points, derivatives, latent=True)
        gradient[:, : len(self.parameters.all)] += self.parameters.gradient(points, latent=True)
        return gradient

    @np.errstate(all="ignore")
    def log_lik(self, points: Floats, indices: Indices) -> Floats:
        return self.likelihood.pointwise(self.parameters.values(points), np.asarray(indices))


class Remembering:
    """`Posterior.log_lik`, which converts the `draws` only once for all blocks of rows."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.draws = posterior, np.empty(0)

    @np.errstate(all="ignore")
    def __call__(self, points: Floats, indices: Indices) -> Floats:
        if not self._are_draws(points):
            return self.posterior.log_lik(points, indices)
        return self.posterior.likelihood.pointwise(self._values, np.asarray(indices))

    def values(self, points: Floats) -> Values:
        """Return `Parameters.values`, which the caller must not change."""
        return self._values if self._are_draws(points) else self.posterior.parameters.values(points)

    def _are_draws(self, points: Floats) -> bool:
        # Two arrays with the same interface are views of the same memory.
        return points.__array_interface__ == self.draws.__array_interface__

    def __reduce__(self) -> tuple[type, tuple[Posterior]]:
        """A worker's draws lie in other memory, so it is not sent a further copy of them."""
        return Remembering, (self.posterior,)

    @cached_property
    def _values(self) -> Values:
        return self.posterior.parameters.values(self.draws)


def _defined(log_density: Floats) -> Floats:
    return np.where(log_density < np.inf, log_density, -np.inf)
