"""The warm-up and sampling loop, on a random walk whose target is a standard normal."""

import numpy as np
import pytest

from heldout.core.samplers import driver
from heldout.core.samplers.chains import RunLength, unobserved


class Walk:
    """A chain that is beyond 100 accepts nothing."""

    def __init__(self, points, step, rng):
        self.points, self.rng, self.reshaped = points, rng, []
        self.steps = {"hamiltonian": driver.StepSize(step, aim=0.44, longest=1e3)}

    def iterate(self):
        moved = self.points + self.steps["hamiltonian"].value * self.rng.normal(size=(8, 1))
        chance = driver.acceptance_chance((self.points**2 - moved**2)[:, 0] / 2)
        chance *= self.points[:, 0] < 100
        self.points = np.where(self.rng.random((8, 1)) < chance[:, None], moved, self.points)
        return {"hamiltonian": chance}

    def reshape(self, visited):
        self.reshaped.append(visited)

    def select(self, chains):
        self.points = self.points[chains]


@pytest.mark.parametrize("step", [0.01, 500])
def test_warm_up_finds_the_step_that_has_the_aimed_acceptance(rng, step):
    walk = Walk(rng.normal(size=(8, 1)), step, rng)
    driver.warm_up(walk, 300)
    # A step of 2.4 is accepted 44% of the time (Gelman, Roberts and Gilks 1996).
    assert walk.steps["hamiltonian"].value == pytest.approx(2.4, rel=0.3)
    assert len(walk.reshaped) == 3


def test_a_stuck_chain_is_replaced_and_does_not_shape_the_approximation(rng):
    walk = Walk(np.r_[rng.normal(size=7), 200][:, None], 2, rng)
    driver.warm_up(walk, 100)
    assert max(np.abs(np.concatenate([walk.points, *walk.reshaped]))) < 6


def test_slow_chains_are_thinned_until_they_have_enough_effective_draws(rng):
    walk, length = Walk(rng.normal(size=(8, 1)), 0.8, rng), RunLength(4, 500)
    plain, _ = driver.sample(walk, length, unobserved)
    thinned, _ = driver.sample(walk, length, unobserved, enough=600, most_thinning=10)
    assert plain.shape == thinned.shape == (4, 500, 1)
    assert driver.least_effective_size(plain) < 600 <= driver.least_effective_size(thinned)
    assert thinned.std() == pytest.approx(1, abs=0.1)


def test_a_density_that_broke_down_is_never_accepted():
    chances = driver.acceptance_chance(np.array([np.nan, np.inf, -np.inf, 1, np.log(0.25)]))
    np.testing.assert_allclose(chances, [0, 0, 0, 1, 0.25])
