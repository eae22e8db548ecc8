"""Mixtures of multivariate t distributions, fitted to a posterior by importance sampling."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heldout.core.logspace import log_mean_exp, log_sum_exp, softmax
from heldout.core.modes.newton import Ellipsoid
from heldout.core.types import Floats

# A single t is given whichever of these degrees of freedom makes the weights least variable.
_DEGREES = (5.0, 12.0, 40.0)
# This share of every proposal has very heavy tails, which keeps the weights bounded.
_HEAVY_SHARE, _HEAVY_DEGREES = 0.1, 3.0
# A skewed posterior gets a mixture, fitted by EM to at most `_MOST_FITTED` resampled points.
_MOST_PARTS, _PART_DEGREES, _EM_STEPS = 8, 7.0, 12
_MOST_FITTED = 3000
MOST_TUNED_DIMENSIONS = 20
"""With more, a pilot can place a proposal, but is too noisy to mend a poor shape."""


class Component(NamedTuple):
    """One multivariate t distribution of a mixture, and its share."""

    share: float
    shape: Ellipsoid
    degrees: float

    def log_density(self, points: Floats) -> Floats:
        """Return the logarithm of the part's density times its share."""
        return self.at_distances(self.shape.squared_distance(points))

    def at_distances(self, squares: Floats) -> Floats:
        """Return `log_density` at points that have these squared distances from its shape."""
        dim, degrees = len(self.shape.centre), self.degrees
        power = (degrees + dim) / 2
        scale = math.lgamma(power) - math.lgamma(degrees / 2)
        scale -= dim / 2 * math.log(degrees * math.pi)
        scale += math.log(self.share) - self.shape.log_volume
        return scale - power * np.log1p(squares / degrees)


class Proposal(NamedTuple):
    """A mixture of multivariate t distributions."""

    overall: Ellipsoid
    """This is the location and shape of the whole mixture."""
    parts: tuple[Component, ...]

    @classmethod
    def of(cls, overall: Ellipsoid, body: Sequence[Component]) -> "Proposal":
        """Return the mixture of `body`, with a heavy-tailed component of the `overall` shape."""
        parts = [part._replace(share=part.share * (1 - _HEAVY_SHARE)) for part in body]
        return cls(overall, (*parts, Component(_HEAVY_SHARE, overall, _HEAVY_DEGREES)))

    @classmethod
    def single(cls, shape: Ellipsoid, degrees: float) -> "Proposal":
        return cls.of(shape, [Component(1.0, shape, degrees)])

    @classmethod
    def over_modes(cls, shapes: Sequence[Ellipsoid], shares: Floats) -> "Proposal":
        """Put two t distributions at each mode, one of them heavy-tailed.

        Modes with a small share of the mass get more than that, so that they can be tuned.
        """
        evened = np.sqrt(shares + 1e-3) / np.sqrt(shares + 1e-3).sum()
        parts = [
            Component(share * portion, shape, degrees)
            for portion, degrees in ((0.8, _DEGREES[1]), (0.2, _HEAVY_DEGREES))
            for share, shape in zip(evened.tolist(), shapes, strict=True)
        ]
        return cls(shapes[0], tuple(parts))

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        owners = rng.choice(len(self.parts), n, p=[part.share for part in self.parts])
        points = rng.standard_normal((n, len(self.overall.centre)))
        for place, (_, shape, degrees) in enumerate(self.parts):
            own = np.flatnonzero(owners == place)
            stretch = np.sqrt(degrees / rng.chisquare(degrees, (len(own), 1)))
            points[own] = shape.place(points[own] * stretch)
        return points

    def log_density(self, points: Floats) -> Floats:
        shapes = {id(part.shape): part.shape for part in self.parts}
        squares = {key: shape.squared_distance(points) for key, shape in shapes.items()}
        by_part = [part.at_distances(squares[id(part.shape)]) for part in self.parts]
        return log_sum_exp(np.array(by_part))


class WeightedSample(NamedTuple):
    """An importance sample: points, the target's log density, and log ratios to the proposal."""

    points: Floats
    log_p: Floats
    log_weights: Floats

    @classmethod
    def joined(cls, samples: Sequence["WeightedSample"]) -> "WeightedSample":
        return cls(*map(np.concatenate, zip(*samples, strict=True)))

    @classmethod
    def pooled(cls, runs: Sequence[tuple[Proposal, "WeightedSample"]]) -> "WeightedSample":
        """Return samples of several proposals, weighted as one from their mixture."""
        points, log_p, _ = cls.joined([sample for _, sample in runs])
        log_q = [q.log_density(points) + math.log(len(sample.points)) for q, sample in runs]
        return cls(points, log_p, log_p - log_sum_exp(np.array(log_q)))

    @property
    def weights(self) -> Floats:
        return softmax(self.log_weights)

    @property
    def heaviest(self) -> float:
        """This is the ratio of the largest weight to the mean weight."""
        return float(self.weights.max()) * len(self.points)

    @property
    def effective(self) -> float:
        """The effective sample size, 1 / sum(w²) for normalised weights."""
        if not np.isfinite(self.log_weights.max()):
            return 0.0
        return float(1 / np.square(self.weights).sum())

    @property
    def efficiency(self) -> float:
        return self.effective / len(self.points)


def tuned(
    current: Proposal, sample: WeightedSample, rng: np.random.Generator, *, split: bool
) -> Proposal:
    """Return a proposal fitted to the weighted sample.

    It is one t distribution, or with `split` a mixture with one for every 5 dim effective points.
    """
    dim = sample.points.shape[1]
    sample = _tempered(sample)
    overall = _moments(current.overall, sample.points, sample.weights, sample.effective)
    n_parts = min(int(sample.effective / (5 * dim)), _MOST_PARTS) if split else 1
    if n_parts > 1:
        return Proposal.of(overall, _fitted_parts(overall, sample, n_parts, rng))

    # Each shape comes with the number of moments that were fitted for it.
    shapes = [(current.overall, 0), (overall, dim * (dim + 3) // 2)]
    if dim > MOST_TUNED_DIMENSIONS:
        shapes.append((current.overall._replace(centre=overall.centre), dim))
    candidates, costs = [], []
    for shape, n_fitted in shapes:
        squares = shape.squared_distance(sample.points)
        for degrees in (*_DEGREES, 4.0 * dim):
            candidates.append(candidate := Proposal.single(shape, degrees))
            log_q = log_sum_exp(np.array([part.at_distances(squares) for part in candidate.parts]))
            # The cost is the log of the mean squared weight, up to a constant. Moments fitted to
            # this very sample look better on it than they are.
            cost = log_mean_exp(sample.log_weights + sample.log_p - log_q)
            costs.append(cost + n_fitted / sample.effective)
    return candidates[int(np.argmin(costs))]


def tuned_by_mode(
    current: Proposal, sample: WeightedSample, rng: np.random.Generator, *, split: bool
) -> Proposal:
    """Refit a `Proposal.over_modes`, each mode to its own points, so that no mode is lost.

    `split` is ignored, and lets this stand in for `tuned`.
    """
    by_part = np.array([part.log_density(sample.points) for part in current.parts])
    by_mode = np.logaddexp(*np.split(by_part, 2))
    shapes, log_masses = [], []
    for part, log_shares in zip(current.parts, by_mode - log_sum_exp(by_mode), strict=False):
        own = sample._replace(log_weights=sample.log_weights + log_shares)
        log_masses.append(log_sum_exp(own.log_weights))
        # The far tail of a light mode holds mostly the mass of heavy ones.
        inside = log_shares > math.log(0.5)
        own = _tempered(own._replace(log_weights=np.where(inside, own.log_weights, -np.inf)))
        if own.effective > 0:
            shapes.append(_moments(part.shape, own.points, own.weights, own.effective))
        else:
            shapes.append(part.shape)
    return Proposal.over_modes(shapes, softmax(np.array(log_masses)))


def _tempered(sample: WeightedSample) -> WeightedSample:
    """Temper the weights, since a few dominant points would give a shape with no width."""
    for _ in range(20):
        if sample.effective >= min(5 * sample.points.shape[1], 100):
            break
        sample = sample._replace(log_weights=0.7 * sample.log_weights)
    return sample


def _moments(guess: Ellipsoid, points: Floats, weights: Floats, effective: float) -> Ellipsoid:
    """Return the weighted mean and covariance, the latter shrunk toward the guess if need be."""
    standard, dim = guess.standardise(points), points.shape[1]
    mean = weights @ standard
    covariance = (standard - mean).T * weights @ (standard - mean)
    weight = effective / (effective + 2 * dim)
    root = np.linalg.cholesky(weight * covariance + (1 - weight) * np.eye(dim))
    return Ellipsoid(guess.place(mean), guess.root @ root)


def _fitted_parts(
    overall: Ellipsoid, sample: WeightedSample, n_parts: int, rng: np.random.Generator
) -> list[Component]:
    """Fit parts by expectation-maximisation, starting from random points of the sample."""
    points = sample.points[rng.choice(len(sample.points), _MOST_FITTED, p=sample.weights)]
    effective = min(sample.effective, _MOST_FITTED)
    parts = [
        Component(1 / n_parts, Ellipsoid(centre, overall.root), _PART_DEGREES)
        for centre in points[:n_parts]
    ]
    for _ in range(_EM_STEPS):
        responsibilities = softmax(np.array([part.log_density(points) for part in parts]))
        guesses = [Ellipsoid(part.shape.centre, overall.root / n_parts) for part in parts]
        parts = [
            part._replace(
                share=own.mean(),
                shape=_moments(guess, points, own / own.sum(), own.mean() * effective),
            )
            for part, guess, own in zip(parts, guesses, responsibilities, strict=True)
            if own.sum() > 1
        ]
    # Small parts lie in the tails, where too few proposals cost more than too many.
    total = sum(part.share**0.75 for part in parts)
    return [part._replace(share=part.share**0.75 / total) for part in parts]
