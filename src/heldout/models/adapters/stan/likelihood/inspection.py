"""Running the derived terms at a few points, to learn which cells are observations."""

import numpy as np

from heldout.core.types import Floats
from heldout.models.adapters.stan.analysis.cells import Cells
from heldout.models.adapters.stan.analysis.refusals import unsplittable
from heldout.models.adapters.stan.rewriting.facts import FACTS
from heldout.models.adapters.stan.rewriting.terms import Rewriter
from heldout.models.adapters.stan.running.data import data_values
from heldout.models.adapters.stan.running.engine import Engine
from heldout.support.errors import InputError

_MOST_JOINT_CELLS = 1000


class Inspection:
    """An inspection holds what the terms are at some points of positive density.

    Attributes:
        values, grids: each outcome's data, and the shape of its cells.
        places: the positions of each outcome's cells among all the cells.
        censored: the positions of the censored observations that belong to no array.
        facts: the terms and the FACTS by name, each as (point, cell).
        reached: whether each cell is an observation.
    """

    def __init__(self, cells: Cells, posterior: Engine, points: Floats) -> None:
        self.cells, self.outcomes, self.program = cells, cells.outcomes, cells.program
        self.posterior, self.data, self.points = posterior, posterior.data, points
        self.values = {one: data_values(self.program, self.data, one) for one in cells.depths}
        self.grids = {one: self.values[one].shape[:depth] for one, depth in cells.depths.items()}
        ends = np.cumsum([0, *(np.prod(grid, dtype=np.intp) for grid in self.grids.values())])
        self.places = dict(zip(self.grids, map(np.arange, ends[:-1], ends[1:]), strict=True))
        if cells.joint and ends[-1] > _MOST_JOINT_CELLS:
            raise self.refusal(
                cells.joint[0].outcome,
                f"more than {_MOST_JOINT_CELLS:,} correlated elements, too many to score each "
                "given the rest",
            )
        # The last value that the program generates is the number of cells that it needed.
        n_cells = int(np.nanmax(self._generated(1)[:, -1])) if cells.censoring else ends[-1]
        self.censored = np.arange(ends[-1], n_cells)
        values = self._generated(len(self.censored))
        names = ("terms", *FACTS)
        self.facts = {one: values[:, at * n_cells :][:, :n_cells] for at, one in enumerate(names)}
        self.reached = self.facts["route"][0] > 0
        # A limit at the edge of the distribution's range censors nothing.
        self.reached[self.censored] = self.facts["terms"][:, self.censored].any(axis=0)

    def source(self, outcome: str) -> str | None:
        """Return the variable of the data that has an entry for each of an outcome's elements."""
        shape = self.values[outcome].shape
        sources = self.outcomes.sources(outcome) & set(self.data)
        found = [one for one in sources if np.shape(self.data[one]) == shape]
        return found[0] if len(found) == 1 else None

    def refusal(self, outcome: str, problem: str, remedy: str = "") -> InputError:
        shares = self.cells.shares_of(outcome)
        line = (shares[0].piece if shares else self.cells.pieces[0]).line
        return unsplittable(line, f"gives {outcome!r} {problem}", remedy)

    def _generated(self, n_censored: int) -> Floats:
        code = Rewriter(self.cells, n_censored, FACTS).terms()
        return Engine(code, self.data).generated(self.points)
