"""The terms of a normal response with all its effects integrated out, where some are fields.

Given the other parameters, the effects are normal, with the sparse precision that the sampler
factorises. A set of rows reaches a few of them, which have the covariance S about their mean.
Moving those by u leaves the rows' independent, standardised errors at r - C u. With M = C'C and
h = C'r, the set's log-likelihood given the rest is that at the mean plus

    (h' (I + S M)⁻¹ S h - log det(I + S M)) / 2     if the effects have not seen the set,
    (log det(I - S M) - h' (I - S M)⁻¹ S h) / 2     if they have.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from heldout.core.types import Floats, Indices
from heldout.effects.integrator import (
    NO_ROWS,
    Checked,
    Integrator,
    NotIntegrated,
    Questions,
    in_batches,
)
from heldout.effects.sets import Sets, colours
from heldout.regression.fields.correlation import summed
from heldout.regression.fields.serial import Innovations, Serial, standardised
from heldout.regression.fields.whitening import FieldCurvature, FieldWhitening
from heldout.regression.multilevel.approximation import QuadraticLikelihood
from heldout.regression.posterior import Posterior
from heldout.support.wording import counted

# Up to this many sets may each be found as the difference of two marginal likelihoods. Each keeps
# the layout of a precision, which takes 20 MB for 5,000 sites.
_MOST_DIFFERENCES = 10


class _Alike(NamedTuple):
    """Sets that have the same number of rows, and reach the same number of effects."""

    sets: Indices
    members: Indices
    """The places of their rows among those of all the sets, as (set, row)."""
    effects: Indices
    """The positions of their effects in the precision, as (set, effect)."""
    cells: Indices
    """Where each (entry, set, row, slot) loading goes in C."""
    loadings: Floats


class _Peak(NamedTuple):
    """The effects' mean at some points."""

    whitening: FieldWhitening
    effects: Floats
    """These are as `FieldWhitening.points_at` takes them."""
    whole: Floats


class _Given:
    """The normal law of the effects, given all rows but those that are `omitted`."""

    def __init__(self, whole: Posterior, omitted: Indices) -> None:
        self.whole, self.omitted = replace(whole, flat=True), omitted
        kept = np.delete(np.arange(len(whole.likelihood.data)), omitted)
        self.posterior = self.whole.keeping(kept)
        self.n_coefficients = whole.parameters.n_coefficients
        quadratic = QuadraticLikelihood.of(self.posterior, np.zeros((1, whole.parameters.dim)))
        # The coefficients are given, so any prior that keeps the precision regular will do.
        self.quadratic = replace(quadratic, prior=(np.ones(1), np.zeros(1)))
        assert isinstance(quadratic.curvature, FieldCurvature)
        self.curvature = quadratic.curvature

    def peak(self, points: Floats) -> _Peak:
        whitening = self.quadratic.given(points[:, self.n_coefficients :])
        assert isinstance(whitening, FieldWhitening)
        at_zero = np.zeros((len(points), self.whole.parameters.dim))
        at_zero[:, : points.shape[1]] = points
        pulls = whitening.pull_back(self.posterior.latent_gradient(at_zero))
        pulls[:, -self.n_coefficients :] = 0
        whole = whitening.points_at(effects := whitening.root.solve_transposed(pulls))
        whole[:, : points.shape[1]] = points
        return _Peak(whitening, effects, whole)

    def log_marginal(self, peak: _Peak) -> Floats:
        """Return the log-likelihood of the rows that are given."""
        volume = peak.whitening.log_volume_without(self.n_coefficients)
        return self.posterior.log_density(peak.whole) + volume

    def sides(self, sets: Sets) -> Indices:
        """Return what `Serial.sides` does, or no sides if the residuals are independent."""
        if isinstance(likelihood := self.whole.likelihood, Serial):
            return likelihood.sides(sets, self.omitted)
        return np.empty((0, len(sets.rows)), dtype=np.intp)

    def innovations(self, whole: Floats, sets: Sets, sides: Indices) -> Innovations:
        likelihood, values = self.whole.likelihood, self.whole.parameters.values(whole)
        if isinstance(likelihood, Serial):
            return likelihood.innovations(values, sets.rows, sides)
        terms = likelihood.data.terms(values, sets.rows)
        weights = np.broadcast_to(1 / terms.params["sigma"], terms.eta.shape)
        return Innovations(terms, sets.rows[None], weights[:, None])

    def reach(self, sets: Sets, sides: Indices) -> list[_Alike]:
        """Find the effects that each set reaches, and put the sets that are alike together."""
        dim = self.whole.parameters.dim
        rows = self.innovations(np.zeros((1, dim)), sets, sides).rows
        positions, loadings = self.design[0][rows], self.design[1][rows]
        pairs, found = np.unique(sets.owners[:, None] * dim + positions, return_inverse=True)
        reached = Sets(pairs % dim, np.bincount(pairs // dim))
        local = found.reshape(positions.shape) - reached.starts[sets.owners, None]
        every = []
        for which in Sets.of_codes(
            np.unique(sets.sizes * dim + reached.sizes, return_inverse=True)[1]
        ).split():
            members = sets.starts[which, None] + np.arange(sets.sizes[which[0]])
            effects = reached.take(which).rows.reshape(len(which), -1)
            firsts = effects.shape[1] * np.arange(members.size).reshape(*members.shape, 1)
            cells = (firsts + local[:, members]).ravel()
            every.append(_Alike(which, members, effects, cells, loadings[:, members]))
        return every

    def blocks(
        self, peak: _Peak, innovations: Innovations, reach: list[_Alike]
    ) -> Iterator[tuple[Floats, Floats, Floats]]:
        """Yield S, M and h for each lot of sets, along (point, set)."""
        errors = standardised(self.whole.likelihood.family, innovations.terms)
        root = peak.whitening.root.without_last(self.n_coefficients)
        covariances = root.inverse_within([alike.effects for alike in reach])
        for alike, covariance in zip(reach, covariances, strict=True):
            parts = innovations.weights[:, :, alike.members, None] * alike.loadings
            shape = *alike.members.shape, alike.effects.shape[1]
            design = summed(alike.cells, parts.reshape(len(parts), -1), math.prod(shape))
            design = design.reshape(-1, *shape)
            yield covariance, design.mT @ design, design.mT @ errors[:, alike.members, None]

    def work(self, reach: list[_Alike]) -> float:
        """Return the work of a factorisation and of `blocks` at one point, by timings."""
        arrow, work, widest = self.curvature.layout[0], 0.0, 0
        for _, members, effects, cells, _ in reach:
            size = effects.shape[1]
            work += len(cells) + effects.size * (60 + size * (10 + (members.shape[1] + size) / 50))
            inside = np.where(effects < arrow.n_band, effects, effects[:, :1])
            widest = max(widest, np.ptp(inside, axis=1).max())
        window = max(widest, arrow.width) + 8
        return self.curvature.work + work + arrow.n_band * window * (window + arrow.width) / 120

    @cached_property
    def design(self) -> tuple[Indices, Floats]:
        """The positions of each row's effects, and its loadings on them, as (row, slot)."""
        data, terms = self.whole.likelihood.data, self.curvature.terms
        latent = np.hstack([own.T[data.groups[one.term.name]] for one, own in terms])
        loadings = np.hstack([data.loadings[one.term.name] for one, _ in terms])
        return self.curvature.layout[1][latent], loadings


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldIntegrator(Integrator):
    """Integrates all the effects out of a `posterior` that is normal in them."""

    posterior: Posterior
    work: float = 0.0
    """That of the dearest question that was checked."""
    _laws: list[_Given] = field(default_factory=list, repr=False)

    @property
    def description(self) -> str:
        return counted(self.model.n_params - len(self.kept), "jointly normal effect")

    @cached_property
    def groups(self) -> Indices:
        given, dim = self._without(NO_ROWS), self.model.n_params
        rows = Sets.singly(np.arange(self.model.n_obs))
        near = given.innovations(np.zeros((1, dim)), rows, given.sides(rows)).rows
        others = np.hstack([given.design[0], dim + near.T])
        one, other = given.curvature.layout[1][np.array(given.curvature.prior_entries)]
        links = np.r_[one, (dim + rows.rows).repeat(others.shape[1])], np.r_[other, others.ravel()]
        size = dim + len(rows)
        graph = scipy.sparse.coo_array((np.ones(len(links[0])), links), shape=(size, size))
        _, components = scipy.sparse.csgraph.connected_components(graph, directed=False)
        return np.unique(components[dim:], return_inverse=True)[1]

    @property
    def point_work(self) -> float:
        return 3 * self._call_work() + (self.work or self._without(NO_ROWS).curvature.work)

    @property
    def log_constant(self) -> float:
        return (self.model.n_params - len(self.kept)) * math.log(2 * math.pi) / 2

    def checked(self, questions: Questions) -> Checked:
        """The closed form needs no check."""
        given, works = self._without(NO_ROWS), [0.0]
        for sets in (sets for sets, _ in questions if len(sets)):
            work = given.work(given.reach(sets, given.sides(sets)))
            works.append(min(work, self._work_by_differences(sets)))
        return Checked(replace(self, work=max(works)), 0.0)

    def reweighted(
        self,
        points: Floats,
        sets: Sets,
        changes: Floats,
        weights: Floats | None,
        *,
        with_density: bool = False,
    ) -> Floats:
        raise NotIntegrated("a field's rows can be left out, but not given other weights")

    def given_rest(
        self, points: Floats, sets: Sets, omitted: Indices, *, with_density: bool = False
    ) -> Floats:
        if len(omitted) == self.model.n_obs or len(sets) == 0:
            return self._by_differences(points, sets, omitted, with_density)
        given, sign = self._without(omitted), 1 if len(omitted) else -1
        sides = given.sides(sets)
        reach = given.reach(sets, sides)
        if self._work_by_differences(sets) <= given.work(reach):
            return self._by_differences(points, sets, omitted, with_density)
        likelihood = self.posterior.likelihood

        def of_batch(batch: Floats) -> Floats:
            peak = given.peak(batch)
            innovations = given.innovations(peak.whole, sets, sides)
            terms = likelihood.family.log_prob(*innovations.terms)
            values = sets.sums(terms + likelihood.data.log_jacobian[sets.rows])
            blocks = given.blocks(peak, innovations, reach)
            for alike, (covariance, information, pull) in zip(reach, blocks, strict=True):
                log_det, moved = _updated(covariance, sign * information, pull)
                values[:, alike.sets] += sign * ((pull * moved).sum(axis=(2, 3)) - log_det) / 2
            if not with_density:
                return values
            prior = self.posterior.parameters.log_density(batch)
            return np.column_stack([values, given.log_marginal(peak) + prior])

        width = sum(
            alike.effects.shape[1] * (alike.members.size + alike.effects.size) for alike in reach
        )
        return in_batches(of_batch, points, max(self._width, width))

    def drawn_without(
        self, points: Floats, sets: Sets, rng: np.random.Generator, repeats: int = 1
    ) -> Iterator[tuple[Indices, Floats]]:
        """Only the effects that a set reaches are drawn. Sets that share none go together."""
        points = points.repeat(repeats, axis=0)
        given = self._without(NO_ROWS)
        peak, sides = given.peak(points), given.sides(sets)
        reach, drawn = given.reach(sets, sides), []
        blocks = given.blocks(peak, given.innovations(peak.whole, sets, sides), reach)
        for covariance, information, pull in blocks:
            identity = np.eye(covariance.shape[-1])
            without = _updated(covariance, -information, identity)[1]
            variances, axes = np.linalg.eigh(np.nan_to_num(without))
            noise = np.sqrt(variances.clip(0)) * rng.standard_normal(variances.shape)
            drawn.append((axes @ noise[..., None] - without @ pull).reshape(len(points), -1))
        effects = Sets.of([own for alike in reach for own in alike.effects])
        numbers, moves = np.concatenate([alike.sets for alike in reach]), np.hstack(drawn)
        places = Sets(np.arange(len(effects.rows)), effects.sizes)
        for which in Sets.of_codes(np.array(colours(effects.split(), self.model.n_params))).split():
            own, moved = places.take(which).rows, peak.effects.copy()
            moved[:, effects.rows[own]] += moves[:, own]
            whole = peak.whitening.points_at(moved)
            whole[:, self.kept] = points
            yield numbers[which], whole

    @property
    def _width(self) -> float:
        return self._without(NO_ROWS).curvature.layout[0].size + self.model.n_obs

    def _work_by_differences(self, sets: Sets) -> float:
        if len(sets) > _MOST_DIFFERENCES:
            return math.inf
        # The first term is for laying out another precision.
        return 1e4 + (1 + len(sets)) * (self._without(NO_ROWS).curvature.work + self._call_work())

    def _by_differences(
        self, points: Floats, sets: Sets, omitted: Indices, with_density: bool
    ) -> Floats:
        """Return `given_rest` from the marginal likelihoods with and without each set."""
        base, columns = self._log_marginal(points, omitted), []
        for rows in sets.split() if len(sets) else ():
            if len(omitted):
                columns.append(self._log_marginal(points, np.setdiff1d(omitted, rows)) - base)
            else:
                columns.append(base - self._log_marginal(points, rows))
        if with_density:
            with np.errstate(all="ignore"):
                columns.append(base + self.posterior.parameters.log_density(points))
        return np.column_stack(columns)

    def _log_marginal(self, points: Floats, omitted: Indices) -> Floats:
        if len(omitted) == self.model.n_obs:
            return np.zeros(len(points))
        given = self._without(omitted)
        return in_batches(lambda batch: given.log_marginal(given.peak(batch)), points, self._width)

    def _without(self, omitted: Indices) -> _Given:
        """Return the law given the other rows. That given all is kept, and so are the latest."""
        for law in tuple(self._laws):
            if np.array_equal(law.omitted, omitted):
                return law
        self._laws.append(law := _Given(self.posterior, omitted))
        del self._laws[1 : -_MOST_DIFFERENCES - 1]
        return law


def _updated(covariance: Floats, information: Floats, pull: Floats) -> tuple[Floats, Floats]:
    """Return log det(I + S M) and (I + S M)⁻¹ S h. They are NaN where rounding has swamped them."""
    identity = np.eye(covariance.shape[-1])
    matrices = identity + covariance @ information
    signs, log_dets = np.linalg.slogdet(matrices)
    sound = (signs > 0) & np.isfinite(log_dets)
    moved = np.linalg.solve(np.where(sound[..., None, None], matrices, identity), covariance @ pull)
    return np.where(sound, log_dets, np.nan), moved.astype(np.float64, copy=False)
