"""Searching a log density for all of its modes, from dispersed starts."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from heldout.core.logspace import softmax
from heldout.core.modes.newton import Ellipsoid, Mode, Target, find_mode
from heldout.core.types import Flags, Floats

MOST_MODES = 8
"""Only the heaviest are kept, since every later step does some work for each."""
# All starts take at most this many steps, and the highest few ends go on to Newton's method.
_MOST_STEPS, _MOST_POLISHED = 120, 16
# Radii are in SDs of the known mode. A start rests when a step promises less log density than this.
_FIRST_RADIUS, _LEAST_RADIUS, _LEAST_GAIN = 1.0, 1e-6, 1e-3
# A point within this many SDs of a mode is on its slope.
_SAME_MODE = 1.5
_DIFFERENCE = 1e-4
# Newton's method allows for rounding. In a log density this large that exceeds 1, so a place on a
# cliff, as where an exponential takes over, can pass for a further mode.
_UNRESOLVED = 1e14


@dataclass(frozen=True)
class Differenced:
    """A log density that is -inf where it breaks down. A missing gradient comes by differences."""

    function: Callable[[Floats], Floats]
    scales: Floats
    gradient: Callable[[Floats], Floats] | None = None

    def log_density(self, points: Floats) -> Floats:
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(self.function(points), dtype=np.float64)
        except Exception:  # A user's function may raise anything so far from its draws.
            return np.full(len(points), -np.inf)
        return np.where(values < np.inf, values, -np.inf)

    def with_gradient(self, points: Floats) -> tuple[Floats, Floats]:
        if self.gradient is not None:
            # A user's function may raise anything, and differences then find where it does not.
            with suppress(Exception), np.errstate(all="ignore"):
                gradients = np.array(self.gradient(points), dtype=np.float64)
                # Stan's is zero where it cannot be computed, and that must not pass for a mode.
                if gradients.any(axis=1).all():
                    return self.log_density(points), gradients
        steps = _DIFFERENCE * self.scales
        moves = np.vstack([np.zeros(len(steps)), np.diag(steps)])
        values = self.log_density(np.concatenate(points[:, None] + moves)).reshape(len(points), -1)
        with np.errstate(invalid="ignore"):
            return values[:, 0], (values[:, 1:] - values[:, :1]) / steps


def find_modes(target: Target, starts: Floats, known: Mode) -> list[Mode]:
    """Return the modes that (n, dim) starts lead to, heaviest first.

    `known` is an earlier search's result. It sets the scale, and is included if it was found.
    """
    ends = _ascend_together(target, starts, known)
    guesses = [Ellipsoid(end, known.shape.root) for end in ends]
    return polished(target, guesses, [known] if known.found else [])


def polished(
    target: Target, guesses: Iterable[Ellipsoid], found: Sequence[Mode] = ()
) -> list[Mode]:
    """Return the distinct modes near some guesses, with those already found, heaviest first."""
    modes, n_tried = list(found), 0
    for guess in guesses:
        if n_tried == _MOST_POLISHED or _near(guess.centre[None], modes)[0]:
            continue
        n_tried += 1
        mode = find_mode(target, guess, tolerance=1e-3)
        is_rounding = bool(modes) and abs(mode.log_density) > _UNRESOLVED
        if mode.found and not is_rounding and not _near(mode.shape.centre[None], modes)[0]:
            modes.append(mode)
    return sorted(modes, key=lambda mode: -mode.log_mass)[:MOST_MODES]


def mass_shares(modes: Sequence[Mode]) -> Floats:
    """Return each mode's share of the mass, by Laplace's approximation."""
    return softmax(np.array([mode.log_mass for mode in modes]))


def draw_shares(modes: Sequence[Mode], points: Floats) -> Floats:
    """Return each mode's share of the points, giving each to the likeliest of their t(4) shapes."""
    costs = [
        (points.shape[1] + 4) / 2 * np.log1p(mode.shape.squared_distance(points) / 4)
        + mode.shape.log_volume
        for mode in modes
    ]
    return np.bincount(np.argmin(costs, axis=0), minlength=len(modes)) / len(points)


def _near(points: Floats, modes: Sequence[Mode]) -> Flags:
    near = np.zeros(len(points), dtype=bool)
    for mode in modes:
        near |= mode.shape.squared_distance(points) < _SAME_MODE**2
    return near


@np.errstate(all="ignore")
def _ascend_together(target: Target, starts: Floats, known: Mode) -> Floats:
    """Return where each start comes to rest, highest first, by BFGS steps within a trust radius.

    All starts share each call of the target. The radius keeps a start from leaping to the slope
    of a higher mode.
    """
    root, points = known.shape.root, starts.copy()
    log_p, slopes = target.with_gradient(points)
    slopes = slopes @ root
    inverses = np.tile(np.eye(len(root)), (len(points), 1, 1))
    radii = np.full(len(points), _FIRST_RADIUS)
    usable = np.isfinite(log_p) & np.isfinite(slopes).all(axis=1)
    moving = np.flatnonzero(usable)
    for _ in range(_MOST_STEPS):
        newton = np.einsum("nij,nj->ni", inverses[moving], slopes[moving])
        going = (np.vecdot(newton, slopes[moving]) > _LEAST_GAIN) & (radii[moving] > _LEAST_RADIUS)
        going &= ~_near(points[moving], [known] if known.found else [])
        moving, newton = moving[going], newton[going]
        if len(moving) == 0:
            break
        lengths = np.minimum(np.linalg.norm(newton, axis=1), radii[moving])
        steps = newton * (lengths / np.linalg.norm(newton, axis=1))[:, None]
        trials = points[moving] + steps @ root.T
        new_log_p, new_slopes = target.with_gradient(trials)
        new_slopes = new_slopes @ root
        better = (new_log_p > log_p[moving]) & np.isfinite(new_slopes).all(axis=1)
        radii[moving] = np.where(better, np.maximum(2 * lengths, radii[moving]), lengths / 4)
        taken = moving[better]
        falls = slopes[taken] - new_slopes[better]
        inverses[taken] = _updated(inverses[taken], steps[better], falls)
        points[taken], log_p[taken] = trials[better], new_log_p[better]
        slopes[taken] = new_slopes[better]
    return points[usable][np.argsort(-log_p[usable], kind="stable")]


def _updated(inverses: Floats, steps: Floats, falls: Floats) -> Floats:
    """Update inverse Hessians by BFGS (Nocedal and Wright 2006, eq. 6.17).

    Where the slope did not fall, the steps lengthen.
    """
    curvature = np.vecdot(steps, falls)[:, None, None]
    turned = inverses @ falls[:, :, None] / curvature
    along = steps[:, :, None] * (1 + falls[:, None] @ turned) / (2 * curvature) - turned
    half = along * steps[:, None]
    updated = inverses + half + half.mT
    return np.where(curvature > 1e-12, updated, 2 * inverses)
