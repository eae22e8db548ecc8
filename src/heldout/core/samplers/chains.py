"""What every sampler is asked for, and what it returns."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from heldout.core.modes.newton import Mode
from heldout.core.types import Floats

Advance = Callable[[float], None]
"""A function that is told each share of the work as it is done. A run's shares add up to 1."""


class Sampler(StrEnum):
    """The built-in samplers, by the names under which they are printed and saved."""

    EXACT = "exact sampler"
    INDEPENDENCE = "independence sampler"
    HAMILTONIAN = "Hamiltonian Monte Carlo"
    SPARSE = "sparse Hamiltonian sampler"
    HORSESHOE = "the horseshoe sampler"
    RANDOM_WALK = "random-walk Metropolis"
    LAPLACE = "Laplace approximation"

    @property
    def follows_trajectories(self) -> bool:
        """Whether its work is mostly gradients, at a few points at a time."""
        return self in (Sampler.HAMILTONIAN, Sampler.SPARSE)

    @property
    def in_a_sentence(self) -> str:
        """Its name as it follows "fitted by"."""
        bare = (Sampler.HAMILTONIAN, Sampler.HORSESHOE, Sampler.RANDOM_WALK)
        return self.value if self in bare else f"the {self.value}"


class RunLength(NamedTuple):
    """How many chains to run, and how many draws to keep from each."""

    chains: int
    draws: int
    warmup: int | None = None
    """This many steps of each chain are not kept. None lets the sampler choose."""


class Chains(NamedTuple):
    """A sampler's draws, and what it knows of their quality."""

    points: Floats
    """The unconstrained draws, as (chain, draw, dim)."""
    sampler: Sampler
    acceptance: float
    evaluations: int
    """The density was evaluated this many times, which is the cost of running again."""
    log_q: Floats | None = None
    """Points from an approximation have this log density under it, as (chain, draw)."""
    modes: tuple[Mode, ...] = ()
    """These are the posterior's modes, heaviest first, if they were sought."""
    divergences: int = 0
    """This many of the kept draws follow a trajectory that diverged."""
    missed_share: float = 0.0
    """Modes that are known, but are not among `modes` and were not visited, hold this much mass."""


def unobserved(share: float) -> None:
    """Ignore progress: the `Advance` of a run that shows no bar."""
