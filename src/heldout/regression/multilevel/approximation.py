"""A quadratic stand-in for a multilevel likelihood, and Laplace's approximation from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from heldout.core.modes.newton import Ellipsoid, Mode, find_mode
from heldout.core.types import Floats, Indices
from heldout.families.family import STEP, weighted
from heldout.regression.fields.serial import Serial
from heldout.regression.fields.whitening import FieldCurvature, FieldWhitening, SerialRows
from heldout.regression.likelihood import EVERY
from heldout.regression.multilevel.covariance import times
from heldout.regression.multilevel.whitening import MOST_PAIRS, Curvature, Partition, Whitening
from heldout.regression.parameters import Parameters, Values
from heldout.regression.posterior import Posterior
from heldout.regression.priors import WIDTH
from heldout.regression.terms import ETA
from heldout.regression.weighting import WEIGHT

# Points are taken in batches of about this many values, a megabyte, which stay in the cache.
_BATCH_VALUES = 2**17
# A dense product takes about this share of the time of a sparse one, for each multiplication.
_DENSE_COST = 1 / 150
# The step of finite differences in coordinates, whose posterior SDs are seldom under 0.01.
_HYPER_STEP = 1e-3
# The fit only starts the sampler's warm-up, so it need not converge within these.
_MOST_ROUNDS, _MOST_REWEIGHTINGS = 6, 30
_STEP_SHARES = 4.0 ** -np.arange(5)


@dataclass(frozen=True, eq=False)
class QuadraticLikelihood:
    """The log-likelihood is taken to be quadratic in the linear predictors.

    It is exact for a normal response. Otherwise it has the mean slope and curvature of some points,
    and so matches a posterior's mean and spread better than an expansion at the mode would.
    """

    posterior: Posterior
    partition: Partition
    curvature: Curvature | FieldCurvature
    slopes: Floats
    """The first row is the slope at 0. The others are its changes with the family's parameters."""
    extras: Floats
    """These coordinates of the family's parameters are where those changes start."""
    prior: tuple[Floats, Floats]

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, posterior: Posterior, points: Floats) -> "QuadraticLikelihood":
        """Return the quadratic with the likelihood's mean slope and curvature at the points."""
        parameters, partition = posterior.parameters, Partition.of(posterior.parameters)
        height = max(
            _BATCH_VALUES // len(posterior.likelihood.data) // posterior.likelihood.cost, 1
        )
        batches = [points[start : start + height] for start in range(0, len(points), height)]
        sums = [_row_derivatives(posterior, batch) for batch in batches]
        slopes, curvatures = (
            np.nan_to_num(sum(own) / len(points)) for own in zip(*sums, strict=True)
        )
        curvatures, centre = _positive(curvatures), points.mean(axis=0)

        design = _design(posterior, partition, centre)
        serial = _serial_rows(posterior, design, curvatures[0, 0])
        if serial is not None:
            # Eta's part changes with the residuals' correlation, so it is added for each value.
            curvatures[0] = curvatures[:, 0] = slopes[:, 0] = 0
        weights = scipy.sparse.block_array(
            [list(map(scipy.sparse.diags_array, row)) for row in curvatures]
        )
        hessian = scipy.sparse.csr_array(design.T @ (weights.tocsr() @ design))
        slopes = (design.T @ slopes.reshape(len(slopes), -1).T).T
        unscaled = points.copy()
        for name, (_, root, standard) in parameters.values(points).effects.items():
            assert standard is not None
            effects = times(root, standard).reshape(len(root), -1)
            unscaled[:, parameters.effects[name].effects] = effects
        slopes[0] += hessian @ partition.latent(unscaled).mean(axis=0)
        extras = centre[list(parameters.extras.values())]
        prior = _coefficient_prior(posterior, points)
        if posterior.has_fields:
            curvature = FieldCurvature(partition, scipy.sparse.tril(hessian), serial)
            return cls(posterior, partition, curvature, slopes, extras, prior)
        return cls(posterior, partition, _in_parts(hessian, partition), slopes, extras, prior)

    @property
    def hyper(self) -> Indices:
        return self.partition.hyper

    @property
    def work(self) -> float:
        """A factorisation takes about as long as this many terms of the likelihood."""
        if isinstance(self.curvature, FieldCurvature):
            return self.curvature.work
        coupling, (n_slots, n_levels) = self.curvature.coupling, self.partition.block_shape
        size = coupling.shape[1]
        products = _sparse_work(coupling, n_slots) if scipy.sparse.issparse(coupling) else 0.0
        products = products or coupling.size * (size * _DENSE_COST + n_slots / 4)
        return products + n_levels * n_slots**2 + size**2 * (2 + size * _DENSE_COST / 4)

    def about(self, points: Floats) -> "QuadraticLikelihood":
        """Return the quadratic for these draws. That of a normal response never changes."""
        return self if self.posterior.linear else QuadraticLikelihood.of(self.posterior, points)

    @np.errstate(all="ignore")
    def given(self, hyper: Floats, shrinkage: Floats | float = 0.0) -> Whitening | FieldWhitening:
        """Return the posterior of the coefficients and effects, given (n, k) hyperparameters.

        `shrinkage` is the precision of a further normal prior on the coefficients, with mean 0.
        """
        points = np.hstack([np.zeros((len(hyper), self.partition.n_coefficients)), hyper])
        values = self._without_effects.values(points)
        slopes = self.slopes[:1]
        if len(self.slopes) > 1:
            slopes = slopes + (hyper[:, : len(self.extras)] - self.extras) @ self.slopes[1:]
        weights, prior = (
            _dispersion(self.posterior, values),
            (self.prior[0] + shrinkage, self.prior[1]),
        )
        if isinstance(self.curvature, FieldCurvature):
            return FieldWhitening(hyper, values, self.curvature, weights, slopes, prior)
        return Whitening(
            self.partition,
            hyper,
            values,
            self.curvature,
            weights=weights,
            slopes=slopes,
            prior=prior,
        )

    @cached_property
    def _without_effects(self) -> Parameters:
        return replace(self.posterior.parameters, integrated=True)

    def batches(self, hyper: Floats) -> list[Floats]:
        """Split many values of the hyperparameters, so that their factors take little memory."""
        height = max(int(_BATCH_VALUES / self.work), 1)
        return [hyper[start : start + height] for start in range(0, len(hyper), height)]


@dataclass(frozen=True, eq=False)
class LaplaceMarginal:
    """This is the density of the hyperparameters alone, which is exact for a normal response.

    With `profiled`, the coefficients are not integrated out, but held at their best values.
    """

    quadratic: QuadraticLikelihood
    profiled: bool = False

    def log_density(self, hyper: Floats) -> Floats:
        maps = map(self.quadratic.given, self.quadratic.batches(hyper))
        return np.concatenate([self.at(whitening) for whitening in maps])

    @np.errstate(all="ignore")
    def at(self, whitening: Whitening | FieldWhitening) -> Floats:
        """Return the log density at the hyperparameters of a map."""
        n_profiled = self.quadratic.partition.n_coefficients * self.profiled
        values = self.quadratic.posterior.log_density(whitening.place(np.zeros(1)))
        values += whitening.log_volume_without(n_profiled)
        return np.nan_to_num(values, nan=-np.inf, neginf=-np.inf, posinf=-np.inf)

    @np.errstate(invalid="ignore")
    def with_gradient(self, hyper: Floats) -> tuple[Floats, Floats]:
        steps = _HYPER_STEP * np.eye(hyper.shape[1])
        stencils = hyper[:, None] + np.vstack([0 * steps[0], steps, -steps])
        values = self.log_density(np.concatenate(stencils)).reshape(len(hyper), -1)
        above, below = np.split(values[:, 1:], 2, axis=1)
        return values[:, 0], (above - below) / (2 * _HYPER_STEP)


def laplace_fit(posterior: Posterior, point: Floats) -> tuple[QuadraticLikelihood, Mode]:
    """Return a quadratic approximation to the likelihood, and the hyperparameters' mode under it.

    From the start `point`, the two are updated in turn until the mode moves by under two SDs.
    """
    hyper = Partition.of(posterior.parameters).hyper
    shape = Ellipsoid(point[hyper], np.eye(len(hyper)))
    for _ in range(_MOST_ROUNDS):
        quadratic, before = _reweighted(posterior, point), shape.centre
        mode = find_mode(LaplaceMarginal(quadratic), shape, tolerance=0.05)
        shape, point = mode.shape, centre_of(quadratic, mode.shape.centre)
        if posterior.linear or shape.squared_distance(before[None])[0] < 4:
            break
    return quadratic, mode


@np.errstate(all="ignore")
def centre_of(quadratic: QuadraticLikelihood, hyper: Floats) -> Floats:
    """Return the point with these hyperparameters, and the approximate mean of the rest."""
    return quadratic.given(hyper[None]).place(np.zeros(1))[0]


def _reweighted(posterior: Posterior, point: Floats) -> QuadraticLikelihood:
    """Expand the likelihood at the mode of the coefficients and effects, by Newton's method."""
    height = posterior.log_density(point[None])[0]
    for _ in range(_MOST_REWEIGHTINGS):
        quadratic = QuadraticLikelihood.of(posterior, point[None])
        if posterior.linear:
            break
        step = centre_of(quadratic, point[quadratic.hyper]) - point
        heights = posterior.log_density(trials := point + _STEP_SHARES[:, None] * step)
        if not heights.max() > height + 0.3:
            break
        point, height = trials[heights.argmax()], heights.max()
    return quadratic


def _dispersion(posterior: Posterior, values: Values) -> Floats:
    """Return the factor by which the family's own parameters scale its curvature, at each point."""
    name, power = posterior.likelihood.family.dispersion
    if name in values.extras:
        return values.extras[name][:, 0] ** power
    return np.ones(values.n_points)


def _row_derivatives(posterior: Posterior, points: Floats) -> tuple[Floats, Floats]:
    """Sum each term's derivatives in the predictors over some points, without the dispersion.

    The slopes are (1 + extra, predictor, row), and the curvatures (predictor, predictor, row).
    """
    parameters = posterior.parameters
    values = parameters.values(points)
    likelihood, shares = posterior.likelihood.completed(values)
    linear = likelihood.data.linear(values, EVERY)

    def summed(values: Values, of_rows: Floats) -> Floats:
        return 1 / _dispersion(posterior, values) @ weighted(shares, of_rows)

    def summed_slopes(values: Values, linear: dict[str, Floats]) -> Floats:
        terms = likelihood.data.terms_at(linear, values, EVERY)
        slopes = likelihood.row_slopes(terms, linear, values)
        return np.array([summed(values, slopes[name]) for name in linear])

    slopes = [here := summed_slopes(values, linear)]
    for j in () if posterior.linear else parameters.extras.values():
        moved = points.copy()
        moved[:, j] += _HYPER_STEP
        slopes.append((summed_slopes(parameters.values(moved), linear) - here) / _HYPER_STEP)
    curvatures = np.empty((len(linear), *here.shape))
    for k, name in enumerate(linear):
        if name == ETA:
            terms = likelihood.data.terms_at(linear, values, EVERY)
            own = likelihood.family.curvature(*terms) * terms.params.get(WEIGHT, 1)
            curvatures[k, k] = summed(values, own)
        else:
            behind = summed_slopes(values, linear | {name: linear[name] - STEP})
            curvatures[k] = curvatures[:, k] = (behind - here) / STEP
    return np.array(slopes), curvatures


def _positive(curvatures: Floats) -> Floats:
    """Make each row's matrix positive semidefinite, by shrinking its off-diagonal part."""
    identity = np.eye(len(curvatures))
    diagonal = np.maximum(np.einsum("ppn->np", curvatures), 0)
    if len(curvatures) == 1:
        return diagonal.T[None]
    sizes = np.sqrt(diagonal[:, None] * diagonal[..., None])
    relative = np.divide(curvatures.T, sizes, out=np.zeros_like(sizes), where=sizes > 1e-100)
    relative *= 1 - identity
    relative /= np.maximum(-np.linalg.eigvalsh(relative)[:, :1, None], 1)
    return ((relative + identity) * sizes).T


def _design(posterior: Posterior, partition: Partition, centre: Floats) -> Any:
    """Return the derivatives of the linear predictors, end to end, in the latent coordinates."""
    parameters = posterior.parameters
    likelihood = posterior.likelihood.completed(parameters.values(centre[None]))[0]
    data, n_coefficients = likelihood.data, partition.n_coefficients
    steps = _HYPER_STEP * np.eye(n_coefficients + 1, len(centre), -1)
    rows = []
    for name, moved in parameters.values(centre + steps).coefficients.items():
        effects = [
            likelihood.incidence(one.term.name, one.term.shape[1]).T
            if one.term.predictor == name
            else scipy.sparse.csc_array((len(data), one.term.size))
            for one in (*partition.blocked_terms, *partition.dense_terms)
        ]
        coefficients = data.matrices[name] @ (moved[1:] - moved[0]).T / _HYPER_STEP
        rows.append(
            scipy.sparse.hstack(
                [*effects, scipy.sparse.csc_array(coefficients)], format="csc"
            ).tocsr()
        )
    return scipy.sparse.vstack(rows, format="csr")


def _serial_rows(posterior: Posterior, design: Any, curvatures: Floats) -> SerialRows | None:
    """Return the rows of eta, if their residuals are correlated. Its `curvatures` scale them."""
    if not isinstance(likelihood := posterior.likelihood, Serial):
        return None
    origin = posterior.parameters.values(np.zeros((1, posterior.parameters.dim)))
    y, eta, _ = likelihood.data.terms(origin, likelihood.order)
    residuals = likelihood.family.slope(y, eta[0], {"sigma": np.ones(1)})
    scales = np.sqrt(curvatures[likelihood.order])
    design = scipy.sparse.csr_array(scipy.sparse.diags_array(scales) @ design[likelihood.order])
    return SerialRows(likelihood, design, scales * residuals)


def _in_parts(hessian: Any, partition: Partition) -> Curvature:
    """Split a sparse Hessian into the largest grouping's blocks, the rest, and their coupling."""
    (n_slots, n_levels), n_blocked = partition.block_shape, partition.n_blocked
    blocks = np.zeros((n_slots, n_slots, n_levels))
    for a, b in np.ndindex(n_slots, n_slots):
        blocks[a, b] = hessian.diagonal((b - a) * n_levels)[min(a, b) * n_levels :][:n_levels]
    coupling = hessian[:n_blocked, n_blocked:]
    dense_products = n_blocked * coupling.shape[1] ** 2 * _DENSE_COST
    # Sparse matrices also take about a millisecond to set up and to call.
    if dense_products < _sparse_work(coupling, n_slots) + 2e5:
        coupling = coupling.toarray()
    return Curvature(blocks, coupling, hessian[n_blocked:, n_blocked:].toarray())


def _sparse_work(coupling: Any, n_slots: int) -> float:
    """Return the work of `Curvature.explained`. Stored products take a third of the time."""
    n_pairs = n_slots * float(np.square(np.diff(coupling.indptr), dtype=np.float64).sum())
    return n_pairs / 3 if n_pairs <= MOST_PAIRS else n_pairs


def _coefficient_prior(posterior: Posterior, points: Floats) -> tuple[Floats, Floats]:
    """Return the curvature and the slope at 0 of a quadratic like each coefficient's log prior."""
    parameters, own = posterior.parameters, slice(posterior.parameters.n_coefficients)
    if posterior.flat:
        return np.zeros(own.stop), np.zeros(own.stop)
    step = np.maximum(points.std(axis=0), 0.01)
    above, below = (parameters.gradient(points + s)[:, own].mean(axis=0) for s in (step, -step))
    least = np.where(np.isfinite(parameters.normal_priors[1][own]), 0, WIDTH**-2)
    precisions = np.maximum((below - above) / (2 * step[own]), least)
    return precisions, (above + below) / 2 + precisions * points[:, own].mean(axis=0)
