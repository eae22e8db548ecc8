"""The normal law of all coefficients and effects under a quadratic likelihood.

Its precision is Q = L L', and its mean m. The largest grouping's part of Q is block-diagonal, so
only its Schur complement is dense. Below, those are the `blocked` and the `dense` coordinates.
Effects are standard: a term's root takes them to the effects that the likelihood sees.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from heldout.core.types import Flags, Floats, Indices
from heldout.regression.multilevel.covariance import Covariance
from heldout.regression.multilevel.terms import largest_factor
from heldout.regression.parameters import Parameters, Values

# Up to this size, many matrices are factorised sooner side by side than one after another.
_SMALL = 4
# Beyond this size, inverting a root takes longer than all the solves that the inverse would speed.
_LARGE = 64
MOST_PAIRS = 1e7
"""This many products of two entries of a sparse coupling are stored, in 120 MB."""


@dataclass(frozen=True, eq=False)
class Partition:
    """The division of a point's coordinates into hyperparameters and latent ones.

    The latent ones are put in the order of the factorisation: the largest grouping's effects (the
    blocked terms), the other effects (the dense terms), and the coefficients.
    """

    dim: int
    n_coefficients: int
    hyper: Indices
    """These are the SDs, the correlations and the family's own parameters."""
    blocked_terms: list[Covariance]
    dense_terms: list[Covariance]

    @classmethod
    def of(cls, parameters: Parameters) -> "Partition":
        every, n_coefficients = parameters.effects.values(), parameters.n_coefficients
        largest = largest_factor([one.term for one in every])
        return cls(
            parameters.dim,
            n_coefficients,
            np.arange(n_coefficients, len(parameters.all)),
            [one for one in every if one.term in largest],
            [one for one in every if one.term not in largest],
        )

    @cached_property
    def block_shape(self) -> tuple[int, int]:
        """The largest grouping has this many slots and levels."""
        shapes = [one.term.shape for one in self.blocked_terms] or [(0, 0)]
        return sum(n_slots for n_slots, _ in shapes), shapes[0][1]

    @cached_property
    def n_blocked(self) -> int:
        return self.block_shape[0] * self.block_shape[1]

    @cached_property
    def spans(self) -> list[tuple[slice, slice]]:
        """Each pairs some coordinates of a point with their places among the latent ones."""
        owns = [one.effects for one in (*self.blocked_terms, *self.dense_terms)]
        spans, start = [], 0
        for own in (*owns, slice(0, self.n_coefficients)):
            spans.append((own, slice(start, start := start + own.stop - own.start)))
        return spans

    def latent(self, points: Floats) -> Floats:
        """Return the latent coordinates of (n, dim) points, in the order of the factorisation."""
        return np.hstack([points[:, own] for own, _ in self.spans])

    def points(self, hyper: Floats, latent: Floats) -> Floats:
        """Put hyperparameters and latent coordinates back together as (n, dim) points."""
        points = np.empty((len(hyper), self.dim))
        points[:, self.hyper] = hyper
        for own, places in self.spans:
            points[:, own] = latent[:, places]
        return points


@dataclass(frozen=True, eq=False)
class Curvature:
    """This is the likelihood's negative Hessian in the coefficients and the true effects."""

    blocks: Floats
    """They are shaped (slot, slot, level)."""
    coupling: Any
    """This (blocked, dense) matrix may be sparse."""
    dense: Floats

    def explained(self, spread: Floats) -> Floats:
        """Return C' F' F C, for the coupling C and each of (n, slot, slot, level) blocks F."""
        (n_slots, _, n_levels), size = self.blocks.shape, len(self.dense)
        if not scipy.sparse.issparse(self.coupling):
            by_slot = self.coupling.reshape(n_slots, n_levels, size)
            white = np.einsum("nabj,bjm->najm", spread, by_slot)
            white = white.reshape(len(white), n_slots * n_levels, size)
            return white.mT @ white
        weights = np.einsum("ncaj,ncbj->nabj", spread, spread).reshape(len(spread), -1)
        explained, (one, other) = np.empty((len(spread), size, size)), self._sides
        for matrix, own in zip(explained, weights, strict=True):
            if self._outer_products is None:
                (one.T.tocsr() @ (scipy.sparse.diags_array(own) @ other)).toarray(out=matrix)
            else:
                matrix.ravel()[:] = self._outer_products @ own
        return explained

    @cached_property
    def _sides(self) -> tuple[Any, Any]:
        """The coupling's rows for the first slot, and for the second, of each entry of `blocks`."""
        one, other, level = np.indices(self.blocks.shape).reshape(3, -1)
        n_levels = self.blocks.shape[2]
        return self.coupling[one * n_levels + level], self.coupling[other * n_levels + level]

    @cached_property
    def _outer_products(self) -> Any:
        """A sparse column for each pair of `_sides`, with their outer product; None if too many.

        They are the same for all hyperparameters, which only weight them.
        """
        (one, other), size = self._sides, len(self.dense)
        sizes = np.diff(one.indptr)
        if sizes @ np.diff(other.indptr).astype(np.float64) > MOST_PAIRS:
            return None
        # Each entry of a row meets all those of the other row.
        met = other[np.arange(len(sizes)).repeat(sizes)]
        repeats = np.diff(met.indptr)
        met.data *= one.data.repeat(repeats)
        met.indices += (size * one.indices).repeat(repeats)
        entries = met.data, met.indices, met.indptr[one.indptr]
        return scipy.sparse.csc_array(entries, shape=(size**2, len(sizes)))


class _Roots:
    """The Cholesky roots L of (n, row, column) matrices. They are NaN where that fails.

    `values` holds their inverses if they are small, so that one product serves all n.
    """

    def __init__(self, matrices: Floats) -> None:
        self.inverted = matrices.shape[1] <= _LARGE
        self.values = inverse_roots(matrices) if self.inverted else _roots(matrices)

    @property
    def log_diagonal(self) -> Floats:
        return np.log(np.einsum("nii->ni", self.values)) * (-1 if self.inverted else 1)

    def solve(self, x: Floats, *, transposed: bool = False) -> Floats:
        """Return L⁻¹ x, or L⁻ᵀ x, for (n, row) vectors."""
        if self.inverted:
            return ((self.values.mT if transposed else self.values) @ x[..., None])[..., 0]
        pairs = zip(self.values, x, strict=True)
        return np.array(
            [scipy.linalg.blas.dtrsv(root.T, own, trans=not transposed) for root, own in pairs]
        )

    def transposed_times(self, x: Floats) -> Floats:
        """Return L' x."""
        product = np.linalg.solve if self.inverted else np.matmul
        return np.asarray(product(self.values.mT, x[..., None]))[..., 0]


class Whitening:
    """For each of several values of the hyperparameters, this maps z to m + L^-T z."""

    def __init__(
        self,
        partition: Partition,
        hyper: Floats,
        values: Values,
        curvature: Curvature,
        *,
        weights: Floats,
        slopes: Floats,
        prior: tuple[Floats, Floats],
    ) -> None:
        """Factorise, for a log-likelihood of `weights` times a quadratic with these `slopes` at 0.

        `prior` holds the coefficients' precisions, and the slopes of their log prior at 0.
        """
        self.partition, self.coupling = partition, curvature.coupling
        self.hyper, self.weights = hyper.copy(), weights[:, None].copy()
        self.roots = [values.effects[one.term.name].root for one in partition.dense_terms]
        n_slots, n_coefficients = partition.block_shape[0], partition.n_coefficients
        root, start = np.zeros((len(hyper), n_slots, n_slots)), 0
        for one in partition.blocked_terms:
            own = slice(start, start := start + one.term.shape[0])
            root[:, own, own] = values.effects[one.term.name].root

        scaled = np.einsum("nab,acj->nbcj", root * self.weights[..., None], curvature.blocks)
        precision = np.einsum("nbcj,ncd->nbdj", scaled, root) + np.eye(n_slots)[..., None]
        self.block_inverse = _inverse_roots_side_by_side(precision)
        self.spread = np.einsum("nba,ncaj->ncbj", root, self.block_inverse)
        """Its transpose takes a block's z to the effects that the likelihood sees."""

        # These matrices may be large, so they are changed in place.
        schur = curvature.explained(self.spread)
        schur *= -self.weights[..., None]
        schur += curvature.dense
        schur *= self.weights[..., None]
        self._scale(self._scale(schur).mT)
        diagonal = np.einsum("nii->ni", schur)
        diagonal[:, :-n_coefficients] += 1
        diagonal[:, -n_coefficients:] += prior[0]
        self.dense_root = _Roots(schur)

        blocked, dense = self._split(slopes * self.weights)
        blocked = _apply(self.spread, blocked)
        dense = self._scale(dense - self._to_dense(blocked))
        dense[:, -n_coefficients:] += prior[1]
        self.mean = _joined(blocked, self.dense_root.solve(dense))
        """This is L' m."""

    @property
    def log_volume(self) -> Floats:
        """This is the log determinant of L^-T, or NaN where the factorisation failed."""
        return self.log_volume_without(0)

    def log_volume_without(self, n_last: int) -> Floats:
        """Return the log volume of the other latent coordinates, given the last ones."""
        dense = self.dense_root.log_diagonal
        blocked = np.log(np.einsum("naaj->naj", self.block_inverse)).sum(axis=(1, 2))
        return blocked - dense[:, : dense.shape[1] - n_last].sum(axis=1)

    def place(self, z: Floats) -> Floats:
        """Return the whole points whose latent coordinates are m + L^-T z."""
        blocked, dense = self._split(z + self.mean)
        dense = self.dense_root.solve(dense, transposed=True)
        blocked = _apply_transposed(self.block_inverse, blocked - self._to_blocks(dense))
        return self.partition.points(self.hyper, _joined(blocked, dense))

    def pull_back(self, gradient: Floats) -> Floats:
        """Turn a gradient at the points into one in z."""
        blocked, dense = self._split(self.partition.latent(gradient))
        blocked = _apply(self.block_inverse, blocked)
        dense = dense - self._scale(self._to_dense(blocked))
        return _joined(blocked, self.dense_root.solve(dense))

    def standardise(self, points: Floats) -> Floats:
        """Invert `place`."""
        blocked, dense = self._split(self.partition.latent(points))
        own = np.linalg.solve(self.block_inverse.transpose(0, 3, 2, 1), blocked.mT[..., None])
        blocked = own[..., 0].mT + self._to_blocks(dense)
        return _joined(blocked, self.dense_root.transposed_times(dense)) - self.mean

    def adopt(self, other: "Whitening", which: Flags) -> None:
        """Take these values of the hyperparameters from another, with their factors."""
        for ours, theirs in zip(self._arrays(), other._arrays(), strict=True):
            for place in np.flatnonzero(which) if ours[0].size > 1000 else [which]:
                ours[place] = theirs[place]

    def _arrays(self) -> list[Floats]:
        factors = [self.block_inverse, self.spread, self.dense_root.values]
        return [self.hyper, self.weights, self.mean, *factors, *self.roots]

    def _split(self, latent: Floats) -> tuple[Floats, Floats]:
        n_blocked, shape = self.partition.n_blocked, self.partition.block_shape
        return latent[:, :n_blocked].reshape(len(latent), *shape), latent[:, n_blocked:]

    def _scale(self, dense: Floats, *, transposed: bool = True) -> Floats:
        """Multiply the last axis in place by each dense term's root, or by its transpose."""
        start = 0
        for one, root in zip(self.partition.dense_terms, self.roots, strict=True):
            own = dense[..., start : (start := start + one.term.size)]
            if root.shape[-1] == 1:
                own *= root if own.ndim == 3 else root[:, 0]
            else:
                slots = own.reshape(len(own), -1, *one.term.shape)
                own[:] = ((root.mT if transposed else root)[:, None] @ slots).reshape(own.shape)
        return dense

    def _to_dense(self, blocked: Floats) -> Floats:
        effects = _apply_transposed(self.spread, blocked).reshape(len(blocked), -1)
        return self.weights * (self.coupling.T @ effects.T).T

    def _to_blocks(self, dense: Floats) -> Floats:
        pulls = self.weights * (self.coupling @ self._scale(dense.copy(), transposed=False).T).T
        return _apply(self.spread, pulls.reshape(len(dense), *self.partition.block_shape))


def _joined(blocked: Floats, dense: Floats) -> Floats:
    return np.hstack([blocked.reshape(len(dense), -1), dense])


def _apply(matrices: Floats, vectors: Floats) -> Floats:
    """Multiply each level's matrix and vector. For a single slot, einsum is a third as quick."""
    if vectors.shape[1] == 1:
        return matrices[:, 0] * vectors
    return np.einsum("nabj,nbj->naj", matrices, vectors)


def _apply_transposed(matrices: Floats, vectors: Floats) -> Floats:
    return _apply(matrices.swapaxes(1, 2), vectors)


def _inverse_roots_side_by_side(matrices: Floats) -> Floats:
    """Invert the Cholesky roots of (n, row, column, level) matrices, which are overwritten."""
    inverses = np.zeros_like(matrices)
    for k in range(matrices.shape[1]):
        inverses[:, k, k] = 1
        scale = 1 / np.sqrt(matrices[:, k, k, None])
        inverses[:, k, : k + 1] *= scale
        column = matrices[:, k + 1 :, k] * scale
        inverses[:, k + 1 :, : k + 1] -= column[:, :, None] * inverses[:, None, k, : k + 1]
        matrices[:, k + 1 :, k + 1 :] -= column[:, :, None] * column[:, None]
    return inverses


def inverse_roots(matrices: Floats) -> Floats:
    """Invert the Cholesky roots of (n, row, column) matrices, which are overwritten."""
    if matrices.shape[1] <= _SMALL:
        inverses = _inverse_roots_side_by_side(np.ascontiguousarray(matrices.T)[None])[0]
        return np.ascontiguousarray(np.moveaxis(inverses, -1, 0))
    for root in (roots := _roots(matrices)):
        scipy.linalg.lapack.dtrtri(root.T, overwrite_c=True)
    return roots


def _roots(matrices: Floats) -> Floats:
    """Return the Cholesky roots of (n, row, column) matrices, which are overwritten."""
    matrices = np.ascontiguousarray(matrices)
    # LAPACK works in place on each transpose, whose upper triangle is our lower one.
    for matrix in matrices:
        if scipy.linalg.lapack.dpotrf(matrix.T, overwrite_a=True)[1]:
            matrix[:] = np.nan
    return matrices
