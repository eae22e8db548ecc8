"""The predictive distribution of an adapted model, which can only be drawn from."""

from collections.abc import Callable

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.support.errors import InputError
from heldout.support.turns import TakingTurns, Turns


class Simulator:
    """`draw` takes points and a seed, and gives a new value of every observation at each."""

    bounded = False

    def __init__(self, draw: Callable[[Floats, int], Floats]) -> None:
        self.draw = TakingTurns(draw, Turns())

    def simulate(self, points: Floats, indices: Indices, rng: np.random.Generator) -> Floats:
        try:
            return self.draw(points, int(rng.integers(2**31)))[:, indices]
        except Exception as error:  # The model's own code may raise anything.
            reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            raise InputError(
                f"The model's outcome could not be drawn: {reason}. Pass posterior predictive "
                "draws as y_rep=."
            ) from error

    def expected(self, points: Floats, indices: Indices) -> None:
        return None

    def cdf(self, points: Floats, indices: Indices) -> None:
        return None
