"""Repair for a posterior whose mass passes to another mode once some observations are left out.

No draw need lie in that mode, so Pareto k shows nothing and no local move finds it. Both
normalising constants are then estimated by importance sampling from a mixture over the modes.
"""

import math
from collections.abc import Sequence

import numpy as np

from heldout.core.logspace import log_mean_exp, log_sum_exp, softmax
from heldout.core.modes.newton import Mode
from heldout.core.modes.search import Differenced, draw_shares, mass_shares, polished
from heldout.core.pareto import k_threshold
from heldout.core.samplers.chains import RunLength, unobserved
from heldout.core.samplers.independence import covering, independence
from heldout.core.samplers.proposals import WeightedSample
from heldout.core.smoothing import smooth
from heldout.core.types import Flags, Floats
from heldout.models.contract import OfPoints
from heldout.repair.posteriors import LogRatio, Particles, PosteriorPair, RepairError

# A mode with a smaller share of the draws than this is too rare for importance sampling.
_RARE_SHARE = 0.05
# A share of the mass this large, once in the wrong mode, is worth a closer look.
_TELLING_SHARE = 3e-3
# A mode with less mass than this gets no part of a proposal.
_NEGLIGIBLE_SHARE = 1e-6
# Points about each mode to estimate its tilt, and importance draws for each posterior.
_PROBES, _DRAWS = 200, 4000


def probes(modes: Sequence[Mode]) -> Floats:
    """Return some points about each mode, one mode after another, for `shifts_mode`."""
    standard = np.random.default_rng(0).standard_normal((_PROBES, len(modes[0].shape.centre)))
    return np.vstack([mode.shape.place(standard) for mode in modes])


def shifts_mode(modes: Sequence[Mode], points: Floats, tilts: Floats) -> Flags:
    """Tell, for each tilt, whether it moves mass to a mode that few of the `points` are in.

    `tilts` is shaped (probe, tilt), and holds the values of each at `probes(modes)`.
    """
    by_mode = np.nan_to_num(
        tilts.reshape(len(modes), _PROBES, -1), nan=-1e300, posinf=1e300, neginf=-1e300
    )
    # The normal formula reaches further than the probes do, and errs toward a closer look.
    low, middle, high = np.quantile(by_mode, [0.16, 0.5, 0.84], axis=1)
    normal = middle + np.square(np.minimum(high - low, 1e100)) / 8
    gains = np.maximum(log_mean_exp(by_mode, axis=1), normal)
    visited = draw_shares(modes, points)
    rare = visited < _RARE_SHARE
    gains[~rare] = log_mean_exp(by_mode[~rare], axis=1)
    shares = softmax(np.array([mode.log_mass for mode in modes])[:, None] + gains)
    return np.asarray((shares[rare] > np.maximum(_TELLING_SHARE, 2 * visited[rare, None])).any(0))


def missed_share(log_density: OfPoints, modes: Sequence[Mode], points: Floats) -> float:
    """Return the share of the posterior's mass in modes that its draws all but miss."""
    visited = draw_shares(modes, points)
    if not (mass_shares(modes) > np.maximum(4 * visited, _TELLING_SHARE)).any():
        return 0.0
    rng, target = np.random.default_rng(0), _target(log_density, modes)
    proposal = covering(target, _heavy(modes), rng)
    drawn = proposal.draw(_DRAWS, rng)
    weights = softmax(target.log_density(drawn) - proposal.log_density(drawn))
    due = draw_shares(modes, drawn[rng.choice(_DRAWS, _DRAWS, p=weights)])
    return float(due[(due > _RARE_SHARE) & (visited < due / 4)].sum())


def modes_under(log_density: OfPoints, modes: Sequence[Mode]) -> list[Mode]:
    """Find where these modes have moved to under a changed density, heaviest first."""
    moved = polished(_target(log_density, modes), [mode.shape for mode in modes])
    if not moved:
        raise RepairError("the posterior has several modes, which could not be followed")
    return moved


def draws_over_modes(
    log_density: OfPoints, modes: Sequence[Mode], like: Floats, rng: np.random.Generator
) -> Floats:
    """Sample the density across all its modes, and return draws shaped as `like` is."""
    length, heavy = RunLength(*like.shape[:2]), _heavy(modes_under(log_density, modes))
    chains = independence(
        _target(log_density, modes), heavy, length, rng, unobserved, thrifty=False
    )
    if chains is None:
        raise RepairError("the posterior has several modes, which could not be sampled together")
    return chains.points


def across_modes(
    pair: PosteriorPair, modes: Sequence[Mode], particles: Particles, rng: np.random.Generator
) -> LogRatio | None:
    """Estimate the log ratio by importance sampling from mixtures over both posteriors' modes.

    Return None if Pareto k shows that the mixtures do not cover both.
    """
    densities: tuple[OfPoints, ...] = (pair.base, pair.tilted)
    runs = []
    for density in densities:
        heavy = _heavy(modes_under(density, modes))
        proposal = covering(_target(density, modes), heavy, rng)
        zeros = np.zeros(_DRAWS)
        runs.append((proposal, WeightedSample(proposal.draw(_DRAWS, rng), zeros, zeros)))
    points, _, less_log_q = WeightedSample.pooled(runs)
    before, after = (_target(d, modes).log_density(points) + less_log_q for d in densities)
    influence = softmax(after) - softmax(before)
    variance = float(influence @ influence)
    if not all(smooth(side).pareto_k <= k_threshold(len(side)) for side in (before, after)):
        return None
    return LogRatio(
        log_ratio=float(log_sum_exp(after) - log_sum_exp(before)),
        method="all_modes",
        influence=np.zeros(len(particles.points)),
        own_variance=variance,
        error=math.sqrt(variance),
        points=points,
        log_weights=after - log_sum_exp(after),
        highest_tilt=float(pair.evaluate(points).tilt.max()),
    )


def _heavy(modes: Sequence[Mode]) -> Sequence[Mode]:
    return modes[: (mass_shares(modes) > _NEGLIGIBLE_SHARE).sum()]


def _target(log_density: OfPoints, modes: Sequence[Mode]) -> Differenced:
    scales = [np.linalg.norm(mode.shape.root, axis=1) for mode in modes]
    return Differenced(log_density, np.min(scales, axis=0))
