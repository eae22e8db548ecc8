"""A result as one self-contained HTML page."""

import base64
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup

from heldout.report import drivers
from heldout.report.headings import for_readers, heading
from heldout.report.kinds import sensitivity
from heldout.report.kinds.criteria import set_beside
from heldout.report.kinds.parts import ResultOutline
from heldout.report.kinds.score import estimate, threshold_of
from heldout.report.methods import methods
from heldout.report.names import with_short_names
from heldout.report.outline import abridged, outline, sensitivity_beside
from heldout.report.plot import observations
from heldout.report.plot.files import Panel, main_panels, pareto_panels, picture
from heldout.report.tables import MISSING, PrintedTable
from heldout.results.comparison import Comparison
from heldout.results.criteria import Criteria
from heldout.results.finding import Finding
from heldout.results.predictions import Predictions
from heldout.results.result import Result
from heldout.results.score import Score
from heldout.results.search import SearchPath
from heldout.support.wording import plain

# The page stays small and readable however many models there are.
_MOST_PLOTS_OF_A_KIND = 3
_MOST_DRIVERS = 50
_SVG = "data:image/svg+xml;base64,"

_GLOSSARY = {
    "elpd": "expected log predictive density for new data; higher is better",
    "se": "its standard error",
    "elpd_diff": "elpd less the best model's",
    "se_diff": "its standard error, from the paired observations",
    "interval": "for the difference on new data; it decides the verdict",
    "mcse_diff": "the error of the difference that more draws would shrink",
    "subsampling_se_diff": "its error from scoring only a sample of the observations",
    "p_worse": "approximate probability of predicting worse than the best",
    "elpd_loo": "expected log predictive density for new data",
    "looic": "-2 elpd",
    "SE": "standard error over data sets",
    "MCSE": "the error that more draws would shrink",
}


class Section(NamedTuple):
    """This is another result, shown on the page of the main one."""

    name: str
    heading: str
    parts: ResultOutline
    figures: list[tuple[str, str]]


def render_page(
    result: Result,
    criteria: Criteria | None = None,
    predictions: Predictions | None = None,
    fits: Mapping[str, Any] | None = None,
) -> str:
    """Return a result as a page of HTML, with the fitted curves of `fits`.

    `criteria` and `predictions` are shown beside a score. A comparison has its own.
    """
    short, aliases = with_short_names(result)
    parts, panels = abridged(result), main_panels(short)
    driving: list[drivers.Drivers] = []
    numbering, whose = "", "the model"
    if isinstance(short, Score):
        driving, numbering = drivers.of_score(short), drivers.numbering(short)
        parts = parts._replace(conclusion=f"{estimate(short)} {parts.conclusion}")
    elif isinstance(short, Comparison):
        driving = drivers.of_differences(short)
        numbering = drivers.numbering(short.models[0].score)
        panels = [panels[-1], *_observation_panels(short)]
        parts = parts._replace(tables=[_verdict_first(table) for table in parts.tables])
        criteria, predictions = short.criteria, short.predict_best()
        whose = repr(short.best)
    if fits:
        from heldout.report.plot.effects import effect_panels

        # Only the best few are drawn.
        ranked = [row.name for row in result.models] if isinstance(result, Comparison) else []
        panels += effect_panels({name: fits[name] for name in ranked if name in fits} or fits)
    terms = {name for table in parts.tables for name in table.header}
    if isinstance(result, SearchPath):
        # In a search these are from the reference model, as its notes say.
        terms -= {"elpd_diff", "se_diff", "interval"}
    terms |= {row[0] for row in parts.tables[0].rows if isinstance(result, Score)}
    findings = _warnings_first(parts.findings)

    checks, appendices = [], []
    if predictions is not None:
        checks.append(_section("predictions", f"How well {whose} predicts", predictions))
        if not predictions.calibrated:
            remark = f"The predictions of {whose} are not calibrated; the findings below say where."
            parts = parts._replace(conclusion=f"{parts.conclusion} {remark}")
    if (check := sensitivity_beside(short)) is not None:
        checks.append(_section("priors", "Sensitivity to the priors", check))
        if not check.robust:
            remark = sensitivity.conclusion(check)
            parts = parts._replace(conclusion=f"{parts.conclusion} {remark}")
    if criteria is not None:
        appendices.append(_section("criteria", "Other criteria", set_beside(criteria, short)))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("heldout.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else plain(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["for_readers"] = for_readers
    return environment.get_template("page.html").render(
        main=parts,
        reliable=result.reliable,
        full_names=aliases.key,
        glossary={heading(term): meaning for term, meaning in _GLOSSARY.items() if term in terms},
        figures=_figures(panels),
        checks=checks,
        appendices=appendices,
        drivers=driving[:_MOST_DRIVERS],
        n_more_drivers=max(len(driving) - _MOST_DRIVERS, 0),
        numbering=numbering,
        findings=findings,
        n_doubts=sum(finding.casts_doubt for finding in findings),
        methods=methods(short, criteria, predictions),
    )


def _section(name: str, title: str, result: Result) -> Section:
    parts = outline(result)
    tables = list(map(_without_empty_columns, parts.tables))
    parts = parts._replace(tables=tables, findings=_warnings_first(parts.findings))
    return Section(name, title, parts, _figures(main_panels(result)))


def _warnings_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(dict.fromkeys(findings), key=lambda finding: not finding.casts_doubt)


def _verdict_first(table: PrintedTable) -> PrintedTable:
    """Move the verdict and the difference forward, as a phone shows only the first columns."""
    first = [table.header.index(name) for name in ("model", "verdict", "elpd_diff", "interval")]
    return table.only([*first, *(j for j in range(len(table.header)) if j not in first)])


def _without_empty_columns(table: PrintedTable) -> PrintedTable:
    columns = zip(*table.rows, strict=True)
    return table.only([j for j, cells in enumerate(columns) if j == 0 or set(cells) != {MISSING}])


def _observation_panels(comparison: Comparison) -> list[Panel]:
    best, *rest = comparison.models
    if not all(row.score.pointwise.has_terms for row in comparison.models):
        return []
    y = best.score.y
    x = "y" if y is not None and y.dtype.kind in "iuf" and np.isfinite(y).all() else None
    panels = [
        Panel(
            partial(observations.pointwise, comparison, best.name, row.name, x=x),
            f"Where {best.name!r} and {row.name!r} differ, with the largest differences named.",
        )
        for row in rest[:_MOST_PLOTS_OF_A_KIND]
    ]
    troubled = [r for r in rest if (r.score.pointwise.pareto_k > threshold_of(r.score)).any()]
    troubled.sort(key=lambda row: row.score.reliable)
    for row in [best, *troubled][:_MOST_PLOTS_OF_A_KIND]:
        panels += pareto_panels(row.score, f" of {row.name!r}")
    return panels


def _figures(panels: Iterable[Panel]) -> list[tuple[str, str]]:
    """Return each plot as a data URL of its SVG, with its caption."""
    return [
        (_SVG + base64.b64encode(picture([panel], "svg")).decode(), panel.caption)
        for panel in panels
    ]
