"""The normal law of all coefficients and effects under a quadratic likelihood, with fields.

It does for such a model what `multilevel.whitening` does for others. The precision is that of the
effects that the likelihood sees, so that only its prior's part changes with the SDs and decays.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy

from heldout.core.types import Flags, Floats, Indices
from heldout.regression.fields.arrow import Arrow, ArrowRoot
from heldout.regression.fields.correlation import summed
from heldout.regression.fields.serial import Serial
from heldout.regression.multilevel.covariance import Covariance, times
from heldout.regression.multilevel.whitening import Partition, inverse_roots
from heldout.regression.parameters import Values
from heldout.support.errors import InputError

# A factorisation of this much work takes a fifth of a second, and a fit needs over a thousand.
_MOST_WORK = 4e7


class SerialRows(NamedTuple):
    """The rows of a `Serial` likelihood, in the order of its series and over their usual SDs."""

    likelihood: Serial
    design: Any
    """This sparse matrix has the derivatives of eta in the latent coordinates."""
    at_zero: Floats
    """These are the residuals where those coordinates are 0."""


@dataclass(frozen=True, eq=False)
class FieldCurvature:
    """The likelihood's negative Hessian, and the order in which the precision is an arrow."""

    partition: Partition
    hessian: Any
    """This sparse lower triangle lacks the part of `residuals`, which changes with the decay."""
    residuals: SerialRows | None

    @cached_property
    def terms(self) -> list[tuple[Covariance, Indices]]:
        """Each effect term, with its (slot, level) latent coordinates."""
        terms = (*self.partition.blocked_terms, *self.partition.dense_terms)
        return [
            (one, np.arange(span.start, span.stop).reshape(one.term.shape))
            for one, (_, span) in zip(terms, self.partition.spans, strict=False)
        ]

    @cached_property
    def layout(self) -> tuple[Arrow, Indices]:
        """The cheapest shape of those tried, and each latent coordinate's position in it."""
        dim, (one, other) = self.hessian.shape[0], self._links
        graph = scipy.sparse.csr_array((np.ones(len(one), bool), (one, other)), shape=(dim, dim))
        # The largest terms are put in the band: one in the order of its levels, or several mixed.
        largest = sorted((own.T.ravel() for _, own in self.terms), key=len, reverse=True)
        orders = [np.arange(0), *largest[:1]]
        for count in range(1, len(largest) + 1):
            own = np.concatenate(largest[:count])
            orders.append(own[scipy.sparse.csgraph.reverse_cuthill_mckee(graph[own][:, own])])
        layouts = []
        for order in orders:
            positions = np.argsort(np.r_[order, np.setdiff1d(np.arange(dim), order)])
            inside = np.maximum(positions[one], positions[other]) < len(order)
            width = np.abs(positions[one] - positions[other])[inside].max(initial=0)
            layouts.append((Arrow(len(order), int(width), dim - len(order)), positions))
        best = min(layouts, key=lambda layout: self._work_of(layout[0]))
        if self._work_of(best[0]) > _MOST_WORK:
            raise InputError(
                f"The model's {dim - self.partition.n_coefficients:,} effects are tied together in "
                "too many ways to be fitted. Drop a term, or use fewer sites or groups."
            )
        return best

    @cached_property
    def work(self) -> float:
        return self._work_of(self.layout[0]) + len(self._cells)

    @property
    def prior_entries(self) -> tuple[Indices, Indices]:
        """The two latent coordinates of each entry of the effects' prior precision."""
        pairs: list[tuple[Indices, ...]] = [(np.arange(0), np.arange(0))]
        for covariance, own in self.terms:
            rows, columns = _level_pairs(covariance)
            pairs.append(np.broadcast_arrays(own[:, None, rows], own[None, :, columns]))
        one, other = (np.concatenate(side, axis=None) for side in zip(*pairs, strict=True))
        return one, other

    def precision(self, values: Values, weights: Floats, inverses: list[Floats]) -> Floats:
        """Return the cells of the precision, but for the part of `residuals` in the border.

        The likelihood counts `weights` times. `inverses` are those of each term's covariance.
        """
        parts = [weights * self.hessian.data]
        for (one, _), inverse in zip(self.terms, inverses, strict=True):
            among = np.ones((1, one.term.shape[1]))
            if (correlation := one.term.correlation) is not None:
                among = correlation.precision(values.decays[one.term.name])
            part = inverse[..., None] * among[:, None, None]
            if len(inverse[0]) > 1:
                part *= _shares(one)
            parts.append(part.reshape(len(weights), -1))
        if self._serial_cells is not None:
            assert self.residuals is not None
            serial = self.residuals.likelihood
            among = serial.series.precision(values.extras[serial.term.decay][:, 0])
            parts.append(weights * (self._serial_cells[1] @ among.T).T)
        return summed(self._cells, np.hstack(parts), self.layout[0].size)

    def serial_part(self, values: Values) -> Floats:
        """Return what `residuals` add to the border's rows, and last to the slopes at 0."""
        assert self.residuals is not None
        serial, (band, full) = self.residuals.likelihood, self._serial_design
        factor = serial.series.factor(values.extras[serial.term.decay][:, 0])
        white = factor.times(full[None])
        products = white @ white[:, :-1].mT
        if band.shape[0] == 0:
            return products
        pulls = factor.transposed_times(white).reshape(-1, full.shape[1])
        return np.concatenate([(band @ pulls.T).T.reshape(*white.shape[:2], -1), products], axis=2)

    def _work_of(self, arrow: Arrow) -> float:
        if self.residuals is None:
            return arrow.work
        return arrow.work + len(self.residuals.at_zero) * arrow.n_border * (1 + arrow.n_border / 75)

    @cached_property
    def _entries(self) -> tuple[Indices, Indices]:
        """The two latent coordinates of each entry of the Hessian, and then `prior_entries`."""
        one, other = self.prior_entries
        return np.r_[self.hessian.row, one], np.r_[self.hessian.col, other]

    @cached_property
    def _links(self) -> tuple[Indices, Indices]:
        """Those, and the pairs of coordinates that `residuals` join."""
        one, other = self._entries
        if self.residuals is None:
            return one, other
        rows, columns = self.residuals.likelihood.series.pairs
        design = abs(self.residuals.design[:, : -self.partition.n_coefficients])
        joined = (design[rows].T @ design[columns]).tocoo()
        return np.r_[one, joined.row], np.r_[other, joined.col]

    @cached_property
    def _cells(self) -> Indices:
        (arrow, positions), (one, other) = self.layout, self._entries
        cells = arrow.cells(positions[one], positions[other])
        return cells if self._serial_cells is None else np.r_[cells, self._serial_cells[0]]

    @cached_property
    def _serial_design(self) -> tuple[Any, Floats]:
        """The design's (band, row) sparse part, and its full (border, row) part over `at_zero`."""
        assert self.residuals is not None
        arrow, positions = self.layout
        design = self.residuals.design.T.tocsr()[np.argsort(positions)]
        full = np.vstack([design[arrow.n_band :].toarray(), self.residuals.at_zero])
        return design[: arrow.n_band], full

    @cached_property
    def _serial_cells(self) -> tuple[Indices, Any] | None:
        """The band's cells that `residuals` add to, and the matrix that gives those sums.

        That matrix takes the precision of the series, at its pairs.
        """
        if self.residuals is None or self.layout[0].n_band == 0:
            return None
        design = self._serial_design[0].T.tocsr()
        rows, columns = self.residuals.likelihood.series.pairs
        one, other = design[rows].tocoo(), design[columns]
        # Each entry in the first row of a pair meets each in the second.
        met = other[one.row].tocoo()
        pairs, first, second = one.row[met.row], one.col[met.row], met.col
        # Only a lower triangle is kept, of the series' precision as of the result.
        shares = (1 + (first == second)) / (1 + (rows == columns)[pairs])
        cells, owners = np.unique(self.layout[0].cells(first, second), return_inverse=True)
        entries = one.data[met.row] * met.data * shares, (owners, pairs)
        return cells, scipy.sparse.csr_array(entries, shape=(len(cells), len(rows)))


class FieldWhitening:
    """For each of several values of the hyperparameters, this maps z to m + L^-T z.

    Its arguments and methods are those of `Whitening`.
    """

    def __init__(
        self,
        hyper: Floats,
        values: Values,
        curvature: FieldCurvature,
        weights: Floats,
        slopes: Floats,
        prior: tuple[Floats, Floats],
    ) -> None:
        self.partition, self.terms, self.hyper = curvature.partition, curvature.terms, hyper.copy()
        arrow, self.positions = curvature.layout
        self.order, weights = np.argsort(self.positions), weights[:, None]
        self.roots = [values.effects[one.term.name].root.copy() for one, _ in self.terms]
        self.log_scale, inverses = np.zeros(len(hyper)), []
        for (one, _), root in zip(self.terms, self.roots, strict=True):
            inverse = inverse_roots(root @ root.mT)
            inverses.append(inverse.mT @ inverse)
            self.log_scale += one.term.shape[1] * np.log(np.einsum("nii->ni", inverse)).sum(axis=1)
        self.inverses = [root.mT @ one for root, one in zip(self.roots, inverses, strict=True)]

        band, border = arrow.split(curvature.precision(values, weights, inverses))
        slopes = (slopes * weights).take(self.order, axis=1)
        if curvature.residuals is not None:
            serial = weights[..., None] * curvature.serial_part(values)
            border += serial[:, :-1]
            slopes += serial[:, -1]
        own = slice(-self.partition.n_coefficients, None)
        np.einsum("nii->ni", border[:, own, own])[:] += prior[0]
        slopes[:, own] += prior[1]
        self.root = ArrowRoot.of(band, border)
        self.mean = self.root.solve(slopes)
        """This is L' m."""

    @property
    def log_volume(self) -> Floats:
        return self.log_volume_without(0)

    def log_volume_without(self, n_last: int) -> Floats:
        logs = self.root.log_diagonal
        return self.log_scale - logs[:, : logs.shape[1] - n_last].sum(axis=1)

    def place(self, z: Floats) -> Floats:
        return self.points_at(self.root.solve_transposed(z + self.mean))

    def points_at(self, solved: Floats) -> Floats:
        """Return the whole points, from true effects and coefficients in the arrow's order."""
        latent = self._times(self.inverses, solved.take(self.positions, axis=1))
        return self.partition.points(self.hyper, latent)

    def pull_back(self, gradient: Floats) -> Floats:
        latent = self._times([one.mT for one in self.inverses], self.partition.latent(gradient))
        return self.root.solve(latent.take(self.order, axis=1))

    def standardise(self, points: Floats) -> Floats:
        latent = self._times(self.roots, self.partition.latent(points))
        return self.root.transposed_times(latent.take(self.order, axis=1)) - self.mean

    def adopt(self, other: "FieldWhitening", which: Flags) -> None:
        for ours, theirs in zip(self._arrays(), other._arrays(), strict=True):
            for place in np.flatnonzero(which) if ours[0].size > 1000 else [which]:
                ours[place] = theirs[place]

    def _arrays(self) -> list[Floats]:
        factors = vars(self.root).values()
        return [self.hyper, self.mean, self.log_scale, *factors, *self.roots, *self.inverses]

    def _times(self, matrices: list[Floats], latent: Floats) -> Floats:
        """Multiply each term's latent coordinates by its (slot, slot) matrix, in place."""
        for (_, own), matrix in zip(self.terms, matrices, strict=True):
            effects = latent[:, own[0, 0] : own[-1, -1] + 1]
            effects[:] = times(matrix, effects.reshape(-1, *own.shape)).reshape(effects.shape)
        return latent


def _level_pairs(covariance: Covariance) -> tuple[Indices, Indices]:
    """Return the pairs of a term's levels at which their prior precision is not 0."""
    term = covariance.term
    return (np.arange(term.shape[1]),) * 2 if term.correlation is None else term.correlation.pairs


def _shares(covariance: Covariance) -> Floats:
    """Return a half for two slots of one level, since both of their orders add to one cell."""
    rows, columns = _level_pairs(covariance)
    return 1 - (1 - np.eye(covariance.term.shape[0]))[..., None] * (rows == columns) / 2
