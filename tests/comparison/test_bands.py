"""A doubtful criterion gives no band, and names no winner."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from synthetic import normal_data, normal_mean_log_lik

import heldout as ho

pytestmark = pytest.mark.filterwarnings("ignore::heldout.HeldoutWarning")
Y = normal_data(40)


def with_high_penalty(log_lik):
    noisy = log_lik.copy()
    noisy[..., 0] -= np.random.default_rng(0).normal(0, 0.8, log_lik.shape[:-1]) ** 2
    return noisy


def test_a_band_needs_the_models_own_waic_and_the_lowest():
    good, poor = normal_mean_log_lik(Y), normal_mean_log_lik(Y, sd=3)

    def bands(**models):
        return [row.band for row in ho.criteria(models).models]

    assert bands(a=good, b=poor, c=with_high_penalty(poor)) == ["equivalent", "strong", None]
    assert bands(a=with_high_penalty(good), b=poor) == [None, None]


def test_a_doubtful_criterion_has_no_winner():
    good, poor = normal_mean_log_lik(Y), normal_mean_log_lik(Y, sd=3)
    for first, n_sound in ((good, 1), (with_high_penalty(good), 0)):
        table = ho.criteria({"a": first, "b": poor})
        sentence = " ".join(str(table).split()).partition("'a' has the lowest")[2].split(".")[0]
        assert sentence.count("WAIC") == n_sound
        ax = ho.plot.criteria(table, ax=Figure().subplots())
        n_rings = sum(line.get_gid() == "lowest" for line in ax.lines)
        assert n_rings == len(sentence.replace(" and ", ",").split(","))


def test_a_density_and_a_probability_get_no_band():
    table = {"y": np.arange(60) % 2}
    fits = {name: ho.fit("y ~ 1", table, family=name, seed=1) for name in ("gaussian", "bernoulli")}
    assert [row.band for row in ho.criteria(fits).models] == [None, None]


def test_subjects_as_a_factor_get_no_band_for_new_subjects(shared):
    formulas = ["Reaction ~ Days + factor(Subject)", "Reaction ~ Days + (1|Subject)"]
    fits = [ho.fit(one, shared / "datasets" / "sleepstudy.csv", seed=1) for one in formulas]
    table = ho.criteria(fits, by="Subject", repair=False)
    assert [row.band for row in table.models] == [None, None]
