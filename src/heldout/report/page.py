"""A result as one self-contained HTML page."""

import base64
from dataclasses import replace
from functools import partial
from typing import Any

import jinja2
import numpy as np

from heldout.report import drivers
from heldout.report.methods import methods
from heldout.report.outline import outline
from heldout.report.plot import observations
from heldout.report.plot.canvas import shortened
from heldout.report.plot.files import Panel, main_panels, pareto_panels, picture
from heldout.report.tables import Table, threshold_of
from heldout.results.comparison import Comparison
from heldout.results.criteria import Criteria
from heldout.results.result import Result
from heldout.results.score import Score
from heldout.support.wording import plain

# The page stays small and readable however many models there are.
_MOST_PLOTS_OF_A_KIND = 3
_MOST_DRIVERS = 50
_LONGEST_NAME = 64

_GLOSSARY = {
    "elpd": "expected log predictive density for new data; higher is better",
    "se": "its standard error",
    "p": "effective number of parameters",
    "elpd_diff": "elpd less the best model's",
    "se_diff": "standard error of that difference",
    "mcse_diff": "its Monte Carlo error, which more draws would shrink",
    "subsampling_se_diff": "its error from scoring only a sample of the observations",
    "p_worse": "approximate probability of predicting worse than the best",
    "MCSE": "Monte Carlo error, which more draws would shrink",
}


def render_page(result: Result) -> str:
    result, full_names = _with_short_names(result)
    parts = outline(result)
    panels, tables, findings = main_panels(result), [parts], list(result.findings)
    driving = drivers.of_score(result) if isinstance(result, Score) else []
    if isinstance(result, Comparison):
        panels = [*reversed(panels), *_observation_panels(result)]
        driving = drivers.of_differences(result)
        tables[0] = parts._replace(tables=[_verdict_first(table) for table in parts.tables])
        if result.criteria is not None:
            tables.append(outline(result.criteria))
            findings += result.criteria.findings
    terms = {name for table in parts.tables for name in table.header}

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("heldout.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if hasattr(value, "__html__") else plain(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        main=parts,
        reliable=result.reliable,
        n_doubts=sum(finding.casts_doubt for finding in set(findings)),
        tables=tables,
        glossary={term: meaning for term, meaning in _GLOSSARY.items() if term in terms},
        figures=[(_embedded(panel), panel.caption) for panel in panels],
        drivers=driving[:_MOST_DRIVERS],
        n_more_drivers=max(len(driving) - _MOST_DRIVERS, 0),
        findings=sorted(dict.fromkeys(findings), key=lambda finding: not finding.casts_doubt),
        methods=methods(result),
        full_names=full_names,
    )


def _with_short_names(result: Result) -> tuple[Result, dict[str, str]]:
    """Long formulas are numbered and shortened, and given in full once."""
    if not isinstance(result, Comparison | Criteria):
        return result, {}
    short = {
        name: f"[{number}] {shortened(name, _LONGEST_NAME - 20)}"
        for number, name in enumerate([row.name for row in result.models], start=1)
        if len(name) > _LONGEST_NAME
    }

    def renamed(table: Any) -> Any:
        rows = (replace(row, name=short.get(row.name, row.name)) for row in table.models)
        inner = getattr(table, "criteria", None)
        return replace(table, models=tuple(rows), **{"criteria": renamed(inner)} if inner else {})

    return renamed(result), {alias.partition(" ")[0]: name for name, alias in short.items()}


def _verdict_first(table: Table) -> Table:
    """A phone shows only the first few columns."""
    first = [table.header.index(name) for name in ("model", "verdict", "elpd_diff", "se_diff")]
    order = first + [column for column in range(len(table.header)) if column not in first]
    header, *rows = ([row[column] for column in order] for row in (table.header, *table.rows))
    return Table(header, rows, (0, 1))


def _observation_panels(comparison: Comparison) -> list[Panel]:
    best, *rest = comparison.models
    if any(np.isnan(row.score.pointwise.elpd).all() for row in comparison.models):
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


def _embedded(panel: Panel) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(picture([panel], "svg")).decode()
