"""The top level of an adapted model's prior, which is what power-scaling scales."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heldout.core.types import Array, Floats, Indices
from heldout.models.model import OfPoints


@dataclass(frozen=True, eq=False)
class TopLevelPrior:
    """This is the log prior without the priors of group effects.

    A centred effect's prior reads other parameters, so an adapter can leave it out of `fixed`.
    A non-centred one has the fixed prior normal(0, 1), and is found by what it does: where it is 0,
    some other parameter, its scale, no longer enters the likelihood.
    """

    fixed: OfPoints
    """This sums the prior's terms that read a single variable, without any Jacobian."""
    owners: Array
    """This names the variable of each unconstrained coordinate."""
    log_lik: OfPoints
    probes: Floats
    """These are two draws or more."""

    def __call__(self, points: Floats) -> Floats:
        return self.fixed(points) + np.square(points[:, self._non_centred]).sum(axis=1) / 2

    @cached_property
    def _non_centred(self) -> Indices:
        point, other = self.probes[0], self.probes[-1]
        variables = [np.flatnonzero(self.owners == name) for name in np.unique(self.owners)]
        standard = [own for own in variables if self._is_standard(own)]
        if not standard:
            return np.arange(0)
        zeroed = _with(point, np.concatenate(standard), 0 * point)
        idle = [own for own in variables if not self._matters(zeroed, own, other)]
        scales = np.concatenate([np.arange(0), *idle])
        effects = [
            own for own in standard if self._matters(_with(zeroed, own, point), scales, other)
        ]
        return np.concatenate([np.arange(0), *effects])

    def _is_standard(self, own: Indices) -> bool:
        if len(own) < 2:
            return False
        zeroed = self.probes.copy()
        zeroed[:, own] = 0
        rise = self.fixed(zeroed) - self.fixed(self.probes)
        return np.allclose(rise, np.square(self.probes[:, own]).sum(axis=1) / 2, atol=1e-3)

    def _matters(self, point: Floats, coordinates: Indices, other: Floats) -> bool:
        """Say whether the terms change when these coordinates take their other values."""
        before, after = self.log_lik(np.array([point, _with(point, coordinates, other)]))
        return not np.allclose(before, after, rtol=1e-10, atol=0)


def _with(point: Floats, coordinates: Indices, other: Floats) -> Floats:
    moved = point.copy()
    moved[coordinates] = other[coordinates]
    return moved
