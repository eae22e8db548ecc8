"""Every criterion side by side."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from heldout.comparison.entries import attributed, named_sources, score_all
from heldout.comparison.given import given_alike
from heldout.results.criteria import CRITERIA_COLUMNS, Criteria, CriteriaRow
from heldout.results.finding import Finding
from heldout.results.lineup import lined_up
from heldout.results.score import Score
from heldout.scoring.assembly import warn_of_doubts
from heldout.scoring.criteria.every import Scores, scores_by
from heldout.scoring.options import Options
from heldout.support.progress import working
from heldout.support.wording import listing

_COLUMN = {"loo": "looic"} | {
    name: name for name in ("deviance", "aic", "aicc", "bic", "dic", "waic")
}


@working("Computing the criteria")
def criteria(models: Any, **options: Any) -> Criteria:
    """Tabulate deviance, AIC, BIC, DIC, WAIC and LOO, from one pass over each model's draws.

    Args:
        models: a dict of sources by name.
        **options: those of `loo`.
    """

    def scorer(source: Any, options: Options) -> Scores:
        return scores_by("loo", source, options, or_dic=True)._replace(estimates=None)

    sources = given_alike(named_sources(models))
    scores = score_all(sources, Options.of(options, sources=sources.values()), scorer)
    _, findings = lined_up({name: own.main for name, own in scores.items()})
    table = criteria_table(scores, findings)
    warn_of_doubts(table.findings, "Some of these criteria are not reliable.")
    return table


def criteria_table(models: dict[str, Scores], findings: list[Finding]) -> Criteria:
    scores = {
        name: {score.criterion: score for score in (main, *(others() if others else ()))}
        for name, (main, others, _) in models.items()
    }
    every = [(name, score) for name, own in scores.items() for score in own.values()]
    found = [*findings, *(f for name, one in every for f in attributed(name, one.findings))]

    of_other_data = any(one.code in ("different_groups", "mixed_measures") for one in findings)
    incomparable = set(_COLUMN.values() if of_other_data else ())
    variants = {name: own["dic"].variant for name, own in scores.items() if "dic" in own}
    assumptions = dict.fromkeys(
        text
        for _, score in every
        if score.criterion in ("dic", "waic")
        for text in score.assumptions
    )
    if len(set(variants.values())) > 1:
        classic = [repr(name) for name, variant in variants.items() if variant == "classic"]
        message = (
            f"The DIC is classic only for {listing(classic)}, and the two variants do not "
            'compare. For one that does, score each model by heldout.dic with variant="variance".'
        )
        found.append(Finding("mixed_dic", message))
        incomparable.add("dic")
    first = max((score for _, score in every), key=lambda score: score.n_obs)
    return Criteria(
        models=_against_lowest_waic(
            [_row(name, own, incomparable) for name, own in scores.items()]
        ),
        n_obs=first.n_obs,
        unit=first.unit,
        assumptions=tuple(assumptions),
        findings=tuple(dict.fromkeys(found)),
    )


def _row(name: str, scores: dict[str, Score], incomparable: set[str]) -> CriteriaRow:
    values = dict.fromkeys(CRITERIA_COLUMNS, math.nan)
    errors = dict.fromkeys(_COLUMN.values(), math.nan)
    for criterion, score in scores.items():
        if criterion in _COLUMN:
            values[_COLUMN[criterion]], errors[_COLUMN[criterion]] = score.ic, 2 * score.se
        if f"p_{criterion}" in values:
            values[f"p_{criterion}"] = score.p
        if score.n_params is not None:
            values["n_params"] = float(score.n_params)
    if "loo" in scores:
        values["max_k"] = float(np.max(scores["loo"].pointwise.pareto_k))
    unreliable = {_COLUMN.get(one.criterion) for one in scores.values() if not one.reliable}
    doubtful = (one for one in _COLUMN.values() if one in unreliable or one in incomparable)
    return CriteriaRow(name, values, errors, None, tuple(doubtful))


def _against_lowest_waic(rows: list[CriteriaRow]) -> tuple[CriteriaRow, ...]:
    """Give each row its `delta`, and its band unless either WAIC is in doubt."""
    lowest = min(rows, key=lambda row: np.nan_to_num(row.values["waic"], nan=math.inf))
    finished = []
    for row in rows:
        delta, band = row.values["waic"] - lowest.values["waic"], None
        if not (math.isnan(delta) or any("waic" in (one.doubtful or ()) for one in (row, lowest))):
            band = "equivalent" if delta < 2 else "weak" if delta <= 4 else "strong"
        finished.append(replace(row, values=row.values | {"delta": delta}, band=band))
    return tuple(finished)
