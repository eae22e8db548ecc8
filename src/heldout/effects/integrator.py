"""A model's terms and density with its local effects integrated out, at any points."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.effects.sets import Sets
from heldout.models.failures import Abandoned
from heldout.models.model import Model

NO_ROWS = np.arange(0)
_PROBES = 8
# A batch of this many values stays near the processor.
_BATCH_VALUES = 2**18
# In the units of `Evaluation.term_work`, this is our own work for each term that a call returns.
_ROW_WORK = 4
_LARGEST_LOG_DENSITY = 1e9

Questions = Sequence[tuple[Sets, Indices]]
"""Each holds the `sets` and the `omitted` of a call of `given_rest`. The last omits nothing."""


class NotIntegrated(Abandoned):
    """A check has failed. The message is quoted in a finding."""


class Checked(NamedTuple):
    integrator: "Integrator"
    error: float
    """This estimates the integrals' error in the total."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Integrator(ABC):
    """An integrator takes points that have only the `kept` coordinates of the model's."""

    model: Model
    kept: Indices

    @property
    def tied(self) -> bool:
        """It is true if each effect is integrated given the others, so that all must be kept."""
        return len(self.kept) == self.model.n_params

    @property
    def probes(self) -> Floats:
        """These few draws are where the integrator is checked."""
        draws = self.model.flat_points
        return draws[probe_draws(len(draws))][:, self.kept]

    @property
    @abstractmethod
    def description(self) -> str:
        """It names the effects, for a finding."""

    @property
    @abstractmethod
    def groups(self) -> Indices:
        """Given a point, observations with different numbers here are independent."""

    @property
    @abstractmethod
    def point_work(self) -> float:
        """This is the work of the integrals at one point."""

    @abstractmethod
    def checked(self, questions: Questions) -> Checked | None:
        """Return an integrator that answers these well, or None if this misdescribes the model."""

    @abstractmethod
    def given_rest(
        self, points: Floats, sets: Sets, omitted: Indices, *, with_density: bool = False
    ) -> Floats:
        """Return the log-likelihood of each set of observations, given the rest but `omitted`.

        Either the sets all lie among the omitted observations, or none is omitted. A value is NaN
        where its integral fails. If `with_density`, none is omitted, and a last column holds the
        marginal log density, which needs the same integrals.
        """

    @abstractmethod
    def drawn_without(
        self, points: Floats, sets: Sets, rng: np.random.Generator
    ) -> Iterator[tuple[Indices, Floats]]:
        """Yield some sets' rows, with the model's own points whose effects have not seen them."""

    @property
    def drawing_height(self) -> int:
        """`drawn_without` is to be given this many points at a time."""
        return batch_height(self._width / 8)

    @property
    @abstractmethod
    def _width(self) -> float:
        """The work at one point holds about this many values."""

    def completed(self, points: Floats) -> Floats:
        """Return the model's own points, with the effects as they are at its first draw."""
        whole = np.tile(self.model.flat_points[0], (len(points), 1))
        whole[:, self.kept] = points
        return whole

    def log_density(self, points: Floats) -> Floats:
        if self.tied:
            return self.model.log_density(points)
        values = self.given_rest(points, Sets.singly(NO_ROWS), NO_ROWS, with_density=True)[:, -1]
        return np.where(values < np.inf, values, -np.inf)

    def each(self, points: Floats, sets: Sequence[Indices], omitted: Indices) -> Floats:
        return self.given_rest(points, Sets.of(sets), omitted)

    def log_lik(self, points: Floats, indices: Indices) -> Floats:
        return self.given_rest(points, Sets.singly(indices), NO_ROWS)

    def joint(self, points: Floats, indices: Indices) -> Floats:
        return self.each(points, [indices], NO_ROWS)[:, 0]

    def _call_work(self) -> float:
        return self.model.call_work + _ROW_WORK * self.model.n_obs


def probe_draws(n_draws: int) -> Indices:
    """Return the few draws at which integrals are checked."""
    return np.linspace(0, n_draws - 1, _PROBES, dtype=np.intp)


def resolvable(log_density: Floats) -> Floats:
    """Mark as NaN the points so far out that rounding would swamp the differences taken there."""
    return np.where(np.abs(log_density) < _LARGEST_LOG_DENSITY, log_density, np.nan)


def batch_height(width: float) -> int:
    return max(int(_BATCH_VALUES / width), 1)


@np.errstate(all="ignore")
def in_batches(use: Callable[[Floats], Floats], points: Floats, width: float) -> Floats:
    """Apply a function to a few points at a time, when each needs `width` values."""
    height = batch_height(width)
    return np.concatenate([use(points[i : i + height]) for i in range(0, len(points), height)])
