"""Correlated normal priors on coefficients, written as independent ones on other parameters."""

from dataclasses import dataclass

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.regression.priors import DefaultPriors

# Below this, a coefficient's dependence on another is rounding error, in units of their prior SDs.
_ROUNDING = 1e-10


@dataclass(frozen=True, eq=False)
class Conditionals:
    """A joint normal prior as a chain of conditional ones, which is Gram-Schmidt on the columns.

    A parameter is a coefficient less its regression on the later coefficients under the prior. The
    parameters are then independent, and are the coefficients of orthogonal columns.
    """

    means: Floats
    units: Floats
    """Each parameter's prior SD, in units of the priors' width."""
    dependent: Indices
    """These coefficients differ from their parameters."""
    loadings: Floats
    """This (parameter, dependent) matrix takes deviations from the means to those coefficients'."""

    @classmethod
    def of(cls, defaults: DefaultPriors, given: Flags, apart: Flags) -> "Conditionals":
        """Write the default prior of the coefficients so, but for some that have other priors.

        The others' prior is conditional on those that are `given`, and has those that are `apart`
        integrated out. Both kinds are their own parameters, which can then take any prior.
        """
        means, root, order = defaults.means, defaults.root, defaults.order
        order = order[np.lexsort((given[order], ~apart[order]))]
        units = _marginal_sds(root)
        triangle = np.asarray(np.linalg.qr(root[:, order], mode="r"))
        own = (given | apart)[order]
        triangle[own] = np.diag(1 / units[order])[own]
        units[order] = 1 / np.abs(np.diag(triangle))
        inverse = np.empty_like(triangle)
        inverse[np.ix_(order, order)] = np.linalg.solve(triangle, np.diag(np.diag(triangle)))
        shifts = np.abs(inverse - np.eye(len(units))) * units / units[:, None]
        dependent = np.flatnonzero(shifts.max(axis=1) > _ROUNDING)
        return cls(means, units, dependent, inverse[dependent].T)

    @property
    def spreads(self) -> Floats:
        """Each coefficient's prior SD when all parameters have their `units`."""
        spreads = self.units.copy()
        spreads[self.dependent] = np.linalg.norm(self.loadings * self.units[:, None], axis=0)
        return spreads

    def to_coefficients(self, values: Floats) -> None:
        """Turn (n, p) parameters into coefficients, in place."""
        values[:, self.dependent] = (
            self.means[self.dependent] + (values - self.means) @ self.loadings
        )

    def to_parameters(self, values: Floats) -> None:
        """Invert `to_coefficients`, in place."""
        matrix = np.eye(len(self.means))
        matrix[:, self.dependent] = self.loadings
        # In units of the priors' SDs, the columns' own units cannot spoil the pivoting.
        spreads = self.spreads
        matrix *= self.units[:, None] / spreads
        standard = np.linalg.solve(matrix.T, ((values - self.means) / spreads).T).T
        values[:] = self.means + self.units * standard

    def pull_back(self, gradient: Floats) -> None:
        """Turn (n, p) derivatives in the coefficients into those in the parameters, in place."""
        through = gradient[:, self.dependent] @ self.loadings.T
        gradient[:, self.dependent] = 0
        gradient += through


def _marginal_sds(root: Floats) -> Floats:
    """Return the SDs of the normal distribution whose precision is root' root."""
    sizes = np.linalg.norm(root, axis=0)
    return np.linalg.norm(np.linalg.inv(root / sizes), axis=1) / sizes
