"""A model's terms and density with its local effects integrated out, at any points."""

import math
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
# Each check costs a few hundred calls of the model at this many draws.
_PROBES = 8
# A batch of this many values stays near the processor.
_BATCH_VALUES = 2**18
# In the units of `Evaluation.term_work`, this is our own work for each term that a call returns.
_ROW_WORK = 4
# Rounding is then 1e-7, which second differences over a step of 0.005 magnify to about 0.01.
_LARGEST_LOG_DENSITY = 1e9

Questions = Sequence[tuple[Sets, Indices]]
"""The `sets` and `omitted` of each call of `given_rest` that is planned. The last omits nothing."""


class NotIntegrated(Abandoned):
    """The effects cannot be integrated out. The message says why, and a finding quotes it."""


class Checked(NamedTuple):
    """An integrator that has passed its checks."""

    integrator: "Integrator"
    error: float
    """The estimated error of its integrals in the total elpd."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Integrator(ABC):
    """A way to integrate out a model's local effects.

    Its methods take points that hold only the `kept` coordinates, which are the other parameters.
    """

    model: Model
    kept: Indices
    left: Floats | None = None
    """Under `counts=`, the weight that each row keeps when one of its units is left out."""

    @property
    def tied(self) -> bool:
        """Whether each effect is integrated given the other effects, so that all are kept."""
        return len(self.kept) == self.model.n_params

    @property
    def single_peaked(self) -> bool:
        """Whether the checks showed that the effects keep one peak, whichever set is left out."""
        return False

    @property
    def probes(self) -> Floats:
        """The kept coordinates of the few draws at which the integrator is checked."""
        draws = self.model.flat_points
        return draws[probe_draws(len(draws))][:, self.kept]

    @property
    @abstractmethod
    def description(self) -> str:
        """The effects, named for a finding, as in '80 local effects'."""

    @property
    @abstractmethod
    def groups(self) -> Indices:
        """A number for each observation. Given a point, those that differ are independent."""

    @property
    @abstractmethod
    def point_work(self) -> float:
        """The work of all the integrals at one point, in the units of `Evaluation.term_work`."""

    @abstractmethod
    def checked(self, questions: Questions) -> Checked | None:
        """Check at the probes that these `given_rest` calls are accurate.

        Return the integrator to use, which may have a finer rule, or None if the model does not
        have the structure that this one assumes.
        """

    @abstractmethod
    def reweighted(
        self,
        points: Floats,
        sets: Sets,
        changes: Floats,
        weights: Floats | None,
        *,
        with_density: bool = False,
    ) -> Floats:
        """Return how the marginal log density changes when each set's weights do, as (point, set).

        The likelihood has these `weights`, or all ones if they are None. `changes` is added to
        them, and has a value for each of `sets.rows`. Sets may overlap. A value is NaN where its
        integral fails. If `with_density`, the weights are the model's, and a last column holds the
        marginal log density, which needs the same integrals.
        """

    def between(
        self,
        points: Floats,
        sets: Sets,
        changes: tuple[Floats, Floats],
        weights: Floats | None,
        *,
        with_density: bool = False,
    ) -> tuple[Floats, Floats, Floats]:
        """Return `reweighted` for two lots of changes, and any density, from the same integrals."""
        both, joined = Sets(np.tile(sets.rows, 2), np.tile(sets.sizes, 2)), np.concatenate(changes)
        moved = both.keeping(joined != 0)
        wanted = np.flatnonzero(moved.sizes)
        found = self.reweighted(
            points, moved.take(wanted), joined[joined != 0], weights, with_density=with_density
        )
        values = np.zeros((len(points), len(both)))
        values[:, wanted] = found[:, : len(wanted)]
        return values[:, : len(sets)], values[:, len(sets) :], found[:, len(wanted) :]

    def given_rest(
        self, points: Floats, sets: Sets, omitted: Indices, *, with_density: bool = False
    ) -> Floats:
        """Return each set's log-likelihood given the other observations, as (point, set).

        The `omitted` observations are not among those that are given. Either the sets all lie among
        them, or none is omitted. A value is NaN where its integral fails. If `with_density`, none
        is omitted, and a last column holds the marginal log density, which needs the same
        integrals. The other observations keep the model's weights, and each set is unweighted.
        """
        weights = self.weights_without(omitted)
        held = np.ones(len(sets.rows)) if weights is None else weights[sets.rows]
        absent, present, density = self.between(
            points, sets, (-held, 1 - held), weights, with_density=with_density
        )
        return np.hstack([present - absent, density])

    def weights_without(self, rows: Indices, left: Floats | None = None) -> Floats | None:
        """Return the model's weights, with these rows' at 0 or at their value in `left`."""
        if len(rows) == 0:
            return self.model.weights
        weights = self.model.weight_of(np.arange(self.model.n_obs))
        weights[rows] = 0 if left is None else left[rows]
        return weights

    @abstractmethod
    def drawn_without(
        self, points: Floats, sets: Sets, rng: np.random.Generator, repeats: int = 1
    ) -> Iterator[tuple[Indices, Floats]]:
        """Draw the effects from their posterior without each set, to predict that set.

        Yield the numbers of some sets, with the model's whole points that hold such draws. Each
        of `points` gives `repeats` of them in a row.
        """

    @property
    def drawing_height(self) -> int:
        """How many draws to ask of `drawn_without` at a time, to bound its memory."""
        return batch_height(self._width / 8)

    @property
    @abstractmethod
    def _width(self) -> float:
        """About how many values are held in memory for each point."""

    def for_modes(self) -> "Integrator":
        """Return an integrator whose density is smooth enough to give a mode's curvature."""
        return self

    def finer(self) -> "Integrator":
        """Return a more exact integrator, against which this one's error can be measured."""
        return self

    @property
    def log_constant(self) -> float:
        """What `log_density` lacks of the log integral over the effects, or NaN if it is not known.

        Scores need the density only up to a constant. A marginal likelihood needs the constant too.
        """
        return math.nan

    def completed(self, points: Floats) -> Floats:
        """Return the model's own points, with the effects as they are at its first draw."""
        whole = np.tile(self.model.flat_points[0], (len(points), 1))
        whole[:, self.kept] = self.restricted(points)
        return whole

    def restricted(self, points: Floats) -> Floats:
        """Return the kept coordinates of points that may be the model's whole ones."""
        return points[:, self.kept] if points.shape[1] == self.model.n_params else points

    def log_density(self, points: Floats) -> Floats:
        """Return the log posterior of the kept coordinates, or -inf where an integral fails."""
        if self.tied:
            return self.model.log_density(points)
        values = self.given_rest(points, Sets.singly(NO_ROWS), NO_ROWS, with_density=True)[:, -1]
        return np.where(values < np.inf, values, -np.inf)

    def each(self, points: Floats, sets: Sequence[Indices], omitted: Indices) -> Floats:
        """Return `given_rest` for a list of sets."""
        return self.given_rest(points, Sets.of(sets), omitted)

    def log_lik(self, points: Floats, indices: Indices) -> Floats:
        """Return each observation's log-likelihood given all the others, as (point, index)."""
        return self.given_rest(points, Sets.singly(indices), NO_ROWS)

    def joint(self, points: Floats, indices: Indices) -> Floats:
        """Return the log-likelihood of these observations together, given all the others."""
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
    """Return how many points make a batch, when each needs `width` values."""
    return max(int(_BATCH_VALUES / width), 1)


@np.errstate(all="ignore")
def in_batches(use: Callable[[Floats], Floats], points: Floats, width: float) -> Floats:
    """Apply a function to a few points at a time, when each needs `width` values."""
    height = batch_height(width)
    return np.concatenate([use(points[i : i + height]) for i in range(0, len(points), height)])
