"""What a ranking says: its table, its conclusion and its methods."""

import math
from collections.abc import Sequence

import numpy as np

from heldout.report.kinds.parts import ResultOutline, with_owners
from heldout.report.kinds.score import (
    criterion_name,
    draws_of,
    is_subsampled,
    on_dependence,
    radius_table,
    scoring,
    size_of,
)
from heldout.report.tables import (
    MISSING,
    PrintedTable,
    never_zero,
    number,
    probability,
    span,
)
from heldout.results.comparison import Comparison, Row
from heldout.support.wording import counted, listing

# Models whose names would take more letters, two lines of a terminal, are counted instead.
_LONGEST_LIST = 200


def outline(comparison: Comparison) -> ResultOutline:
    scores = [row.score for row in comparison.models]
    names = listing(list(dict.fromkeys(map(criterion_name, scores))))
    title = (
        f"{len(scores)} models ranked by {names}, on {size_of(max(scores, key=lambda s: s.n_obs))}"
    )
    if draws := draws_of(scores):
        title += f", from {draws} each"
    notes = [
        "A higher elpd is better; differences are from the best model.",
        *_on_intervals(comparison),
    ]
    if comparison.weights is not None:
        notes.append(
            f"The {comparison.weights} weights are for averaging, and are not probabilities."
        )
    if comparison.clusters is not None:
        clusters = counted(int(comparison.clusters.max()) + 1, "cluster")
        notes.append(f"The errors of differences allow for dependence within {clusters}.")
    notes += with_owners({row.name: row.score.assumptions for row in comparison.models})
    return ResultOutline(
        title,
        [ranking_table(comparison), *radius_table({r.name: r.score for r in comparison.models})],
        notes,
        conclusion(comparison),
        comparison.findings,
        question="Which model predicts best?",
    )


def methods(comparison: Comparison) -> list[str]:
    sentences = scoring({row.name: row.score for row in comparison.models})
    if np.isnan([row.se_diff for row in comparison.models]).any():
        sentences.append(
            "With no standard errors, a model was called worse if it trailed by 4 or more."
        )
    else:
        clustered = ", allowing for dependence within clusters" * (comparison.clusters is not None)
        if (survey := comparison.models[0].score.pointwise.survey) is not None:
            clustered = (
                f", by the survey's design ({survey.degrees_of_freedom:,} degrees of freedom)"
            )
        fitting = (
            " They are too small where models predict alike (Sivula et al. 2025), so the 95% "
            "intervals add the variance from the fitted parameters, which was estimated from the "
            "difference in their effective numbers."
        )
        sentences += [
            f"Standard errors of differences come from the paired pointwise values{clustered}."
            + fitting * counts_fitting(comparison),
            "A model was called worse if it trailed the best by at least 4 and its 95% interval "
            "excluded 0, and similar if both the difference and its error were under 4.",
        ]
    if any(is_subsampled(row.score) for row in comparison.models):
        sentences.append("That error includes the error from subsampling.")
    if comparison.weights is not None:
        name = comparison.weights.replace("bma", "BMA")
        sentences.append(f"Model weights are by {name} (Yao et al. 2018).")
    return sentences


def ranking_table(comparison: Comparison) -> PrintedTable:
    differences = ["elpd_diff", "se_diff", "mcse_diff"]
    if any(not math.isnan(row.subsampling_se_diff) for row in comparison.models):
        differences.append("subsampling_se_diff")
    header = ["model", "elpd", "se", "p", *differences, "interval", "p_worse", "weight"]
    rows = [
        [
            row.name,
            number(row.score.elpd),
            never_zero(row.score.se),
            number(row.score.p),
            *(never_zero(getattr(row, name)) for name in differences),
            MISSING if row.verdict == "best" else span(*row.interval),
            probability(row.p_worse),
            number(row.weight, 3),
            row.verdict,
        ]
        for row in comparison.models
    ]
    return PrintedTable([*header, "verdict"], rows, (0, len(header)))


def conclusion(comparison: Comparison) -> str:
    """Put the ranking in plain words."""
    best, *rest = comparison.models
    by_verdict = {
        verdict: [row for row in rest if row.verdict == verdict]
        for verdict in ("unreliable", "similar", "unclear", "worse")
    }
    if len(by_verdict["worse"]) == len(rest):
        sentences = [f"{best.name!r} predicts best."]
    else:
        sentences = [f"{best.name!r} has the highest elpd."]
    if comparison.criterion == "lppd":
        sentences.insert(0, "On the test set,")
    if rows := by_verdict["unreliable"]:
        sentences.append(
            f"Its comparison with {_named(rows, gaps=False)} is NOT reliable; the findings say why."
        )
    if rows := by_verdict["similar"]:
        sentences.append(
            f"{_named(rows)} {'predicts' if len(rows) == 1 else 'predict'} about as well."
        )
        simplest = min([best, *rows], key=lambda row: row.score.p)
        # A subsample's p may be too rough to order the models, and a test set gives each a p of 0.
        rough = any(math.isnan(r.score.p) or is_subsampled(r.score) for r in (best, *rows))
        if not rough and comparison.criterion != "lppd":
            sentences.append(f"Of these, {simplest.name!r} has the fewest effective parameters.")
    if rows := by_verdict["unclear"]:
        sentences.append(f"The data cannot tell the best from {_named(rows)}.")
    if rows := by_verdict["worse"]:
        sentences.append(f"{_named(rows)} {'is' if len(rows) == 1 else 'are'} clearly worse.")
    if comparison.reliable and (rows := [r for r in comparison.models if not r.score.reliable]):
        whose = "each of " * (len(rows) > 1) + _named(rows, gaps=False)
        sentences.append(f"The verdicts hold, though the elpd of {whose} is NOT reliable.")
    return " ".join([*sentences, *on_dependence(best.score)])


def _named(rows: Sequence[Row], *, gaps: bool = True) -> str:
    def one(row: Row) -> str:
        low, high = row.interval
        interval = "" if math.isnan(low) else f", give or take {never_zero((high - low) / 2)}"
        return f"{row.name!r} ({never_zero(abs(row.elpd_diff))} behind{interval})"

    named = listing([one(row) if gaps and len(rows) <= 3 else repr(row.name) for row in rows])
    return named if len(rows) <= 3 or len(named) <= _LONGEST_LIST else f"{len(rows)} of the models"


def _on_intervals(comparison: Comparison) -> list[str]:
    if np.isnan([row.se_diff for row in comparison.models]).any():
        return []
    if counts_fitting(comparison):
        return [
            "The verdict goes by the 95% interval, which adds the variance from fitting to the SE."
        ]
    if math.isnan(comparison.models[0].error_diff):
        return [
            "These verdicts were stored by an earlier version, from the SE alone, so the 95% "
            "intervals are too narrow. Compare the scores again."
        ]
    note = "The verdict goes by the 95% interval."
    if comparison.criterion in ("lfo", "lppd"):
        return [note]
    return [note, "It is too narrow where a model's p is not known."]


def counts_fitting(comparison: Comparison) -> bool:
    """Say whether the intervals hold the variance that comes from the fitted parameters."""
    known = not np.isnan([(row.p, row.error_diff) for row in comparison.models]).any()
    return known and comparison.criterion != "lppd"
