"""How a model's `refit` says that its run diverged, while it still returns plain draws."""

from typing import Any

import numpy as np

from heldout.core.types import Floats
from heldout.results.finding import Finding


class Diverged(np.ndarray[Any, Any]):
    """These draws come from a run with enough divergences to cast doubt on it."""


def marked(draws: Floats, divergences: Finding | None) -> Floats:
    return draws.view(Diverged) if divergences and divergences.casts_doubt else draws
