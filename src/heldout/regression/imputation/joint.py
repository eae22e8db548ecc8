"""The joint distribution of the predictors, and quadrature over those that a row lacks.

It is a sequence of regressions, each on all that come before it: a multinomial logit for each
factor, and then a normal one for each number's score.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy

from heldout.core.logspace import log_sum_exp, softmax
from heldout.core.types import Flags, Floats, Indices

# This ridge on the slopes, worth a fifth of a row, only keeps separation and collinearity finite.
_RIDGE = 0.2
# With 90% of a column missing, EM gains a digit in 22 rounds.
_MOST_ROUNDS, _SETTLED = 300, 1e-5
# One missing number starts with 16 nodes, 0.3 SDs apart. Two have 32, and up to eight have 64.
_NODES = (1, 16, 32, *[64] * 6, 256)
# A row with more combinations of levels and nodes than this gets a regular sample of them.
_MOST_NODES = 256
REFINEMENT = 4
"""Each step of fineness multiplies the number of nodes by this."""


class Encoded(NamedTuple):
    """Some rows of predictors, with NaN in their gaps."""

    given: Floats
    """(row, k): a constant, and anything else that is conditioned on and has no gaps."""
    codes: Floats
    """(row, factor): the position of each factor's level."""
    scores: Floats
    """(row, number): each number's normal score."""

    def take(self, rows: Indices) -> "Encoded":
        return Encoded(*(part[rows] for part in self))

    @property
    def gaps(self) -> Flags:
        """This marks the missing values, as (row, column) with the factors first."""
        return np.isnan(np.hstack([self.codes, self.scores]))


class Nodes(NamedTuple):
    """Copies of rows with their gaps filled, in the order of the rows that are their `owners`."""

    owners: Indices
    values: Encoded
    log_weights: Floats


class _Normals(NamedTuple):
    """The distribution of the missing numbers in some rows that lack equally many."""

    rows: Indices
    columns: Indices
    covariances: Floats


@dataclass(frozen=True, eq=False)
class JointModel:
    """A row's *features* are what is given, each factor's contrasts, and the numbers' scores."""

    sizes: tuple[int, ...]
    """The number of levels of each factor."""
    logits: tuple[Floats, ...]
    """Each takes the features before a factor to the contrasts of its log probabilities."""
    whitener: Floats
    """It takes all the features to each number's standardised residual, as (feature, number)."""

    @classmethod
    def learn(cls, rows: Encoded, sizes: tuple[int, ...], weights: Floats) -> "JointModel":
        """Fit the model to weighted rows by EM, starting with independent columns."""
        n_given, n_numbers = rows.given.shape[1], rows.scores.shape[1]
        starts, logits = np.cumsum([n_given, *(size - 1 for size in sizes)]), []
        for codes, size, start in zip(rows.codes.T, sizes, starts, strict=False):
            logits.append(np.zeros((start, size - 1)))
            counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=size)
            logits[-1][0] = np.log(counts) @ contrasts(size)
        model = cls(sizes, tuple(logits), np.eye(starts[-1] + n_numbers, n_numbers, -starts[-1]))
        owners, cells = _every_level(rows, sizes)
        for _ in range(_MOST_ROUNDS):
            before, model = model, model._improved(owners, cells, weights[owners])
            pairs = zip(
                (*before.logits, before.whitener), (*model.logits, model.whitener), strict=True
            )
            if all(np.allclose(old, new, rtol=_SETTLED, atol=_SETTLED) for old, new in pairs):
                break
        return model

    def nodes(self, rows: Encoded, fineness: Indices) -> Nodes:
        """Return a quadrature of each row's missing predictors given its observed ones.

        A row without gaps is its own single node. Each row's weights add up to about 1.
        """
        owners, cells = _every_level(rows, self.sizes)
        means, log_p, normals = self._given_observed(owners, cells)
        n_cells, parts = np.bincount(owners), []
        for own, columns, covariances in normals:
            roots = np.linalg.cholesky(covariances)
            kinds = np.column_stack([n_cells, fineness])[owners[own]]
            for size, steps in np.unique(kinds, axis=0).tolist():
                alike = np.flatnonzero((kinds == (size, steps)).all(axis=1)).reshape(-1, size)
                picks, standard, log_weights = _rule(log_p[own[alike]], columns.shape[1], steps)
                picked = np.take_along_axis(alike, picks, axis=1)
                shifts = (roots[picked] @ standard[..., None]).reshape(picked.size, -1)
                picked = picked.ravel()
                scores = means.scores[own[picked]]
                scores[np.arange(len(picked))[:, None], columns[picked]] += shifts
                parts.append((own[picked], scores, log_weights.ravel()))
        cell, scores, log_weights = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(owners[cell], kind="stable")
        values = cells.take(cell[order])._replace(scores=scores[order])
        return Nodes(owners[cell[order]], values, log_weights[order])

    def features(self, rows: Encoded) -> Floats:
        """Return the features of rows, which must have every factor."""
        levels = zip(self.sizes, rows.codes.T.astype(np.intp), strict=True)
        return np.hstack([rows.given, *(contrasts(n)[codes] for n, codes in levels), rows.scores])

    def residuals(self, features: Floats) -> Floats:
        """Return each feature's residual on the columns before it, or 0 for those that are given.

        A complete row's log density has the derivative residual * feature in each coefficient.
        """
        residuals = np.zeros(features.shape)
        for own, _, fitted in self._factors(features):
            residuals[:, own] = features[:, own] - softmax(fitted, axis=1) @ contrasts(
                fitted.shape[1]
            )
        residuals[:, self._numbers] = features @ self.whitener
        return residuals

    @property
    def _numbers(self) -> slice:
        return slice(len(self.whitener) - self.whitener.shape[1], None)

    def _factors(self, features: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield where each factor's features are, its coefficients, and each level's logit."""
        for size, logit in zip(self.sizes, self.logits, strict=True):
            own = slice(len(logit), len(logit) + size - 1)
            yield own, logit, features[:, : own.start] @ logit @ contrasts(size).T

    def _given_observed(
        self, owners: Indices, cells: Encoded
    ) -> tuple[Encoded, Floats, list[_Normals]]:
        """Return the cells with the means of their missing numbers, and their log probabilities.

        A *cell* is a row with one combination of the levels that it lacks. The covariances of its
        missing numbers come third.
        """
        missing, scores = np.isnan(cells.scores), np.nan_to_num(cells.scores)
        features, root = self.features(cells._replace(scores=scores)), self.whitener[self._numbers]
        precision, slopes = root @ root.T, features @ self.whitener @ root.T
        n_missing, normals = missing.sum(axis=1), []
        for count in np.unique(n_missing):
            own = np.flatnonzero(n_missing == count)
            columns = np.nonzero(missing[own])[1].reshape(len(own), count)
            covariances = np.linalg.inv(precision[columns[:, :, None], columns[:, None]])
            places = own[:, None], columns
            scores[places] = -(covariances @ slopes[places][..., None])[..., 0]
            normals.append(_Normals(own, columns, covariances.astype(np.float64)))
        features[:, self._numbers] = scores
        log_p = -np.square(features @ self.whitener).sum(axis=1) / 2
        for (_, _, fitted), codes in zip(self._factors(features), cells.codes.T, strict=True):
            log_p += fitted[np.arange(len(codes)), codes.astype(np.intp)] - log_sum_exp(fitted, 1)
        log_p -= np.logaddexp.reduceat(log_p, np.unique(owners, return_index=True)[1])[owners]
        return cells._replace(scores=scores), log_p, normals

    def _improved(self, owners: Indices, cells: Encoded, weights: Floats) -> "JointModel":
        """Take one step of EM."""
        means, log_p, normals = self._given_observed(owners, cells)
        features, weights = self.features(means), weights * np.exp(log_p)
        products = (weighted := features.T * weights) @ features
        of_numbers = products[self._numbers, self._numbers]
        for rows, columns, covariances in normals:
            places = columns[:, :, None], columns[:, None]
            np.add.at(of_numbers, places, weights[rows, None, None] * covariances)
        ridge = np.diag(np.r_[0, np.full(len(products) - 1, _RIDGE)])

        logits, residuals = [], self.residuals(features)
        for own, logit, _ in self._factors(features):
            # Half the cross products bound a logit's curvature, so this step gains (Böhning 1992).
            before = slice(own.start)
            slope = weighted[before] @ residuals[:, own] - ridge[before, before] @ logit
            logits.append(logit + np.linalg.solve((products / 2 + ridge)[before, before], slope))
        # The inverse Cholesky factor regresses each feature on all those before it.
        inverse = scipy.linalg.solve_triangular(
            scipy.linalg.cholesky(products + ridge), np.eye(len(products))
        )
        degrees = np.maximum(weights.sum() - np.arange(len(products)), 1)
        whitener = (inverse * np.sqrt(degrees))[:, self._numbers]
        return replace(self, logits=tuple(logits), whitener=whitener)


@cache
def contrasts(n_levels: int) -> Floats:
    """Return orthonormal contrasts as (level, contrast). Under them a ridge favours no level."""
    return scipy.linalg.helmert(n_levels).T


def count_nodes(n_cells: Floats, n_numbers: Indices) -> Floats:
    """Return how many nodes rows start with, given their combinations of levels and numbers."""
    return np.minimum(n_cells * _nodes_per_cell(n_numbers), _MOST_NODES)


def _nodes_per_cell(n_numbers: Indices | int) -> Indices:
    return np.take(_NODES, n_numbers, mode="clip")


def _every_level(rows: Encoded, sizes: tuple[int, ...]) -> tuple[Indices, Encoded]:
    """Repeat each row for every combination of the levels that it lacks. Owners come first."""
    owners, codes = np.arange(len(rows.codes)), rows.codes
    for j, size in enumerate(sizes):
        copies = np.repeat(np.arange(len(owners)), np.where(np.isnan(codes[:, j]), size, 1))
        owners, codes = owners[copies], codes[copies]
        missing = np.isnan(codes[:, j])
        codes[missing, j] = np.arange(missing.sum()) % size
    return owners, rows.take(owners)._replace(codes=codes)


def _rule(log_p: Floats, n_numbers: int, fineness: int) -> tuple[Indices, Floats, Floats]:
    """Return nodes for rows that lack this many numbers, and have (row, cell) log probabilities.

    They are each node's cell as (row, node), its standard normal numbers as (node, number), and
    its log weight as (row, node).
    """
    n_cells, scale = log_p.shape[1], REFINEMENT**fineness
    n_nodes = int(_nodes_per_cell(n_numbers))
    if n_cells * n_nodes <= _MOST_NODES * (1 if n_numbers else scale):
        standard, log_weights, _ = _normal_rule(n_numbers, n_nodes * (scale if n_numbers else 1))
        picks = np.repeat(np.arange(n_cells), len(standard))
        log_weights = log_p[:, picks] + np.tile(log_weights, n_cells)
        return (
            np.broadcast_to(picks, log_weights.shape),
            np.tile(standard, (n_cells, 1)),
            log_weights,
        )
    standard, log_weights, marks = _normal_rule(n_numbers, _MOST_NODES * scale)
    # Rare cells get more than their share of the nodes, since the outcome may point to one.
    shares = softmax(log_p / 2, axis=1)
    picks = np.array([np.searchsorted(ends, marks) for ends in shares.cumsum(axis=1)])
    return picks, standard, log_weights + np.take_along_axis(log_p - np.log(shares), picks, axis=1)


@cache
def _normal_rule(dim: int, n_nodes: int) -> tuple[Floats, Floats, Floats]:
    """Return nodes and log weights for a standard normal vector, and a uniform number for each.

    They are Sobol' points, so nothing is random. They are spread more widely than the normal
    distribution, to reach its tails, and then moved to have exactly its mean and covariance.
    """
    from scipy.stats import qmc

    points = qmc.Sobol(dim + 1, scramble=False).fast_forward(n_nodes).random(n_nodes)
    points = (np.floor(points * n_nodes) + 0.5) / n_nodes
    quantiles, spread = scipy.special.ndtri(points[:, :dim]), 1 + 1 / max(dim, 1)
    weights = softmax((1 - spread**2) * np.square(quantiles).sum(axis=1) / 2)
    nodes = quantiles - weights @ quantiles
    variances, axes = np.linalg.eigh((nodes.T * weights) @ nodes)
    return nodes @ (axes / np.sqrt(variances)) @ axes.T, np.log(weights), points[:, dim]
