"""Telling the divergences that can bias a run from those that only meet the edge of the support.

A parameter that is declared without its bounds lets a trajectory step to where the density is zero.
Stan flags that as a divergence, but rejecting the step is exactly right, and no smaller step would
prevent it. Stan does not say which kind it saw, so trajectories are run again here and watched.
"""

import re

import numpy as np

from heldout.core.types import Floats
from heldout.models.adapters.stan.running.engine import Engine
from heldout.models.adapters.stan.running.nuts import Run
from heldout.results.finding import Finding
from heldout.sources.sampler_findings import finding_of_divergences

# With this many trajectories from each chain, a kind that makes up 5% of the failures is seen.
_REPLAYS, _FEWEST_AT_EDGE = 100, 60
# An accurate trajectory has an energy error of about 1. Stan itself waits for 1,000.
_LARGEST_ENERGY_ERROR = 10
# Stan's words for an argument out of range. A NaN or a solver's failure is no true edge.
_OUT_OF_RANGE = re.compile(r"^$| is -?[\d.]+(e[+-]\d+)?, but must be")


def may_bias(run: Run, engine: Engine) -> bool:
    """Tell whether a run has too many divergences, which no edge of the support explains."""
    finding = finding_of_divergences(int(run.diverged.sum()), run.diverged.size)
    return finding is not None and finding.casts_doubt and not _all_at_edge(run, engine)


def divergences_of(run: Run, *, are_biasing: bool, advice: str) -> Finding | None:
    """Return a finding about a run's divergences, given whether they `may_bias` it."""
    n_divergent = int(run.diverged.sum())
    finding = finding_of_divergences(n_divergent, run.diverged.size, advice)
    if finding is None or not finding.casts_doubt or are_biasing:
        return finding
    return Finding(
        "undeclared_bounds",
        f"{n_divergent:,} of {run.diverged.size:,} draws ended in a divergence, but only by "
        "stepping to values that the program rules out, which does not bias the draws. Declare "
        "the parameters' bounds, and it will sample faster.",
    )


def _all_at_edge(run: Run, engine: Engine) -> bool:
    """Tell whether many trajectories from the divergent draws end at an edge, and none explodes."""
    rng, n_at_edge = np.random.default_rng(0), 0
    for points, diverged, step, lengths in zip(
        run.points, run.diverged, run.step_size[:, -1], run.n_gradients, strict=True
    ):
        starts = rng.choice(points[diverged] if diverged.any() else points, _REPLAYS)
        ends = _ends_outside(engine, starts, step * points.std(axis=0), int(lengths.max()), rng)
        if ends is None or not all(_OUT_OF_RANGE.search(engine.complaint(one)) for one in ends):
            return False
        n_at_edge += len(ends)
    return n_at_edge >= _FEWEST_AT_EDGE


def _ends_outside(
    engine: Engine, points: Floats, steps: Floats, n_steps: int, rng: np.random.Generator
) -> Floats | None:
    """Run leapfrog trajectories, and return the points at which any left the support.

    Return None as soon as one loses its accuracy inside the support.
    """
    momentum = rng.standard_normal(points.shape)
    energy = np.square(momentum).sum(axis=1) / 2 - engine.log_density(points)
    gradient, outside = engine.gradient(points), []
    for _ in range(n_steps):
        momentum = momentum + steps / 2 * gradient
        points = points + steps * momentum
        log_density, gradient = engine.log_density(points), engine.gradient(points)
        momentum += steps / 2 * gradient
        inside = np.isfinite(log_density)
        outside.append(points[~inside])
        points, momentum, gradient = points[inside], momentum[inside], gradient[inside]
        energy = energy[inside]
        error = np.square(momentum).sum(axis=1) / 2 - log_density[inside] - energy
        if (error > _LARGEST_ENERGY_ERROR).any():
            return None
    return np.concatenate(outside)
