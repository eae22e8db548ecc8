"""What a page says of the data, the coefficients and the priors, and of included results."""

import html
import json
import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import heldout as ho
from heldout.report.fitted import on_task

HOSTILE = "<script>$\\x{$"


def section(page, name):
    return page.partition(f'<section id="{name}"')[2].partition("</section>")[0]


def cells(page, parameter):
    row = section(page, "coefficients").partition(f"<span>{parameter}</span>")[2]
    return re.findall(r">([^<>]+)</td>", row.partition("</tr>")[0])


def numbers(cell):
    return [float(text) for text in re.findall(r"-?[\d.]+", cell)]


@pytest.fixture(scope="module")
def fits():
    rng = np.random.default_rng(1)
    x, arm = rng.normal(size=200), rng.choice([HOSTILE, "drug"], 200)
    ill = rng.random(200) < 1 / (1 + np.exp(-x - 1.5 * (arm == "drug")))
    table = pd.DataFrame({"x": x, "arm": arm, "ill": np.where(ill, "yes", "no")})
    table.loc[[4, 9], "x"] = np.nan
    formulas = {"dose": "ill ~ x", "both": "ill ~ x + arm"}
    return {n: ho.fit(f, table, family="bernoulli", seed=1) for n, f in formulas.items()}


@pytest.fixture(scope="module")
def ranking(fits):
    return ho.compare(fits)


@pytest.fixture(scope="module")
def page(ranking):
    return ranking.to_html()


def test_the_coefficients_are_those_of_the_best_models_draws(fits, page):
    draws = fits["both"].draws["arm[drug]"]
    expected = [draws.mean(), *np.quantile(draws, [0.025, 0.975])]
    mean, interval, ratio, sd, *_ = cells(page, "arm[drug]")
    assert numbers(mean + interval) == pytest.approx(expected, abs=0.006)
    assert numbers(ratio) == pytest.approx(np.exp(expected), abs=0.06)
    assert float(sd) == pytest.approx(draws.std(), abs=0.006)
    assert cells(page, "Intercept")[2] == "-"
    assert ">ill ~ x<" in section(page, "other_coefficients")


def test_it_says_what_the_coefficients_are_against_and_that_stays_text(page):
    notes = html.unescape(section(page, "coefficients"))
    assert "the probability that ill is yes" in notes
    assert f"The reference level is {HOSTILE} for arm." in notes
    assert "<script" not in page


def test_no_ratio_or_reference_level_is_given_where_there_is_none(fits):
    table = fits["both"].regression.rows.table
    fitted = ho.fit("ill ~ 0 + arm", table, family="bernoulli", link="probit").description.fitted
    assert not any(one.is_log_ratio for one in fitted.coefficients)
    assert "reference" not in " ".join(fitted.notes)


def test_it_counts_the_rows_and_names_the_dropped_ones_once(fits, page):
    data, n_ill = html.unescape(section(page, "data")), int(fits["both"].y.sum())
    assert "200 rows, 198 were used, and 2 with a missing value left out" in data
    assert f"no in {198 - n_ill} observations and yes in {n_ill}" in data
    assert "ill ~ x + arm" in data
    assert page.count("counting from 1: 5 and 10") == data.count("counting from 1") == 1


def test_a_finding_of_every_model_is_given_once(fits):
    shared, own = ho.Finding("not_converged", "Sample more."), ho.Finding("missed_modes", "Look.")
    dose, both = map(ho.loo, fits.values())
    scores = {"a": replace(dose, findings=(shared, own)), "b": replace(both, findings=(shared,))}
    with pytest.warns(ho.HeldoutWarning):
        findings = html.unescape(section(ho.compare(scores).to_html(), "findings"))
    assert findings.count("Sample more.") == findings.count("Every model: Sample more.") == 1
    assert "Model 'a': Look." in findings


def test_a_stored_result_reports_all_but_what_needs_draws(ranking, page, tmp_path):
    ranking.to_json(tmp_path / "saved.json")
    stored = ho.load(tmp_path / "saved.json").to_html()
    for name in ("data", "coefficients", "model_priors", "other_coefficients"):
        assert section(stored, name) == section(page, name) != ""
    assert (section(page, "effects").count("<img"), section(stored, "effects")) == (2, "")
    assert not pickle.loads(pickle.dumps(ranking)).sources


def test_a_result_stored_without_coefficients_still_gives_its_dropped_rows(fits, tmp_path):
    stored = json.loads(ho.loo(fits["dose"]).to_json()) | {"format_version": 2}
    del stored["description"]["fitted"]
    (tmp_path / "old.json").write_text(json.dumps(stored))
    page = ho.load(tmp_path / "old.json").to_html()
    assert "Left out 2 rows of 200" in section(page, "data")
    assert not section(page, "coefficients")


def test_an_included_result_has_a_section_its_methods_and_its_doubts_at_the_top(fits):
    score = ho.Score.from_pointwise([-1.0, -2.0])
    doubtful = replace(ho.waic(fits["dose"]), findings=(ho.Finding("not_converged", "More."),))
    page = score.to_html(include=[doubtful])
    assert "This is not reliable" in section(page, "conclusion")
    assert f"{doubtful.elpd:.2f}" in section(page, "included1")
    assert "Watanabe, S." in section(page, "methods")
    with pytest.raises(ho.InputError, match="include= takes a list of results"):
        score.to_html(include=[fits["dose"]])


def test_only_default_priors_are_called_so(fits, page):
    assert "weakly informative defaults" in section(page, "methods")
    table = fits["dose"].regression.rows.table
    for own in ({"prior_sd": 1}, {"prior_scale": 2}):
        fit = ho.fit("ill ~ x", table, family="bernoulli", seed=1, **own)
        assert not fit.description.fitted.default_priors


def test_an_interaction_is_drawn_and_contrasted_under_the_users_own_name(fits):
    table = fits["dose"].regression.rows.table.rename(columns={"arm": "p"})
    fit = ho.fit("ill ~ x * p", table, family="bernoulli", seed=1)
    page = ho.waic(fit).to_html(fits={"mine": fit}, include=[ho.contrast(fit, "x", by="p")])
    assert "along x for each value of p" in section(page, "effects")
    assert "A variable in an interaction" in section(page, "coefficients")
    assert "The differences run from" in section(page, "conclusion")
    assert ">p</th>" in section(page, "included1")
    assert "<script" not in page


def test_the_pit_plot_does_not_reject_what_the_text_accepts(hump_fits):
    result = replace(ho.predictions(hump_fits[2]), pit_p_value=0.04)
    assert result.calibrated
    assert "borderline" in ho.plot.pit(result).get_title("left")


def test_a_test_set_and_the_terms_are_reported_without_repeats(fits):
    fit = fits["dose"]
    table = fit.regression.rows.table
    tested = ho.predictions(fit, new_data=table.assign(x=2 * table.x))
    page = ho.loo(fit).to_html(include={HOSTILE: tested, "Terms": ho.drop1(fit)})
    assert f"AUC: {tested.metrics['auc'].value:.2f} (95%" in section(page, "conclusion")
    assert f"<h2>{html.escape(HOSTILE)}</h2>" in page
    assert "<script" not in page
    assert 'href="#included1"' in section(page, "findings")
    assert "No check found" not in page
    assert "Left out" not in section(page, "included2")
    assert section(page, "methods").count("bernoulli") == 1


def test_each_formula_of_a_model_has_its_own_scale(hump_table):
    fit = ho.fit("y ~ x; zi ~ x", hump_table, family="zip", method="laplace", seed=1)
    notes = " ".join(fit.description.fitted.notes)
    assert "zi_ are for the logit of zi" in notes
    assert "normal approximation" in notes


def test_it_says_when_the_scores_are_for_the_same_groups(page):
    rng, site = np.random.default_rng(0), np.repeat(np.arange(8), 5)
    table = {"site": site, "y": rng.normal(size=8)[site] + rng.normal(size=40)}
    fit = ho.fit("y ~ 1 + (1|site)", table, seed=1)
    assert "the same groups of site" in section(ho.loo(fit).to_html(), "conclusion")
    assert not on_task({"": ho.loo(fit, by="site")})
    assert "the same groups" not in page


def test_the_findings_of_included_results_are_counted(fits, ranking):
    with pytest.warns(ho.HeldoutWarning, match="extrapolation"):
        far = ho.contrast(fits["both"], "x", at=(0, 50))
    assert "puts a number in doubt" not in ranking.to_html()
    assert "before you publish: 1 puts a number in doubt" in ranking.to_html(include=[far])
