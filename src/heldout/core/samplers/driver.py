"""The warm-up and the sampling loop of every sampler that tunes itself.

As in Stan, warm-up runs in windows. Step sizes adapt at every iteration, and after each window but
the last the sampler fits its approximation of the posterior to the points just visited.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from heldout.core.mixing import effective_size, rank_normalised
from heldout.core.samplers.chains import Advance, RunLength
from heldout.core.types import Floats, Indices

# The windows grow, since each starts nearer the posterior. The last only settles the step sizes.
_WINDOW_SHARES = (0.16, 0.24, 0.4, 0.2)
# At this gain, the twelve iterations of a first window can shrink a step a hundredfold.
_GAIN = 1.5
# A chain that accepts under this share of what the median chain does is taken to be stuck.
_STUCK = 0.2

Rates = dict[str, Floats]
"""The chance that each chain had of accepting each move of one iteration, by the move's name."""


@dataclass
class StepSize:
    """The size of one move's steps, which warm-up steers towards an acceptance rate of `aim`."""

    value: float
    aim: float
    longest: float
    shortest: float = 0.0

    def adapt(self, acceptance: float, iteration: int) -> None:
        """Take a Robbins-Monro step on the log scale. `iteration` counts from 0 in each window."""
        change = _GAIN * (acceptance - self.aim) / math.sqrt(iteration + 2)
        self.value = min(max(self.value * math.exp(change), self.shortest), self.longest)


class Ensemble(Protocol):
    """Chains that step together, so that they share each call of the density."""

    points: Floats
    """The current point of each chain, as (chain, dim)."""

    @property
    def steps(self) -> Mapping[str, StepSize]:
        """The step size of each move. One move is named "hamiltonian"."""

    def iterate(self) -> Rates:
        """Move every chain."""

    def reshape(self, visited: Floats) -> None:
        """Fit the sampler's approximation of the posterior to (n, dim) draws."""

    def select(self, chains: Indices) -> None:
        """Go on with these chains, which may repeat, in place of the current ones."""


def warm_up(ensemble: Ensemble, n_iterations: int) -> None:
    """Tune the step sizes and the approximation in about this many iterations."""
    for share in _WINDOW_SHARES[:-1]:
        ensemble.reshape(tune_steps(ensemble, round(share * n_iterations)))
    tune_steps(ensemble, round(_WINDOW_SHARES[-1] * n_iterations))


def tune_steps(ensemble: Ensemble, n_iterations: int) -> Floats:
    """Run one window of warm-up, and return the points of its last two thirds as (n, dim)."""
    visited, accepted = [], np.zeros(len(ensemble.points))
    for iteration in range(n_iterations):
        rates = ensemble.iterate()
        for move, rate in rates.items():
            ensemble.steps[move].adapt(float(rate.mean()), iteration)
        if iteration >= n_iterations // 3:
            visited.append(ensemble.points.copy())
            accepted += rates["hamiltonian"]
    # A chain that started where the density falls steeply would stay there, so it is replaced.
    if (stuck := accepted < _STUCK * np.median(accepted)).any():
        ensemble.select(np.where(stuck, accepted.argmax(), np.arange(len(stuck))))
    return np.concatenate(np.array(visited)[:, ~stuck])


def sample(
    ensemble: Ensemble,
    length: RunLength,
    advance: Advance,
    *,
    enough: float = 0.0,
    most_thinning: int = 1,
) -> tuple[Floats, float]:
    """Return (chain, draw, dim) draws, and the acceptance rate of the Hamiltonian move.

    If the ensemble has more chains than `length` asks for, each is several short ones end to end.
    Until every coordinate has `enough` effective draws, the run is continued and thinned, to at
    most `most_thinning` times its length.
    """
    n_runs, dim = ensemble.points.shape
    n_iterations = math.ceil(length.chains * length.draws / n_runs)
    pieces, acceptance = [], 0.0
    for thinning in range(1, most_thinning + 1):
        pieces.append(np.empty((n_runs, n_iterations, dim)))
        for iteration in range(n_iterations):
            acceptance += float(ensemble.iterate()["hamiltonian"].mean()) / n_iterations
            pieces[-1][:, iteration] = ensemble.points
            advance((thinning == 1) / n_iterations)
        thinned = pieces[0] if thinning == 1 else np.hstack(pieces)[:, thinning - 1 :: thinning]
        draws = thinned.reshape(length.chains, -1, dim)[:, : length.draws]
        if thinning == most_thinning or least_effective_size(draws) >= enough:
            break
    return np.ascontiguousarray(draws), acceptance / len(pieces)


def least_effective_size(draws: Floats) -> float:
    """Return the lowest bulk effective sample size of any coordinate of (chain, draw, dim)."""
    return min(effective_size(rank_normalised(one)) for one in np.moveaxis(draws, -1, 0))


def acceptance_chance(log_ratio: Floats) -> Floats:
    """Return min(1, ratio) for Metropolis's log ratios, and 0 where the density broke down."""
    return np.exp(np.minimum(np.where(log_ratio < np.inf, log_ratio, -np.inf), 0))
