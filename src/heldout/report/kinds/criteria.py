"""What a table of criteria says, alone or beside another result."""

from dataclasses import replace

import numpy as np

from heldout.report.kinds.parts import ResultOutline, doubt_codes
from heldout.report.references import CITED_CRITERIA
from heldout.report.tables import (
    MISSING,
    PrintedTable,
    never_zero,
    number,
)
from heldout.results.criteria import CRITERIA_COLUMNS, WITH_ERRORS, Criteria
from heldout.results.result import Result
from heldout.results.score import Score
from heldout.support.wording import counted, listing

_DOUBT_OF = {"high_p_waic": "WAIC", "negative_pd": "DIC"}


def outline(criteria: Criteria) -> ResultOutline:
    size = counted(criteria.n_obs, criteria.unit)
    title = f"Criteria for {counted(len(criteria.models), 'model')}, on {size}"
    notes = [
        "On this deviance scale, lower is better; the deviance itself is in-sample and cannot rank "
        "models. Delta is the distance from the lowest WAIC, and the band is the textbook strength "
        "of that evidence against a model, which ignores the standard error. A doubtful WAIC "
        "gives no band.",
        *criteria.assumptions,
    ]
    winners: dict[str, list[str]] = {}
    for column in ("aic", "aicc", "bic", "dic", "waic", "looic"):
        if (winner := criteria.lowest(column)) is not None:
            winners.setdefault(winner.name, []).append(column.upper().replace("AICC", "AICc"))
    sentences = [f"{name!r} has the lowest {listing(won)}." for name, won in winners.items()]
    if not criteria.reliable:
        doubted = doubted_values(criteria)
        sentences.append(f"Some {doubted} in this table are NOT reliable; the findings say which.")
    return ResultOutline(
        title, [criteria_table(criteria)], notes, " ".join(sentences), criteria.findings
    )


def methods(criteria: Criteria) -> list[str]:
    size = counted(criteria.n_obs, criteria.unit)
    return [f"We scored {counted(len(criteria.models), 'model')} on {size}.", *tabulating(criteria)]


def tabulating(criteria: Criteria) -> list[str]:
    used = [
        CITED_CRITERIA[name]
        for name in ("aic", "aicc", "bic", "dic", "waic", "looic")
        if any(np.isfinite(row.values[name]) for row in criteria.models)
    ]
    return [f"The table on the deviance scale gives {listing(used)}."] if used else []


def criteria_table(criteria: Criteria) -> PrintedTable:
    decimals = dict.fromkeys(WITH_ERRORS, 1) | {"n_params": 0}

    def cell(name: str, value: float) -> str:
        return never_zero(value) if name == "delta" else number(value, decimals.get(name, 2))

    rows = [
        [row.name, *(cell(n, row.values[n]) for n in CRITERIA_COLUMNS), row.band or MISSING]
        for row in criteria.models
    ]
    if len(rows) == 1:
        rows[0][-2:] = MISSING, MISSING  # It has no rival to be equivalent to.
    return PrintedTable(["model", *CRITERIA_COLUMNS, "band"], rows, (0, len(CRITERIA_COLUMNS) + 1))


def set_beside(criteria: Criteria, result: Result) -> Criteria:
    """Return the table to show beside a result, without the findings that the result has.

    A doubt about WAIC or DIC alone becomes a note, since the result does not use them.
    """
    if isinstance(result, Score):
        # The table has put the model's name on the score's findings.
        said = {(one.code, one.observations) for one in result.findings}
        own = [one for one in criteria.findings if (one.code, one.observations) not in said]
    else:
        own = [one for one in criteria.findings if one not in result.findings]
    notes = []
    for code, column in _DOUBT_OF.items():
        if any(finding.code == code for finding in own):
            rough = [repr(r.name) for r in criteria.models if column.lower() in (r.doubtful or ())]
            whose = f" of {listing(rough)}" if 0 < len(rough) < len(criteria.models) else ""
            notes.append(f"The {column}{whose} is only rough ({code}); nothing else rests on it.")
    return replace(
        criteria,
        assumptions=(*criteria.assumptions, *notes),
        findings=tuple(finding for finding in own if finding.code not in _DOUBT_OF),
    )


def doubted_values(criteria: Criteria) -> str:
    """Return 'WAIC values' if the doubts concern that criterion alone, and otherwise 'values'."""
    names = set(map(_DOUBT_OF.get, doubt_codes(criteria)))
    return "values" if None in names else f"{listing(sorted(map(str, names)))} values"
