"""The marginal likelihood of one grouping's intercepts and slopes, for AIC and BIC.

It is adaptive Gauss-Hermite quadrature (Liu and Pierce 1994) with a product rule of a set order.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy import linalg, sparse

from heldout.core.logspace import log_sum_exp
from heldout.core.types import Floats
from heldout.families.family import Terms, weighted
from heldout.regression.likelihood import EVERY, Independent
from heldout.regression.multilevel.covariance import EffectValues
from heldout.regression.parameters import Values
from heldout.regression.terms import ETA

_MOST_NEWTON_STEPS, _SETTLED_STEP = 60, 1e-6


@dataclass(frozen=True, eq=False)
class ProductRule(Independent):
    """All effect terms must be on eta, and share their groups. Only the total is marginal."""

    order: int

    def total(self, values: Values) -> Floats:
        totals = [self._posterior(values, point)[0] for point in range(values.n_points)]
        return np.array(totals)

    def with_derivatives(self, values: Values, *, latent: bool = False) -> tuple[Floats, Values]:
        """By Fisher's identity, the derivative is the mean of the conditional one."""
        n, n_slots = values.n_points, self._loadings.shape[1]
        total, of_root = np.empty(n), np.empty((n, n_slots, n_slots))
        slopes = {name: np.empty_like(own) for name, own in values.coefficients.items()}
        scores = {name: np.empty((n, 1)) for name in values.extras}
        for point in range(n):
            total[point], terms, z, shares = self._posterior(values, point)
            linear = self.data.linear(values, EVERY, slice(point, point + 1))
            of_nodes = self.row_slopes(terms, linear, values, extras=bool(scores))
            of_rows = {name: weighted(shares, own) for name, own in of_nodes.items()}
            of_root[point] = self._loadings.T @ np.einsum("ki,kib->ib", of_rows[ETA], z)
            for name, slope in slopes.items():
                slope[point] = of_rows[name].sum(axis=0) @ self.data.matrices[name]
            for name, score in scores.items():
                score[point] = of_rows[name].sum()
        effects, start = {}, 0
        for name, (_, root, _) in values.effects.items():
            own = slice(start, start := start + root.shape[-1])
            effects[name] = EffectValues(ETA, of_root[:, own, own], None)
        return total, Values(slopes, scores, effects, values.links)

    def _posterior(self, values: Values, point: int) -> tuple[float, Terms, Floats, Floats]:
        """Return the total, and each (node, row)'s terms, standard effects and posterior share."""
        terms = self.data.terms(values, EVERY, slice(point, point + 1))
        root = linalg.block_diag(*(term.root[point] for term in values.effects.values()))
        design = self._loadings @ root
        centres, roots = self._peaks(terms, design)
        nodes, log_weights = self._rule
        z = centres + np.einsum("jab,kb->kja", roots, nodes)
        terms = terms.shifted(np.einsum("kia,ia->ki", of_rows := z[:, self._codes], design))
        log_masses = self._log_integrands(terms, z) + log_weights[:, None]
        log_integrals = log_sum_exp(log_masses)
        total = log_integrals.sum() + np.log(np.einsum("jaa->ja", roots)).sum() + self._log_jacobian
        return total, terms, of_rows, np.exp(log_masses - log_integrals)[:, self._codes]

    def _peaks(self, terms: Terms, design: Floats) -> tuple[Floats, Floats]:
        """Return each group's mode, and the root of the inverse curvature there."""
        n_groups, n_slots = self._summing.shape[0], design.shape[1]
        squares = (design[..., None] * design[:, None]).reshape(len(design), -1)
        z, step = np.zeros((2, n_groups, n_slots))
        heights, precisions = np.full(n_groups, -np.inf), np.tile(np.eye(n_slots), (n_groups, 1, 1))
        for _ in range(_MOST_NEWTON_STEPS):
            trial = z + step
            at = terms.shifted(np.vecdot(trial[self._codes], design))
            rose = (found := self._log_integrands(at, trial[None])[0]) >= heights - 1e-9
            slopes = self._summing @ (self.family.slope(*at).T * design) - trial
            curvatures = self._summing @ (np.maximum(self.family.curvature(*at), 0).T * squares)
            rose &= np.isfinite(curvatures).all(axis=1) & (np.abs(curvatures).max(axis=1) < 1e14)
            z[rose], heights[rose] = trial[rose], found[rose]
            precisions[rose] = curvatures[rose].reshape(-1, n_slots, n_slots) + np.eye(n_slots)
            step /= 4
            step[rose] = np.linalg.solve(precisions[rose], slopes[rose, :, None])[..., 0]
            if not np.abs(step).max() > _SETTLED_STEP:
                break
        return z, np.linalg.inv(np.linalg.cholesky(precisions)).mT.astype(np.float64)

    def _log_integrands(self, terms: Terms, z: Floats) -> Floats:
        return (self._summing @ self.family.log_prob(*terms).T).T - np.vecdot(z, z) / 2

    @cached_property
    def _rule(self) -> tuple[Floats, Floats]:
        nodes, weights = np.polynomial.hermite_e.hermegauss(self.order)
        which = np.array(list(product(range(self.order), repeat=self._loadings.shape[1])))
        return nodes[which], (np.log(weights / weights.sum()) + nodes**2 / 2)[which].sum(axis=1)

    @cached_property
    def _loadings(self) -> Floats:
        return np.hstack(list(self.data.loadings.values()))

    @cached_property
    def _codes(self) -> Any:
        return next(iter(self.data.groups.values()))

    @cached_property
    def _summing(self) -> Any:
        return sparse.csr_array((np.ones(len(self.data)), (self._codes, np.arange(len(self.data)))))
