"""What a printed result says, in order, before any format lays it out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from heldout.report import search, sensitivity, tables
from heldout.report.names import with_short_names
from heldout.report.tables import PrintedTable, never_zero
from heldout.results.comparison import Comparison, Row
from heldout.results.criteria import Criteria
from heldout.results.finding import Finding
from heldout.results.predictions import Predictions
from heldout.results.result import Result
from heldout.results.score import Score
from heldout.results.search import SearchPath
from heldout.results.sensitivity import Sensitivity
from heldout.support.wording import counted, listing

CRITERION_NAMES = {
    "loo": "PSIS-LOO",
    "waic": "WAIC",
    "dic": "DIC",
    "aic": "AIC",
    "aicc": "AICc",
    "bic": "BIC",
    "kfold": "K-fold cross-validation",
    "lfo": "leave-future-out cross-validation",
    "deviance": "in-sample deviance",
}
_DOUBT_OF = {"high_p_waic": "WAIC", "negative_pd": "DIC"}
_LONGEST_LIST = 200
# A conclusion has room for full names that are no longer than this together.
_ROOM_FOR_NAMES = 220


class ResultOutline(NamedTuple):
    title: str
    tables: Sequence[PrintedTable]
    notes: Sequence[str]
    """They say how to read the tables, and what was assumed."""
    conclusion: str
    findings: Sequence[Finding]
    key: Mapping[str, str] = {}
    """This explains the short names, if the tables have any."""


def abridged(result: Result) -> ResultOutline:
    """Outline a result with short names in its tables, and full ones wherever they have room."""
    short, aliases = with_short_names(result)
    parts = outline(short)._replace(key=aliases.key)
    if aliases.key and sum(map(len, aliases.short)) <= _ROOM_FOR_NAMES:
        return parts._replace(conclusion=outline(result).conclusion)
    if aliases.key and isinstance(result, Comparison):
        return parts._replace(
            conclusion=f"{parts.conclusion} In full, the best is {result.best!r}."
        )
    return parts


@singledispatch
def outline(result: object) -> ResultOutline:
    raise TypeError(f"{type(result).__name__} is not a result.")


@outline.register
def _(score: Score) -> ResultOutline:
    name = criterion_name(score)
    title = f"{name[0].upper() + name[1:] if name != 'lppd' else name} of {_size(score)}"
    if score.n_draws is not None:
        title += f", from {counted(score.n_draws, 'draw')}"
    if score.n_chains is not None:
        title += f" in {counted(score.n_chains, 'chain')}"
    main = tables.score_table(score)
    notes = [
        f"A higher {main.rows[0][0]} is better, as is a lower {main.rows[-1][0]}.",
        *score.assumptions,
    ]
    grades = tables.pareto_table(score)
    k = score.pointwise.pareto_k
    if grades is None and not np.isnan(k).all():
        threshold = tables.threshold_of(score)
        where = " in the subsample" * tables.is_subsampled(score)
        notes.append(
            f"Every Pareto k{where} is at most {threshold:.2f}; the largest is {np.nanmax(k):.2f}."
        )
    conclusion = (
        "No check casts doubt on this estimate."
        if score.reliable
        else "This estimate is NOT reliable; the findings say why."
    )
    return ResultOutline(
        title, [main, grades] if grades else [main], notes, conclusion, score.findings
    )


@outline.register
def _(comparison: Comparison) -> ResultOutline:
    scores = [row.score for row in comparison.models]
    names = listing(list(dict.fromkeys(map(criterion_name, scores))))
    title = (
        f"{len(scores)} models ranked by {names}, on {_size(max(scores, key=lambda s: s.n_obs))}"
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
        [tables.ranking_table(comparison)],
        notes,
        conclusion(comparison),
        comparison.findings,
    )


@outline.register
def _(criteria: Criteria) -> ResultOutline:
    size = counted(criteria.n_obs, criteria.unit)
    title = f"Criteria for {counted(len(criteria.models), 'model')}, on {size}"
    notes = [
        "On this deviance scale, lower is better; the deviance itself is in-sample and cannot rank "
        "models. Delta is the distance from the lowest WAIC, and the band is the textbook strength "
        "of that evidence against a model, which ignores the standard error.",
        *criteria.assumptions,
    ]
    winners: dict[str, list[str]] = {}
    mixed_dic = any(finding.code == "mixed_dic" for finding in criteria.findings)
    for column in ("aic", "aicc", "bic", "dic", "waic", "looic"):
        values = [row.values[column] for row in criteria.models]
        if len(values) > 1 and not np.isnan(values).any() and not (mixed_dic and column == "dic"):
            winners.setdefault(criteria.models[int(np.argmin(values))].name, []).append(
                column.upper().replace("AICC", "AICc")
            )
    sentences = [f"{name!r} has the lowest {listing(won)}." for name, won in winners.items()]
    if not criteria.reliable:
        doubted = doubted_values(criteria)
        sentences.append(f"Some {doubted} in this table are NOT reliable; the findings say which.")
    return ResultOutline(
        title, [tables.criteria_table(criteria)], notes, " ".join(sentences), criteria.findings
    )


@outline.register
def _(predictions: Predictions) -> ResultOutline:
    title = (
        f"Predictions by {CRITERION_NAMES[predictions.criterion]} of "
        f"{counted(predictions.n_obs, 'observation')}, from {counted(predictions.n_draws, 'draw')}"
    )
    notes = [
        "Errors are those of the predictive mean. The CRPS has the sign that it has in R's loo.",
        *predictions.assumptions,
    ]
    if (predictions.quantiles.values == np.round(predictions.quantiles.values)).all():
        notes.append(
            "Intervals of counts include their ends, so even a true model's hold more than their "
            "nominal share. The PIT check allows for that."
        )
    check = tables.p_value(predictions.pit_p_value)
    conclusion = (
        f"The PIT check finds no sign of miscalibration ({check})."
        if predictions.calibrated
        else f"The PIT check rejects this model ({check}): its predictions are not calibrated."
    )
    if not predictions.reliable:
        conclusion += " These estimates are NOT reliable; the findings say why."
    shown = [tables.metrics_table(predictions)]
    if not predictions.censored.any():
        shown.append(tables.coverage_table(predictions))
    return ResultOutline(title, shown, notes, conclusion, predictions.findings)


@outline.register
def _(result: Sensitivity) -> ResultOutline:
    return ResultOutline(
        sensitivity.sensitivity_title(result),
        sensitivity.sensitivity_tables(result),
        sensitivity.sensitivity_notes(result),
        sensitivity.sensitivity_conclusion(result),
        result.findings,
    )


def sensitivity_beside(result: Result) -> Sensitivity | None:
    """Return the check of the priors that the command has attached to a result."""
    return result.sensitivity if isinstance(result, Comparison | Score) else None


def with_owners(sentences: Mapping[str, Sequence[str]]) -> list[str]:
    """Give each model's sentences once, and say whose they are unless they are every model's."""
    shared, owned = [], []
    for text in dict.fromkeys(text for own in sentences.values() for text in own):
        whose = [repr(name) for name, own in sentences.items() if text in own]
        if len(whose) == len(sentences):
            shared.append(text)
        else:
            start = text[:1].lower() if text.partition(" ")[0].istitle() else text[:1]
            owned.append(f"For {listing(whose)}, {start}{text[1:]}")
    return shared + owned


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


@outline.register
def _(path: SearchPath) -> ResultOutline:
    shown, notes = [search.search_table(path)], search.search_notes(path)
    return ResultOutline(
        search.search_title(path), shown, notes, search.search_conclusion(path), path.findings
    )


def doubt_codes(result: Result) -> list[str]:
    return list(dict.fromkeys(finding.code for finding in result.findings if finding.casts_doubt))


def set_beside(criteria: Criteria, result: Result) -> Criteria:
    """Return a table of criteria as it stands beside a result, whose findings it does not repeat.

    A doubt about a criterion that the result does not use becomes a note on that column.
    """
    # The table puts the model's name in front of a message.
    said = tuple(finding.message for finding in result.findings)
    own = [finding for finding in criteria.findings if not finding.message.endswith(said)]
    notes = []
    for code, column in _DOUBT_OF.items():
        messages = [finding.message for finding in own if finding.code == code]
        if messages:
            everywhere = len(messages) == len(criteria.models)
            names = (repr(row.name) for row in criteria.models)
            rough = [n for n in names if any(m.startswith(f"Model {n}:") for m in messages)]
            whose = "" if everywhere else f" of {listing(rough)}"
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


def criterion_name(score: Score) -> str:
    name = CRITERION_NAMES.get(score.criterion, score.criterion)
    if tables.is_subsampled(score):
        return f"subsampled {name}"
    if score.criterion == "loo" and (score.pointwise.method == "mixture").any():
        return "mixture LOO"
    return f"{score.variant} {name}" if score.variant else name


def estimate(score: Score) -> str:
    name, value, se = tables.score_table(score).rows[0][:3]
    return f"The model's {name} is {value}" + ("." if se == tables.MISSING else f", with SE {se}.")


def draws_of(scores: Sequence[Score]) -> str:
    """Return '4,000 draws' or '400 to 2,000 draws', or nothing where that is not known."""
    draws = sorted({score.n_draws for score in scores if score.n_draws})
    if len(draws) > 1:
        return f"{draws[0]:,} to {draws[-1]:,} draws"
    return counted(draws[0], "draw") if draws else ""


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
    if rows := by_verdict["unreliable"]:
        sentences.append(
            f"Its comparison with {_named(rows, gaps=False)} is NOT reliable; the findings say why."
        )
    if rows := by_verdict["similar"]:
        sentences.append(
            f"{_named(rows)} {'predicts' if len(rows) == 1 else 'predict'} about as well."
        )
        simplest = min([best, *rows], key=lambda row: row.score.p)
        # A subsample's p may be too rough to order the models.
        if not any(math.isnan(r.score.p) or tables.is_subsampled(r.score) for r in (best, *rows)):
            sentences.append(f"Of these, {simplest.name!r} has the fewest effective parameters.")
    if rows := by_verdict["unclear"]:
        sentences.append(f"The data cannot tell the best from {_named(rows)}.")
    if rows := by_verdict["worse"]:
        sentences.append(f"{_named(rows)} {'is' if len(rows) == 1 else 'are'} clearly worse.")
    if comparison.reliable and (rows := [r for r in comparison.models if not r.score.reliable]):
        whose = "each of " * (len(rows) > 1) + _named(rows, gaps=False)
        sentences.append(f"The verdicts hold, though the elpd of {whose} is NOT reliable.")
    return " ".join(sentences)


def _named(rows: Sequence[Row], *, gaps: bool = True) -> str:
    def one(row: Row) -> str:
        low, high = row.interval
        interval = "" if math.isnan(low) else f", give or take {never_zero((high - low) / 2)}"
        return f"{row.name!r} ({never_zero(abs(row.elpd_diff))} behind{interval})"

    named = listing([one(row) if gaps and len(rows) <= 3 else repr(row.name) for row in rows])
    return named if len(rows) <= 3 or len(named) <= _LONGEST_LIST else f"{len(rows)} of the models"


def _size(score: Score) -> str:
    if score.pointwise.method[0] == "total":
        return "a total log-likelihood"
    return counted(score.n_obs, score.unit)
