"""A refit may reach parameters at which the local effects cannot be integrated out."""

from functools import partial

import numpy as np
import pytest

import heldout as ho
from heldout.effects.integrator import Integrator


@pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
@pytest.mark.parametrize(
    "criterion", [partial(ho.kfold, folds=np.arange(40) // 20), partial(ho.lfo, start=36)]
)
def test_the_effects_are_then_left_in(criterion, rng, monkeypatch):
    g = np.arange(40) // 4
    fit = ho.fit("y ~ (1|g)", {"g": g, "y": rng.normal(0.5 * rng.normal(size=10)[g])}, seed=1)
    integrated, each = criterion(fit), Integrator.each
    assert "integrated" in [finding.code for finding in integrated.findings]

    def failing_at_one_draw(*arguments):
        terms = each(*arguments)
        terms[0] = np.nan
        return terms

    monkeypatch.setattr(Integrator, "each", failing_at_one_draw)
    score = criterion(fit)
    assert "not_integrated" in [finding.code for finding in score.findings]
    assert score.elpd == pytest.approx(integrated.elpd, abs=0.5)
