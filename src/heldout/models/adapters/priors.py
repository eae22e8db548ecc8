"""The part of an adapted model's prior that power-scaling scales.

That is every term of the prior but the distribution of group effects, which belongs to the model:
in a hierarchy, Kallioinen et al. (2023) scale only the priors of the hyperparameters.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from heldout.core.types import Array, Floats, Indices
from heldout.models.capabilities import UnscaledPriors
from heldout.models.contract import OfPoints


class PriorDensity(NamedTuple):
    """One density in the prior: `u ~ normal(0, tau)` is of {u}, and reads {u, tau}."""

    of: frozenset[str]
    reads: frozenset[str]


class PriorTerms(Protocol):
    """An adapter splits the log prior into terms, which can be summed in any selection."""

    def prior_densities(self) -> Sequence[Sequence[PriorDensity]]:
        """Return the densities in each term. Most have one, and brms's `lprior` has many."""

    def summed_prior(self, points: Floats, chosen: tuple[int, ...]) -> Floats:
        """Sum the terms at these positions, without the Jacobian of any constraint."""


@dataclass(frozen=True, eq=False)
class TopLevelPrior:
    """The log prior without the distributions of group effects, as a function of points.

    Centred effects are a vector whose density reads a hyperparameter: a variable that is not in
    the likelihood itself. Non-centred effects are a standard normal vector with a scale: a variable
    that drops out of the likelihood when the vector is 0.
    """

    terms: PriorTerms
    owners: Array
    """The name of the variable that each unconstrained coordinate belongs to."""
    log_lik: OfPoints
    probes: Floats
    """Two draws or more, at which to find out which variables enter what."""

    def __call__(self, points: Floats) -> Floats:
        standard_normal = -np.square(points[:, self._coordinates(self._non_centred)]) / 2
        return self.terms.summed_prior(points, self._scaled_terms) - standard_normal.sum(axis=1)

    def unscaled(self) -> UnscaledPriors:
        """Name the variables whose prior is left out, and those whose prior is flat."""
        left_out = set(self._non_centred)
        for place, term in enumerate(self._densities):
            if place not in self._scaled_terms:
                left_out.update(*(density.of for density in term))
        others = [name for name in self._variables if name not in left_out]
        return UnscaledPriors(
            effects=tuple(name for name in self._variables if name in left_out),
            flat=tuple(name for name in others if not self._changes(self, self.probes[0], [name])),
        )

    @cached_property
    def _variables(self) -> list[str]:
        return list(dict.fromkeys(self.owners.tolist()))

    @cached_property
    def _densities(self) -> Sequence[Sequence[PriorDensity]]:
        return self.terms.prior_densities()

    @cached_property
    def _scaled_terms(self) -> tuple[int, ...]:
        def is_of_effects(density: PriorDensity) -> bool:
            vectors = (name for name in density.of if len(self._coordinates([name])) > 1)
            return any((density.reads - {name}) & set(self._hyperparameters) for name in vectors)

        terms = enumerate(self._densities)
        return tuple(place for place, term in terms if not any(map(is_of_effects, term)))

    @cached_property
    def _standard_normal(self) -> list[str]:
        """These vectors have the prior normal(0, 1), and no constraint."""
        terms = enumerate(self._densities)
        fixed = tuple(place for place, term in terms if all(len(one.reads) < 2 for one in term))
        at_probes, found = self.terms.summed_prior(self.probes, fixed), []
        for name in self._variables:
            zeroed, own = self.probes.copy(), self._coordinates([name])
            zeroed[:, own] = 0
            rise = self.terms.summed_prior(zeroed, fixed) - at_probes
            # The tolerance allows for JAX's single precision.
            due = np.square(self.probes[:, own]).sum(axis=1) / 2
            if len(own) > 1 and np.allclose(rise, due, atol=1e-3):
                found.append(name)
        return found

    @cached_property
    def _hyperparameters(self) -> list[str]:
        """These do not enter the likelihood once the standard normal vectors are 0."""
        point = self._zeroed(self._standard_normal)
        return [name for name in self._variables if not self._changes(self.log_lik, point, [name])]

    @cached_property
    def _non_centred(self) -> list[str]:
        """Each of these vectors brings a hyperparameter into the likelihood."""
        found = []
        for name in self._standard_normal:
            point = self._zeroed([other for other in self._standard_normal if other != name])
            scales = [other for other in self._hyperparameters if other != name]
            if self._changes(self.log_lik, point, scales):
                found.append(name)
        return found

    def _coordinates(self, names: Sequence[str]) -> Indices:
        return np.flatnonzero(np.isin(self.owners, names))

    def _zeroed(self, names: Sequence[str]) -> Floats:
        return np.where(np.isin(self.owners, names), 0, self.probes[0])

    def _changes(self, function: OfPoints, point: Floats, names: Sequence[str]) -> bool:
        """Tell whether a function changes when these variables take another draw's values."""
        moved = np.where(np.isin(self.owners, names), self.probes[-1], point)
        before, after = function(np.array([point, moved]))
        return not np.allclose(before, after, rtol=1e-10, atol=0)
