"""Marking the draws of a refit that had divergences. `Model.refit` can return only an array."""

from typing import Any

import numpy as np

from heldout.core.types import Floats
from heldout.results.finding import Finding


class Diverged(np.ndarray[Any, Any]):
    """An array of draws from a run with enough divergences to cast doubt on it."""


def marked(draws: Floats, divergences: Finding | None) -> Floats:
    """Return the draws, as `Diverged` if the finding about their divergences casts doubt."""
    return draws.view(Diverged) if divergences and divergences.casts_doubt else draws
