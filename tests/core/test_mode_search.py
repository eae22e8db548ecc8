"""The search for further modes, where rounding could mislead it."""

import numpy as np

from heldout.core.modes.newton import Ellipsoid, find_mode
from heldout.core.modes.search import Differenced, polished


def test_a_place_on_a_cliff_is_no_further_mode():
    """The density of the log of an exponential variable has one mode, at 0."""
    target = Differenced(lambda x: (x - np.exp(x))[:, 0], np.ones(1), lambda x: 1 - np.exp(x))
    peak = find_mode(target, Ellipsoid(np.ones(1), np.eye(1)))
    cliff = Ellipsoid(np.array([110.0]), 1e6 * np.eye(1))
    assert find_mode(target, cliff).found
    assert len(polished(target, [cliff], [peak])) == 1
