import html
import json
import os
import re
import shutil
import socket
import subprocess
from dataclasses import replace

import conjugate
import numpy as np
import pytest

import heldout as ho
from heldout.predicting.predictions import predictions
from heldout.report.methods import methods
from heldout.report.page import render_page
from heldout.report.references import CITED_CRITERIA, REFERENCES
from heldout.results.score import REPAIRS

SECTIONS = [
    "conclusion",
    "data",
    "tables",
    "coefficients",
    "effects",
    "predictions",
    "plots",
    "observations",
    "findings",
    "model_priors",
    "methods",
    "criteria",
    "other_coefficients",
]


def browse(page, folder):
    """The DOM once loaded, the console's messages, and the addresses that the page asked for."""
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    (folder / "page.html").write_text(page, encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--enable-logging=stderr", "--dump-dom"]
    flags += [f"--user-data-dir={folder / 'profile'}", f"--log-net-log={folder / 'net.json'}"]
    # The browser's own calls home go nowhere.
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags, (folder / "page.html").as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    events = [
        event.get("params", {}) for event in json.loads((folder / "net.json").read_text())["events"]
    ]
    asked = [e["url"] for e in events if e.get("initiator", "not an origin") != "not an origin"]
    return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line], asked


def test_chromium_shows_it_with_no_error_and_no_request(hump, tmp_path):
    dom, console, asked = browse(hump.to_html(), tmp_path)
    assert re.findall(r'<section id="(\w+)"', dom) == SECTIONS
    assert "'y ~ x + I(x^2)' has the highest elpd" in dom
    assert f">{hump['y ~ x'].elpd_diff:.2f}</td>" in dom
    assert dom.count("<img") == 9
    assert (console, asked) == ([], [])


def test_that_check_notices_an_error_and_a_request(tmp_path):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{ours.getsockname()[1]}/absent.png"
        _, console, asked = browse(f'<img src="{address}"><script>absent()</script>', tmp_path)
    assert any("absent is not defined" in line for line in console)
    assert address in asked


def test_users_text_stays_text(awkward):
    page = awkward.to_html()
    assert not re.search("<script|<i>|\x1b", page)
    assert "&lt;script&gt;alert(1)" in page


def test_it_names_the_observations_behind_a_difference():
    elpd, labels = np.full(200, -1.0), [f"site {i}" for i in range(200)]
    worse = elpd - np.where(np.arange(200) == 17, 30, 0.01)
    scores = {
        "b": ho.Score.from_pointwise(worse[::-1], labels=labels[::-1]),
        "a": ho.Score.from_pointwise(elpd, labels=labels),
    }
    section = ho.compare(scores).to_html().partition('id="observations"')[2]
    first_row = re.findall(r">([^<>\n]+)<", section.partition("<tbody>")[2].partition("</tr>")[0])
    assert first_row == ["site 17", "-1.00", "-31.00", "30.00", "yes"]


def test_an_unreliable_result_says_so_first_and_in_its_methods(hump):
    finding = ho.Finding("not_converged", "Sample for longer.")
    page = replace(hump.models[0].score, findings=(finding,)).to_html()
    assert page.index("not reliable") < page.index("<table")
    assert "Sample for longer." in page
    assert "Not every estimate passed the diagnostics (not_converged)" in page


def test_methods_cite_what_was_used(hump, hump_fits):
    paragraph, references = methods(hump)
    assert f"heldout {ho.__version__}" in paragraph
    assert "seed 11" in paragraph
    assert [text[:3] for text in references] == ["Siv", "Veh", "Veh", "Yao"]
    assert "Akaike, H." in hump.to_html()
    assert [text[:8] for text in methods(ho.waic(hump_fits[0])).references] == ["Watanabe"]


def test_every_paper_that_is_cited_is_listed():
    wording = " ".join([*CITED_CRITERIA.values(), *(f"({paper})" for _, paper in REPAIRS.values())])
    cited = re.findall(r"[(;] ?([^();]+ \d{4})", wording)
    assert len(cited) > 10
    assert set(cited) <= set(REFERENCES)


@pytest.mark.parametrize("make", [ho.loo, ho.dic, ho.aic, ho.kfold, predictions])
def test_every_kind_of_result_has_a_page(hump_fits, make, tmp_path):
    result = make(hump_fits[1])
    page = result.to_html(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == page
    assert str(result).partition("\n")[0] in html.unescape(page)
    assert "<img" in page


def test_a_loaded_result_gives_the_same_page(hump, tmp_path):
    hump.criteria.to_json(tmp_path / "saved.json")
    assert ho.load(tmp_path / "saved.json").to_html() == hump.criteria.to_html()


@pytest.mark.parametrize("name", ["million", "thirty"])
def test_it_stays_small(request, name):
    assert len(request.getfixturevalue(name).to_html().encode()) < 5e6


def test_long_names_are_shortened_and_given_in_full_once(thirty):
    page = thirty.to_html()
    before, _, key = page.partition('id="names"')
    assert all(name in page for name in thirty)
    assert max(thirty, key=len) in key
    assert max(thirty, key=len) not in before
    assert len(before.partition('id="conclusion"')[2].partition("</section>")[0]) < 600


def test_tables_have_short_names_and_the_conclusion_full_ones(hump_fits):
    formula = "y ~ {} + treatment + senior + offset(log(exposure))".format
    ranking = ho.compare({formula("x"): hump_fits[1], formula("sqrt(x)"): hump_fits[2]})
    assert f"{formula('sqrt(x)')!r} predicts best" in " ".join(str(ranking).split())
    for text in (str(ranking), str(ranking.criteria)):
        assert "\nbase + sqrt(x)  " in text
        assert "\nbase: y ~ treatment + senior + offset(log(exposure))\n" in text
        assert max(map(len, text.splitlines())) < 132
    assert ranking.best == formula("sqrt(x)")


def test_a_doubt_about_waic_is_only_a_note_on_its_column(hump):
    finding = ho.Finding("high_p_waic", "Model 'y ~ x': Use LOO.")
    rows = [
        replace(row, doubtful=("waic",) * (row.name == "y ~ x")) for row in hump.criteria.models
    ]
    criteria = replace(hump.criteria, models=tuple(rows), findings=(finding,))
    for page in (
        replace(hump, other_criteria=criteria).to_html(),
        render_page(hump.models[0].score, criteria),
    ):
        main, _, appendix = html.unescape(page).partition('id="criteria"')
        assert "high_p_waic" not in main
        assert not re.search("a number in doubt|NOT reliable|Warning", page)
        assert f">{criteria.models[0].values['bic']:.1f}</td>" in appendix
        assert "The WAIC of 'y ~ x' is only rough" in appendix
    assert "NOT reliable" in criteria.to_html()


def test_methods_say_what_each_model_was_even_when_stored(hump, hump_fits, tmp_path):
    hump.to_json(tmp_path / "saved.json")
    stored = ho.load(tmp_path / "saved.json")
    paragraph, page = methods(stored).paragraph, html.unescape(stored.to_html())
    assert paragraph.count("the poisson family with the log link") == 1
    for fit in hump_fits:
        assert repr(fit.formula) in paragraph
        assert fit.sampler in paragraph
        for name, prior in fit.summary().parameters["prior"].items():
            assert f"{name} ~ {prior}" in page


def test_a_forecast_is_not_shown_with_leave_one_out_predictions(hump_fits):
    short = [fit.with_draws(fit.points[:, :100]) for fit in hump_fits[1:3]]
    assert ho.compare(short, criterion="lfo", start=77).predict_best() is None


def test_methods_say_whose_values_were_repaired():
    data = conjugate.with_outlier()
    ranking = ho.compare({"a": data.model(), "b": ho.Score.from_pointwise(data.exact_loo())})
    assert re.search(r"For 'a', we recomputed \d+ values? by \w+", methods(ranking).paragraph)


def test_it_shows_the_best_models_calibration(hump, hump_fits):
    section = hump.to_html().partition('id="predictions"')[2].partition("</section>")[0]
    assert f"p = {predictions(hump_fits[2]).p_value:.3f}" in section
    assert ">RMSE<" in section


def test_a_table_with_nothing_to_plot_still_has_a_page():
    table = ho.criteria({"a": ho.Score.from_pointwise([-1, -2], criterion="kfold")})
    assert "Criteria for 1 model" in table.to_html()
