"""The suggested size, and what the result says that it gives up."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import heldout as ho
from heldout.results.search import SearchStep
from heldout.selection.candidates import Candidates
from heldout.selection.projection import Projector
from heldout.selection.reference import Reference
from heldout.selection.suggestion import suggested_size


@pytest.mark.parametrize(
    ("differences", "bounds", "expected"),
    [
        pytest.param([-30, -3, -1, 0], [40, 3, 1, 0], 1, id="both agree"),
        pytest.param([-30, -3, -1, 0], [40, 9, 3, 0], 2, id="a lucky score"),
        pytest.param([17, 28, 0], [37, 7, 0], 1, id="a reference behind the empty model"),
        pytest.param([-30, 2, 2.5, 0], [40, 9, 6, 0], 1, id="a reference that overfits"),
        pytest.param([-2, 1, 0], [6, 1, 0], 0, id="no term is shown to help"),
        pytest.param([-6, -3, -3], [9, 5, 4], 1, id="only the reference shows it"),
        pytest.param([-50, -23, -20, -20.5], [60, 30, 25, 22], 2, id="a short path"),
    ],
)
def test_the_rule(differences, bounds, expected):
    steps = [
        SearchStep(size, "", difference, 1, difference, 1, 1, bound)
        for size, (difference, bound) in enumerate(zip(differences, bounds, strict=True))
    ]
    assert suggested_size(steps) == expected


def test_the_loss_bound_is_the_posterior_quantile(rng):
    """Dropping a slope estimated at z SEs loses z^2 / 2 in expectation, with an SD of z."""
    table = pd.DataFrame({"x": stats.zscore(rng.normal(size=400))})
    table["y"] = rng.normal(0.2 * table.x)
    fit = ho.fit("y ~ x", table, sigma=1, seed=1)
    projector, z = Projector(Reference.of(fit, 1)), (table.x @ table.y) / 20
    bound = projector.loss_bound(projector.fit_mean(Candidates.of(fit.regression).columns([])))
    assert bound == pytest.approx(z**2 / 2 + stats.norm.ppf(0.9) * abs(z), rel=0.03)


def test_fading_effects_lose_no_more_than_is_said():
    """The first size within 4 of the reference loses more than 4 in several of these."""
    slopes, ours, usual, said = 0.7 * 0.8 ** np.arange(12), [], [], []

    def table(rng, n):
        x = rng.normal(size=(n, 12))
        return pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(x @ slopes))

    for rng in map(np.random.default_rng, range(10)):
        path = ho.search("y ~ .", table(rng, 120), k=4, draws=200, seed=1)
        new, lucky = table(rng, 3000), next(step.size for step in path if step.elpd_diff >= -4)
        full, own, first = (120 * path.log_density(new, n).mean() for n in (12, None, lucky))
        ours.append(full - own)
        usual.append(full - first)
        said.append(path[path.suggested_size].may_lose)
    assert np.greater(ours, 4).sum() <= 1 < np.greater(usual, 4).sum()
    assert np.greater(ours, said).sum() <= 1


@pytest.mark.parametrize("seed", [0, 3, 6])
def test_a_reference_that_extrapolates_hides_no_term(shared, seed):
    """The reference's own score hangs on one dinosaur. With 200 draws it fell below -200."""
    path = ho.search("log(brain) ~ log(body) + body", shared / "datasets/animals.csv", seed=seed)
    assert path.suggested[0] == "log(body)"
    assert "nothing_predicts" not in [finding.code for finding in path.findings]
    assert path.reference_elpd > -200


def test_a_search_stored_without_loss_bounds_keeps_its_account():
    path = ho.load(Path(__file__).parents[1] / "reference/stored/v2_search.json")
    assert (path.formula, np.isnan(path[1].loss_bound)) == ("y ~ b", True)
    assert path[1].may_lose == -path[1].interval[0]
    assert "The suggested model is y ~ b." in str(path)
