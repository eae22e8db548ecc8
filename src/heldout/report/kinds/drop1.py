"""What the worth of a model's terms says: its table, its conclusion and its methods."""

from heldout.report.kinds.parts import ResultOutline
from heldout.report.kinds.score import criterion_name, scoring, size_of
from heldout.report.tables import PrintedTable, never_zero, number, span
from heldout.results.drop1 import Drop1
from heldout.support.wording import counted, listing

_SENTENCES = {
    "worse": "The model predicts clearly worse without {}.",
    "better": "The model predicts clearly better without {}.",
    "similar": "The model predicts about as well without {}.",
    "unclear": "The data cannot tell what is lost without {}.",
    "unreliable": "The comparison is NOT reliable for the model without {}; the findings say why.",
}


def outline(result: Drop1) -> ResultOutline:
    score = result.score
    title = (
        f"{result.formula} without each term in turn, by {criterion_name(score)}, on "
        f"{size_of(score)}"
    )
    notes = [
        f"Differences are from the full model's elpd of {number(score.elpd)}, so a negative one "
        "means that the term helps. The verdict is on the model without the term, and goes by the "
        "95% interval."
    ]
    if sum(row.verdict != "worse" for row in result.terms) > 1:
        notes.append(
            "Terms can stand in for each other, so do not drop several at once on this evidence; "
            "heldout.search chooses a set."
        )
    if result.kept:
        kept = listing([repr(term) for term in result.kept])
        notes.append(f"Not dropped, because the rest of the model needs them: {kept}.")
    if result.n_clusters is not None:
        clusters = counted(result.n_clusters, "cluster")
        notes.append(f"The errors of differences allow for dependence within {clusters}.")
    return ResultOutline(
        title, [_table(result)], [*notes, *score.assumptions], _conclusion(result), result.findings
    )


def methods(result: Drop1) -> list[str]:
    return [
        *scoring({"": result.score}),
        "We refitted the model to the same rows without each term in turn, keeping any term that "
        "one of higher order contains, and scored each refit likewise. The 95% interval of each "
        "difference adds the variance from the fitted parameters to its paired standard error "
        "(Sivula et al. 2025).",
    ]


def _table(result: Drop1) -> PrintedTable:
    header = ["without", "elpd", "p", "elpd_diff", "se_diff", "mcse_diff", "interval", "verdict"]
    rows = [
        [
            row.term,
            number(row.elpd),
            number(row.p),
            *map(never_zero, (row.elpd_diff, row.se_diff, row.mcse_diff)),
            span(*row.interval),
            row.verdict,
        ]
        for row in result.terms
    ]
    return PrintedTable(header, rows, (0, len(header) - 1))


def _conclusion(result: Drop1) -> str:
    sentences = []
    for verdict, sentence in _SENTENCES.items():
        if terms := [repr(row.term) for row in result.terms if row.verdict == verdict]:
            sentences.append(sentence.format("any one of " * (len(terms) > 1) + listing(terms)))
    return " ".join(sentences)
