"""Integrals and sums of many terms at once, each of which may have jumps and point masses.

The line is cut into panels of nine equally spaced nodes, and the panels with the largest errors are
halved. A panel's trapezoid sums at four step sizes are extrapolated in the square of the step: to
step 0 for an integral (Romberg's method), or to step 1 for a sum over whole numbers. The nodes
include the panel's ends, so a jump or a peak cannot hide between two panels.
"""

from typing import NamedTuple

import numpy as np

from heldout.core.types import Floats
from heldout.models.adapters.proof.outcome import Terms

_TOLERANCE = 1e-6
# A jump takes 20 halvings to reach the tolerance, and a peak 1e9 widths from its panel's end 30.
_ROUNDS, _HALVED_PER_ROUND = 50, 3
# No dropped constant is this large, so such a panel is part of an integral that diverges.
_LOG_HUGE = 30
# Reals are integrated in u = asinh(y / _TINY), the log of |y| on either side of 0. A density that
# is infinite at 0, or has heavy tails, then falls off exponentially.
_TINY = 1e-200
# A panel's ends are moved in by this much in u, which keeps them off point masses.
_INSET = 1e-11

_NODES = np.arange(9)
_STEPS = np.array([1, 2, 4, 8])
_TRAPEZOIDS = np.array([step * (_NODES % step == 0) for step in _STEPS]) / [2, *[1] * 7, 2]


class Masses(NamedTuple):
    """The parts of some integrals or sums. Each array is shaped (part, draw, observation)."""

    positions: Floats
    masses: Floats
    errors: Floats

    def between(self, low: Floats | float, high: Floats | float) -> tuple[Floats, Floats]:
        """Return the total from `low` to `high`, which must be limits, and a bound on its error."""
        inside = (low <= self.positions) & (self.positions <= high)
        return self.masses.sum(axis=0, where=inside), self.errors.sum(axis=0, where=inside)


class _Panels(NamedTuple):
    """Each array is (panel, draw, observation), but `logs`, which has the nine nodes first."""

    starts: Floats
    widths: Floats
    logs: Floats
    log_masses: Floats
    log_errors: Floats


@np.errstate(all="ignore")
def integrated(terms: Terms, edges: Floats) -> Masses:
    """Integrate exp(terms) between the outermost `edges`, shaped (edge, draw, observation)."""

    def integrand(u: Floats) -> Floats:
        y = _TINY * np.sinh(u)
        return terms(y) + np.log(np.hypot(y, _TINY))

    ends = np.sort(np.arcsinh(edges / _TINY), axis=0)
    widths = np.diff(ends, axis=0) - 2 * _INSET
    used = (widths > 0).any(axis=(1, 2))
    starts, widths = ends[:-1][used] + _INSET, np.maximum(widths[used], 0)
    panels = _refined(integrand, starts, widths, np.empty((0, *ends.shape[1:])), discrete=False)
    middles = _TINY * np.sinh(panels.starts + panels.widths / 2)
    parts = Masses(middles, np.exp(panels.log_masses), np.exp(panels.log_errors))
    return _with_ends(parts, np.exp(integrand(ends[[0, -1]])))


@np.errstate(all="ignore")
def summed(terms: Terms, limits: Floats, reach: float) -> Masses:
    """Sum exp(terms) over the whole numbers, term by term around each of the `limits`."""
    # Every width is a power of 2, so that halving keeps the nodes whole.
    upward = np.cumsum([8, 8, *4.0 ** np.arange(2, 15)])
    upward = upward[: np.searchsorted(upward, reach) + 1]
    ends = np.r_[-upward[::-1], 0, upward]
    ends = np.broadcast_to(ends[:, None, None], (len(ends), *limits.shape[1:]))
    panels = _refined(terms, ends[:-1], np.diff(ends, axis=0), limits, discrete=True)
    weights = _weights(panels.widths, slice(None), discrete=True)
    masses = np.where(weights > 0, weights * np.exp(panels.logs), 0)
    errors = np.broadcast_to(np.exp(panels.log_errors) / 9, masses.shape)
    parts = Masses(*map(np.concatenate, (_nodes(panels.starts, panels.widths), masses, errors)))
    return _with_ends(parts, reach * np.exp(terms(ends[[0, -1]])))


def _with_ends(parts: Masses, beyond: Floats) -> Masses:
    """Add what may lie beyond each end, as an error of the totals that go on to infinity."""
    ends = np.broadcast_to(np.array([-np.inf, np.inf])[:, None, None], beyond.shape)
    return Masses(
        *map(np.concatenate, zip(parts, (ends, np.zeros(beyond.shape), beyond), strict=True))
    )


def _refined(
    log_f: Terms, starts: Floats, widths: Floats, limits: Floats, *, discrete: bool
) -> _Panels:
    def at(nodes: Floats) -> Floats:
        return log_f(np.concatenate(nodes)).reshape(nodes.shape)

    panels = _measured(starts, widths, at(_nodes(starts, widths)), discrete)
    for _ in range(_ROUNDS):
        need = _need_of_halving(panels, limits, discrete)
        if not (need > np.log(_TOLERANCE)).any():
            break
        if discrete:
            # Stan must be loaded anew for other counts, so all draws are given the same.
            need = np.broadcast_to(need.max(axis=1, keepdims=True), need.shape)
        n_due = (need > np.log(_TOLERANCE)).sum(axis=0).max()
        worst = np.argsort(need, axis=0)[-min(n_due, _HALVED_PER_ROUND) :]
        start, width = (np.take_along_axis(one, worst, 0) for one in panels[:2])
        old = np.take_along_axis(panels.logs, worst[None], 1)
        between = _nodes(start + width / 16, width)[:-1]
        both = np.empty((17, *worst.shape))
        both[::2], both[1::2] = old, at(np.floor(between) if discrete else between)
        # Every term gains the same number of panels. One that has none to halve gains empty ones.
        halved = np.isfinite(np.take_along_axis(need, worst, 0))
        half = np.where(halved, width / 2, 0)
        left = _measured(start, width - half, np.where(halved, both[:9], old), discrete)
        for whole, part in zip(panels, left, strict=True):
            np.put_along_axis(whole, worst if part.ndim == 3 else worst[None], part, -3)
        right = _measured(start + half, half, both[8:], discrete)
        panels = _Panels(*(np.concatenate(pair, -3) for pair in zip(panels, right, strict=True)))
    return panels


def _need_of_halving(panels: _Panels, limits: Floats, discrete: bool) -> Floats:
    """Return the log of each panel's relative error, or -inf where halving cannot help."""
    log_masses = np.where(panels.log_masses < _LOG_HUGE, panels.log_masses, -np.inf)
    # A part of the line may be all that counts, so a large total excuses no error.
    log_total = np.minimum(np.logaddexp.reduce(log_masses, axis=0), 0)
    need = panels.log_errors - np.maximum(log_masses, log_total)
    need[~np.isfinite(log_masses)] = -np.inf
    for limit in limits:
        need[(panels.starts <= limit) & (limit <= panels.starts + panels.widths)] = 1
    return np.where(panels.widths > (8 if discrete else 100 * _INSET), need, -np.inf)


def _measured(starts: Floats, widths: Floats, logs: Floats, discrete: bool) -> _Panels:
    """Return the panels with their masses, and their errors as judged from every second node."""
    logs = np.where(widths > 0, logs, -np.inf)
    top = np.nan_to_num(logs.max(axis=0), neginf=0)
    values = np.exp(np.minimum(logs - top, 0))
    fine, coarse = (
        (_weights(widths, steps, discrete) * values).sum(axis=0)
        for steps in (slice(None), slice(1, None))
    )
    errors = np.where(discrete & (widths <= 8), 0, np.abs(fine - coarse))
    return _Panels(starts.copy(), widths.copy(), logs, top + np.log(fine), top + np.log(errors))


def _weights(widths: Floats, steps: slice, discrete: bool) -> Floats:
    """Return each node's weight, from Lagrange's polynomial through these trapezoid sums."""
    squares, spacing = _STEPS[steps] ** 2, widths / 8
    target = np.maximum(spacing, 1) ** -2 if discrete else np.zeros((1,) * widths.ndim)
    shares = [
        np.prod([(target - other) / (own - other) for other in squares if other != own], axis=0)
        for own in squares
    ]
    weights = spacing * np.tensordot(_TRAPEZOIDS[steps].T, shares, 1)
    if discrete:
        # A panel sums its first node whole, and leaves its last to the next panel.
        weights[0] += 0.5 * (widths > 0)
        weights[-1] -= 0.5 * (widths > 0)
    return weights


def _nodes(starts: Floats, widths: Floats) -> Floats:
    return starts + np.multiply.outer(_NODES / 8, widths)
