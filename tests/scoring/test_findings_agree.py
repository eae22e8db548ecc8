"""A score's findings quote the figures of its own table, and not those of an earlier step."""

import re

import numpy as np
import pytest
from scipy import stats

import heldout as ho
from heldout.report.kinds.score import pareto_table
from heldout.scoring.criteria.loo import repair_from_model, to_score
from heldout.scoring.options import Options
from heldout.scoring.prepare import prepare
from heldout.scoring.smoothing import psis_loo

pytestmark = pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")


def with_outliers(n_obs=40):
    y = np.r_[np.random.default_rng(0).normal(size=n_obs - 3), 30, -35, 40]
    return ho.Model(
        draws=np.random.default_rng(1).normal(y.mean(), n_obs**-0.5, size=(4, 500, 1)),
        n_obs=n_obs,
        log_density=lambda points: stats.norm.logpdf(y, points).sum(axis=1),
        log_lik=lambda points, rows: stats.norm.logpdf(y[rows], points),
    )


def quoted_p(score):
    return [
        float(p)
        for one in score.findings
        for p in re.findall(r"p_loo is (\d+\.\d+) w", one.message)
    ]


def test_p_loo_is_that_of_the_table():
    score = ho.loo(with_outliers(), seed=1)
    assert quoted_p(score) == [round(score.p, 1)]


def test_integrated_effects_give_no_second_p_loo():
    rng = np.random.default_rng(0)
    y, eta = np.r_[rng.normal(size=19), 30], rng.normal(0, 0.3, (4, 500, 1))
    score = ho.loo(ho.integrate(y, eta, np.ones((4, 500)), np.arange(20) // 2, sigma=1.0))
    assert "high_k" in {finding.code for finding in score.findings}
    assert "p_loo is" not in " ".join(finding.message for finding in score.findings)


def test_a_subsample_gives_no_second_p_loo():
    score = ho.loo_subsample(with_outliers(), 35, seed=1)
    assert "repaired" in {finding.code for finding in score.findings}
    assert quoted_p(score) == []


def test_a_value_that_stays_in_doubt_is_not_counted_as_repaired():
    estimate = psis_loo(prepare(with_outliers(), Options(seed=1)))
    repaired = repair_from_model(estimate)
    repaired.doubts[-1] = "high_k"  # As when the budget ends before a rough match is confirmed.
    score = to_score(repaired)
    finding = next(one for one in score.findings if one.code == "repaired")
    in_table = sum(int(row[-1]) for row in pareto_table(score).rows)
    assert in_table == len(finding.observations) == len(repaired.repairs) - 1
