"""Running the derived terms at a few points, with the user's data and with changed data."""

import numpy as np

from heldout.core.types import Array, Floats
from heldout.models.adapters.stan.analysis.cells import Cells
from heldout.models.adapters.stan.analysis.refusals import unsplittable
from heldout.models.adapters.stan.rewriting.terms import FACTS, Rewriter
from heldout.models.adapters.stan.running.data import data_values
from heldout.models.adapters.stan.running.engine import Data, Engine, StanError
from heldout.support.errors import InputError

Facts = dict[str, Floats]
"""These are the terms and the FACTS by name, each as (point, cell)."""

_MOST_JOINT_CELLS = 1000
_MOST_CATEGORIES = 100


class Inspection:
    """An inspection holds what the terms are at some points of positive density."""

    def __init__(self, cells: Cells, posterior: Engine, points: Floats) -> None:
        self.cells, self.outcomes, self.program = cells, cells.outcomes, cells.program
        self.posterior, self.data, self.points = posterior, posterior.data, points
        self.values = {one: data_values(self.program, self.data, one) for one in cells.depths}
        self.grids = {one: self.values[one].shape[:depth] for one, depth in cells.depths.items()}
        sizes = [int(np.prod(grid)) for grid in self.grids.values()]
        self.n_cells = sum(sizes)
        places = np.split(np.arange(self.n_cells), np.cumsum(sizes)[:-1])
        self.places = dict(zip(self.grids, places, strict=True))
        """These are the places of each outcome's cells among all the cells."""
        if cells.joint and self.n_cells > _MOST_JOINT_CELLS:
            raise self.refusal(
                cells.joint[0].outcome,
                f"more than {_MOST_JOINT_CELLS:,} correlated elements, too many to score each "
                "given the rest",
            )
        self._code = Rewriter(cells).terms(inspecting=True)
        self.facts = self._facts_under(self.data)
        self.reached = self.facts["reached"][0] > 0

    def changed(self, variable: str, values: Array) -> Facts | None:
        """Inspect other values of one variable, or return None if the program rejects them."""
        try:
            facts = self._facts_under({**self.data, variable: values})
        except StanError:
            return None
        return None if np.isnan(facts["reached"]).any() else facts

    def changed_outcome(self, outcome: str, variable: str, values: Array) -> Array:
        """Return an outcome as the program computes it from other values of one variable."""
        return data_values(self.program, {**self.data, variable: values}, outcome)

    def source(self, outcome: str) -> str | None:
        """Return the variable of the data that has an entry for each of an outcome's cells."""
        grid = self.grids[outcome]
        sources = self.outcomes.sources(outcome) & set(self.data)
        found = [one for one in sources if np.shape(self.data[one])[: len(grid)] == grid]
        return found[0] if len(found) == 1 else None

    def is_normalised(self, outcome: str) -> bool:
        """A term that is written by hand may lack constants, so add up its probabilities."""
        own, values = self.places[outcome], self.values[outcome]
        if outcome not in self.data or values.dtype.kind != "i" or values.size != len(own):
            return False
        seen = values.ravel()[self.reached[own]]
        if np.ptp(seen) >= _MOST_CATEGORIES:
            return False
        total = np.zeros((len(self.points), len(own)))
        for value in range(seen.min(), seen.max() + 1):
            if facts := self.changed(outcome, np.full_like(values, value)):
                total += np.nan_to_num(np.exp(facts["terms"]) * facts["reached"])[:, own]
        return np.allclose(total[:, self.reached[own]], 1, rtol=0, atol=1e-8)

    def refusal(self, outcome: str, problem: str, remedy: str = "") -> InputError:
        line = self.cells.shares_of(outcome)[0].piece.line
        return unsplittable(line, f"gives {outcome!r} {problem}", remedy)

    def _facts_under(self, data: Data) -> Facts:
        engine, points = Engine(self._code, data), self.points
        if data is not self.data and self.outcomes.bounded_by(*self.places):
            # The parameters must keep their values, though their bounds move with the data.
            points = engine.unconstrain(self.posterior.constrain(points))
        values, n = engine.generated(points), self.n_cells
        return {fact: values[:, at * n : (at + 1) * n] for at, fact in enumerate(("terms", *FACTS))}
