"""The mode of a log density and its curvature there, by a damped Newton method."""

from typing import NamedTuple, Protocol

import numpy as np

from heldout.core.types import Floats

_MOST_STEPS = 200
# A step widens the shape at most tenfold, so a flat direction gets this many to show a slope.
_MOST_WIDENINGS = 6
# The Hessian comes from gradients this far apart, in units of the current shape.
_DIFFERENCE = 1e-4
# The line search tries these shares of a step in one call.
_STEP_SHARES = 2.0 ** -np.arange(4)


class Target(Protocol):
    """A target is a log density of (n, dim) points. Where undefined it is -inf, never NaN."""

    def log_density(self, points: Floats) -> Floats: ...

    def with_gradient(self, points: Floats) -> tuple[Floats, Floats]: ...


class Ellipsoid(NamedTuple):
    """For standard normal z, the points centre + root @ z have covariance root @ root.T."""

    centre: Floats
    root: Floats

    def place(self, standard: Floats) -> Floats:
        return self.centre + standard @ self.root.T

    def standardise(self, points: Floats) -> Floats:
        return (points - self.centre) @ np.linalg.inv(self.root).T

    def squared_distance(self, points: Floats) -> Floats:
        return np.square(self.standardise(points)).sum(axis=1)

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.root)[1])


class Mode(NamedTuple):
    """The end of a search for a maximum of a log density."""

    shape: Ellipsoid
    """This holds the mode, and a root of the inverse of the negative Hessian."""
    log_density: float
    found: bool
    """This is false where the density was still rising when the search ended."""

    @property
    def log_mass(self) -> float:
        """The log of the mass about the mode by Laplace's approximation, less dim log(2 pi) / 2."""
        return self.log_density + self.shape.log_volume


def find_mode(target: Target, start: Ellipsoid, *, tolerance: float = 1e-7) -> Mode:
    """Ascend until a Newton step promises a gain of less than `tolerance`.

    `start.root` gives the rough scale of each direction. Where the supremum lies at infinity, as
    under separation, the search ends within about `tolerance` of it.
    """
    point, root = start
    to_start_units = np.linalg.inv(root)
    widenings = 0
    for _ in range(_MOST_STEPS):
        # Differences follow the current shape, but stay short along directions that are flat.
        lengths = _DIFFERENCE / np.maximum(np.linalg.norm(to_start_units @ root, axis=0) / 10, 1)
        values, gradients = target.with_gradient(np.vstack([point, point + (root * lengths).T]))
        log_p = float(values[0])
        if not (np.isfinite(values).all() and np.isfinite(gradients).all()):
            break
        hessian = (gradients[0] - gradients[1:]) @ root / lengths[:, None]
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        # Absolute values turn a saddle into an ascent; the floor bounds each change of scale.
        floor = max(1e-2, 1e-10 * np.abs(curvatures).max())
        widenings = widenings + 1 if np.abs(curvatures).min() < floor else 0
        curvatures = np.maximum(np.abs(curvatures), floor)
        root = root @ (axes / np.sqrt(curvatures)) @ axes.T
        slope = gradients[0] @ root
        gain = slope @ slope / 2
        # A sum of many terms cannot be resolved beyond its rounding error.
        if gain < max(tolerance, 1e-14 * abs(log_p)):
            if 0 < widenings < _MOST_WIDENINGS:
                continue
            return Mode(Ellipsoid(point, root), log_p, found=True)

        step = root @ slope
        step /= max(np.abs(to_start_units @ step).max() / max(5, _reach(point, start)), 1)
        better = _line_search(target, point, step, log_p)
        if better is None:
            return Mode(Ellipsoid(point, root), log_p, found=bool(gain < 1e-3))
        point = better
    return Mode(Ellipsoid(point, root), log_p, found=False)


def _reach(point: Floats, start: Ellipsoid) -> float:
    """Return how far the search has come. Steps may grow with it, to reach a distant mode."""
    return float(np.abs(start.standardise(point)).max())


def _line_search(target: Target, point: Floats, step: Floats, log_p: float) -> Floats | None:
    """Return a point along the step whose log density exceeds `log_p`, or None if none does."""
    for _ in range(10):
        trials = point + _STEP_SHARES[:, None] * step
        values = target.log_density(trials)
        if values.max() > log_p:
            return trials[values.argmax()]
        step = step * _STEP_SHARES[-1] / 2
    return None
