"""How much work repairs may take. It is counted, not timed, so a seed gives the same result."""

import math
from dataclasses import dataclass, replace

from heldout.core.types import Floats
from heldout.models.model import Model
from heldout.repair.posteriors import PosteriorPair

# In the units of `Evaluation.term_work`: about 20 and 5 seconds.
_NEEDED_WORK, _OPTIONAL_WORK = 4e9, 1e9
# For a costly model, needed repairs may instead take this many runs of its sampler, or this many
# passes over its draws.
_NEEDED_RUNS, _NEEDED_PASSES = 5, 40
# A sampler is quick if it runs in about half a second.
_QUICK_RUN = 1e8


class BudgetSpent(BaseException):
    """A repair has used up its share. No handler of a model's own errors may swallow this."""


def needed_work(model: Model) -> float:
    """Return the budget for the repairs without which a score is unreliable."""
    return max(_NEEDED_WORK, _NEEDED_RUNS * model.sampling_work, _NEEDED_PASSES * model.pass_work)


def optional_work(model: Model) -> float:
    """Return the budget for making a sound score more precise."""
    return max(_OPTIONAL_WORK, model.sampling_work / 2)


def refits_quickly(model: Model) -> bool:
    """Tell whether new draws take so little work that moment matching is not worth trying first."""
    return model.refit is not None and model.sampling_work < _QUICK_RUN


@dataclass
class Meter:
    """Counts the work of one repair, and raises `BudgetSpent` before it passes the limit."""

    model: Model
    limit: float = math.inf
    spent: float = 0.0

    def watching(self, pair: PosteriorPair) -> PosteriorPair:
        """Return the same posteriors, with each evaluation and refit charged to this meter."""

        def base(points: Floats) -> Floats:
            self._charge(len(points) * self.model.point_work)
            return pair.base(points)

        def refit(seed: int) -> Floats:
            assert pair.refit is not None
            self._charge(self.model.sampling_work)
            return pair.refit(seed)

        return replace(pair, base=base, refit=pair.refit and refit)

    def _charge(self, work: float) -> None:
        if self.spent + work > self.limit:
            raise BudgetSpent
        self.spent += work
