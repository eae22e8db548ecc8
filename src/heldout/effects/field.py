"""The closed form for normal observations of a latent normal field, however it is tied together.

Given the other parameters, term i is c_i - (r_i + a_i u)² / 2 in the field u, whose prior is normal
too. That covers crossed and nested effects, Gaussian processes and splines, centred or not. This
module recovers that quadratic from the model, and `sites` leaves observations out of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.effects.integrator import Checked, Integrator, Questions, in_batches, resolvable
from heldout.effects.sets import Sets, colours
from heldout.effects.sites import Sites, drawn_shift, reweighted_sites
from heldout.models.contract import OfPoints
from heldout.models.model import Model
from heldout.support.wording import counted

# A third difference or a relative error under this is taken to be rounding.
_TOLERANCE = 1e-6
# The quadratic may miss a log density by a tenth of the error that quadrature is allowed, plus this
# share of the size of its terms.
_CHECK_ERROR, _ROUNDING = 2e-3, 1e-9
# The test goes no further than this many posterior SDs, however vague the prior.
_WIDEST = 30.0
# With more colours than this, a pattern saves too few calls to be worth relying on.
_MOST_COLOURS = 16
# This many multiplications in a dense product make one unit of `Evaluation.term_work`.
_PRODUCTS_PER_WORK = 40


class _Pattern(NamedTuple):
    """Where a (row, effect) matrix of derivatives may be nonzero.

    Effects of one colour share no row, so one call of the model can move them all.
    """

    nonzero: Flags
    colours: Indices

    @classmethod
    def of(cls, nonzero: Flags) -> "_Pattern":
        found = np.array(colours([np.flatnonzero(column) for column in nonzero.T], len(nonzero)))
        if found.max() < min(_MOST_COLOURS, len(found) / 4):
            return cls(nonzero, found)
        # A band may be wider at other draws, so only a very sparse pattern is relied on.
        return cls(np.ones_like(nonzero), np.arange(len(found)))

    @property
    def moves(self) -> Floats:
        """A move for each colour, as (colour, effect)."""
        return (self.colours == np.arange(self.colours.max() + 1)[:, None]).astype(np.float64)

    def spread(self, by_colour: Floats) -> Floats:
        """Turn (point, colour, row) changes into (point, row, effect) matrices."""
        return by_colour.mT.take(self.colours, axis=-1) * self.nonzero


class _Quadratic(NamedTuple):
    """The model at some points, as a quadratic in the field about its posterior mean."""

    log_density: Floats
    prior_slope: Floats
    prior_precision: Floats
    constants: Floats
    residuals: Floats
    design: Floats

    def sites(self, rows: Indices, shifts: Floats) -> Sites:
        """Return these rows' terms about the place where their residuals have so shifted."""
        residuals = self.residuals[:, rows] + shifts
        return Sites(self.constants[:, rows] - residuals**2 / 2, -residuals, np.ones(shifts.shape))


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalField(Integrator):
    """Integrates its `coordinates` out together, as one normal vector.

    The field is measured from `means`, in units of `scales`.
    """

    coordinates: Indices
    means: Floats
    scales: Floats
    of_terms: _Pattern
    of_prior: _Pattern

    @classmethod
    def of(cls, model: Model, coordinates: Indices, reach: Sequence[Indices]) -> "NormalField":
        """Make the integrator for a dense prior precision. `sparser` may then find its zeros."""
        reached = np.zeros((model.n_obs, len(coordinates)), dtype=bool)
        for column, coordinate in zip(reached.T, coordinates, strict=True):
            column[reach[coordinate]] = True
        return cls(
            model=model,
            kept=np.delete(np.arange(model.n_params), coordinates),
            coordinates=coordinates,
            means=model.flat_points.mean(axis=0),
            scales=model.flat_points.std(axis=0)[coordinates],
            of_terms=_Pattern.of(reached),
            of_prior=_Pattern.of(np.ones((len(coordinates),) * 2, dtype=bool)),
        )

    def sparser(self, point: Floats) -> "NormalField":
        """Find the zeros of the prior precision at a point, so that fewer calls are needed."""
        precision = self._quadratic(point[None]).prior_precision[0]
        return replace(self, of_prior=_Pattern.of(np.abs(precision) > 1e-8))

    @property
    def description(self) -> str:
        return counted(len(self.coordinates), "jointly normal effect")

    @property
    def groups(self) -> Indices:
        return np.zeros(self.model.n_obs, dtype=np.intp)

    @property
    def point_work(self) -> float:
        # A gradient counts as three calls, and a dozen go to the origin and the check.
        calls = 2 * self.of_terms.colours.max() + 3 * self.of_prior.colours.max() + 12
        return calls * self._call_work() + algebra_work(self.model.n_obs, len(self.coordinates))

    @property
    def log_constant(self) -> float:
        return float(np.log(np.sqrt(2 * np.pi) * self.scales).sum())

    def checked(self, questions: Questions) -> Checked | None:
        """The closed form checks itself at every point, and is NaN where it fails."""
        answers = [self.given_rest(self.probes, *question) for question in questions]
        return Checked(self, 0.0) if np.isfinite(np.hstack(answers)).all() else None

    def reweighted(
        self,
        points: Floats,
        sets: Sets,
        changes: Floats,
        weights: Floats | None,
        *,
        with_density: bool = False,
    ) -> Floats:
        rows, places = np.unique(sets.rows, return_inverse=True)

        def of_sets(batch: Floats) -> Floats:
            quadratic = self._quadratic(batch)
            log_volumes, solved = _whitened(quadratic, weights, quadratic.design[:, rows].mT)
            pull, white = np.split(solved, [1], axis=-1)
            sites = quadratic.sites(rows, (pull.mT @ white)[:, 0])
            values = np.empty((len(batch), len(sets)))
            for change in reweighted_sites(white.mT, sites, Sets(places, sets.sizes), changes):
                values[:, change.which] = change.log_ratios
            density = quadratic.log_density + np.square(pull).sum(axis=(1, 2)) / 2 + log_volumes
            return np.column_stack([values, density]) if with_density else values

        return in_batches(of_sets, points, self._width)

    def drawn_without(
        self, points: Floats, sets: Sets, rng: np.random.Generator, repeats: int = 1
    ) -> Iterator[tuple[Indices, Floats]]:
        points = points.repeat(repeats, axis=0)
        with np.errstate(all="ignore"):
            quadratic = self._quadratic(points)
        axes = np.tile(np.eye(len(self.coordinates)), (len(points), 1, 1))
        pull, root = np.split(_whitened(quadratic, self.model.weights, axes)[1].mT, [1], axis=1)
        white, everything = quadratic.design @ root, np.arange(self.model.n_obs)
        sites = quadratic.sites(everything, np.vecdot(white, pull))
        given_all = pull[:, 0] + rng.standard_normal(root.shape[:2])
        lost = self.model.weight_of(everything) - (0 if self.left is None else self.left)
        for number, rows in enumerate(sets.split()):
            standard = given_all + drawn_shift(white[:, rows], sites.times(rows, lost[rows]), rng)
            whole = np.tile(self.means, (len(points), 1))
            whole[:, self.kept] = points
            whole[:, self.coordinates] += np.vecdot(root, standard[:, None]) * self.scales
            yield np.array([number]), whole

    def _quadratic(self, points: Floats) -> _Quadratic:
        """Find the quadratic by differences, and test it at one random value of the field.

        Its constants and log density are NaN at the points where that test fails.
        """
        model, everything = self.model, np.arange(self.model.n_obs)
        weights = model.weight_of(everything)
        assert model.gradient is not None

        def placed(moves: Floats) -> Floats:
            whole = np.tile(self.means, (len(points), moves.shape[-2], 1))
            whole[..., self.kept] = points[:, None]
            whole[..., self.coordinates] += moves * self.scales
            return np.concatenate(whole)

        def by_point(values: Floats) -> Floats:
            return np.reshape(values, (len(points), -1, *np.shape(values)[1:]))

        moves, origin = self.of_terms.moves, np.zeros((1, len(self.coordinates)))
        terms = by_point(model.log_lik(placed(np.vstack([origin, moves, -moves])), everything))
        centre, ahead, behind = np.split(terms, [1, 1 + len(moves)], axis=1)
        slopes = self.of_terms.spread((ahead - behind) / 2)
        # Each term's slope is -r a, and its curvatures along the effects sum to |a|².
        squares = np.maximum((2 * centre - ahead - behind).sum(axis=1), 0)
        residuals = np.nan_to_num(np.sqrt(np.square(slopes).sum(axis=-1) / squares), posinf=0)
        design = slopes * np.nan_to_num(-1 / residuals, neginf=0)[..., None]
        constants = centre[:, 0] + residuals**2 / 2

        moves = self.of_prior.moves
        gradients = by_point(model.gradient(placed(np.vstack([origin, moves]))))
        gradients = gradients[..., self.coordinates] * self.scales
        falls = gradients[:, :1] - gradients[:, 1:] - ((design @ moves.T).mT * weights) @ design
        precision = self.of_prior.spread(falls)

        # Without its observations an effect ranges over its prior, so the check goes that far.
        rng = np.random.default_rng(np.ascontiguousarray(points[0]).view(np.uint32))
        widths = np.maximum(np.diagonal(precision, axis1=1, axis2=2), _WIDEST**-2) ** -0.5
        fresh = (widths * rng.standard_normal(widths.shape))[:, None]
        at_fresh = model.log_lik(placed(fresh), everything)
        log_density = model.log_density(placed(origin))
        prior_slope = gradients[:, :1] - weights[None] @ slopes
        prior_rise = ((prior_slope - fresh @ precision / 2) * fresh).sum(axis=(1, 2))
        changes = at_fresh - centre[:, 0]
        rise = model.log_density(placed(fresh)) - log_density - changes @ weights
        expected = constants - (residuals + (design @ fresh.mT)[..., 0]) ** 2 / 2
        sound = np.abs(rise - prior_rise) < _CHECK_ERROR + _ROUNDING * np.abs(changes).sum(axis=1)
        as_expected = np.abs(expected - at_fresh) < _CHECK_ERROR + _TOLERANCE * np.abs(changes)
        sound &= as_expected.all(axis=1)
        constants[~sound] = np.nan
        log_density = np.where(sound, resolvable(log_density), np.nan)
        return _Quadratic(log_density, prior_slope[:, 0], precision, constants, residuals, design)

    @property
    def _width(self) -> float:
        return max(self.model.n_obs, self.model.n_params) * len(self.coordinates) / 4


def algebra_work(n_obs: int, n_effects: int) -> float:
    """Return the work of forming and factorising the field's posterior precision at one point."""
    products = n_effects**2 * (1.5 * n_obs + n_effects / 3)
    return products / _PRODUCTS_PER_WORK + 4 * n_effects * (n_obs + n_effects)


def quadratic_coordinates(model: Model, log_density: OfPoints) -> Indices:
    """Find the model's coordinates along which this log density has no third difference."""
    point, steps = model.flat_points[0], model.flat_points.std(axis=0)

    def third_differences(coordinates: Floats) -> Floats:
        moves = (coordinates[:, None] == np.arange(len(point))) * steps
        values = log_density(np.concatenate([point + k * moves for k in (-1.2, -0.2, 0.8, 1.8)]))
        return np.array([-1, 3, -3, 1]) @ np.reshape(values, (4, -1))

    found = in_batches(third_differences, np.arange(float(len(point))), 4 * len(point))
    rounding = 1e-11 * abs(model.log_density(point[None])[0])
    return np.flatnonzero((np.abs(found) < _TOLERANCE + rounding) & (steps > 0))


def _whitened(
    quadratic: _Quadratic, weights: Floats | None, columns: Floats
) -> tuple[Floats, Floats]:
    """Return -log det L, and L⁻¹ times the slope and then the columns, with L L' the precision.

    The slope and the precision are the posterior's under these weights.
    """
    from scipy.linalg import blas, lapack

    design, residuals = quadratic.design, quadratic.residuals
    if weights is not None:
        design, residuals = design * np.sqrt(weights)[:, None], residuals * np.sqrt(weights)
    slope = quadratic.prior_slope[..., None] - design.mT @ residuals[..., None]
    columns = np.concatenate([slope, columns], axis=-1)
    log_volumes, solved = np.full(len(design), np.nan), np.full(columns.shape, np.nan)
    for point, (prior, own) in enumerate(zip(quadratic.prior_precision, design, strict=True)):
        root, failed = lapack.dpotrf(blas.dsyrk(1.0, own.T, 1.0, prior.T, lower=True), lower=True)
        if not failed:
            log_volumes[point] = -np.log(root.diagonal()).sum()
            transposed = blas.dtrsm(1.0, root, columns[point].T, side=1, lower=True, trans_a=True)
            solved[point] = transposed.T
    return log_volumes, solved
