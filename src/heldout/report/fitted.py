"""What a page says of the models behind the scores: their data, coefficients and priors.

All of it comes from the scores, so a stored result reports as much as a fresh one.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from heldout.report.kinds.parts import with_owners
from heldout.report.tables import MISSING, PrintedTable, number
from heldout.results.comparison import Comparison
from heldout.results.description import Coefficient, Description, Fitted
from heldout.results.finding import Finding
from heldout.results.result import Result
from heldout.results.score import Score
from heldout.support.wording import counted, listing

# A table of this many rows fills a printed page, and nobody reads more than a few such tables.
_MOST_ROWS, _MOST_MODELS = 60, 8


class Coefficients(NamedTuple):
    model: str
    summary: str
    table: PrintedTable
    notes: list[str]


def scores_of(result: Result) -> dict[str, Score]:
    """Return the result's scores by name, best first. A lone score has the empty name."""
    if isinstance(result, Comparison):
        return {row.name: row.score for row in result.models}
    return {"": result} if isinstance(result, Score) else {}


def on_data(scores: Mapping[str, Score]) -> list[str]:
    """Say how many rows were used, and count their groups and events."""
    return with_owners(
        {
            name: score.description.fitted.data
            for name, score in scores.items()
            if score.description and score.description.fitted
        }
    )


def on_task(scores: Mapping[str, Score]) -> str:
    """Say what leaving out single rows means where there are group effects, if that was done."""
    groupings = dict.fromkeys(
        grouping
        for score in scores.values()
        if score.criterion in ("loo", "waic") and score.pointwise.sizes is None
        if score.description and score.description.fitted
        for grouping in score.description.fitted.groupings
    )
    if not groupings:
        return ""
    return (
        f"The scores are for new rows in the same groups of {listing(list(groupings))}. Group "
        "effects can stand in for a predictor that is constant within groups, so it may have a "
        "large effect and yet add little to the score. Leaving out whole groups would test it."
    )


def on_dropped_rows(scores: Mapping[str, Score]) -> list[str]:
    """Say which rows were left out, and which columns lacked their values."""
    return with_owners(
        {
            name: [one.message for one in score.findings if one.code == "dropped_rows"]
            for name, score in scores.items()
        }
    )


def other_findings(findings: Iterable[Finding], scores: Mapping[str, Score]) -> list[Finding]:
    """Leave out what `on_dropped_rows` says, and give once what was found of every model."""
    first, *others = [score.findings for score in scores.values()] or [()]
    shared = [one for one in first if others and all(one in own for own in others)]

    def merged(finding: Finding) -> Finding:
        # A comparison has put a model's name before each of these messages.
        same = (s for s in shared if s.code == finding.code and finding.message.endswith(s.message))
        one = next(same, None)
        return finding if one is None else replace(one, message=f"Every model: {one.message}")

    said = {"dropped_rows"} if on_dropped_rows(scores) else set()
    return [merged(finding) for finding in findings if finding.code not in said]


def models(scores: Mapping[str, Score]) -> dict[str, str]:
    """Give each model's formula, unless that is its name, and its likelihood."""
    known = {name: one for name, score in scores.items() if (one := score.description)}
    stated = {
        name: "; ".join(filter(None, [one.formula * (one.formula not in name), one.likelihood]))
        for name, one in known.items()
    }
    return {name: text for name, text in stated.items() if text}


def coefficients(scores: Mapping[str, Score]) -> list[Coefficients]:
    """Tabulate the parameters of the best few regressions, best first."""
    return [
        _coefficients(name, score.description, score.description.fitted)
        for name, score in scores.items()
        if score.description and score.description.fitted
    ][:_MOST_MODELS]


def on_priors(scores: Mapping[str, Score]) -> list[str]:
    """Say which models have the default priors."""
    sentence = "The priors were heldout's weakly informative defaults, scaled to the data."
    fits = {name: score.description and score.description.fitted for name, score in scores.items()}
    return with_owners(
        {n: [sentence] if one and one.default_priors else [] for n, one in fits.items()}
    )


def priors(scores: Mapping[str, Score]) -> dict[str, list[str]]:
    """List the priors that all the models share, and then each model's own, under headings."""
    known = {name: s.description.priors if s.description else () for name, s in scores.items()}
    shared = set.intersection(*map(set, known.values())) if len(known) > 1 else set()
    listed = [("Every model", [one for one in next(iter(known.values()), ()) if one in shared])]
    listed += [(name, [one for one in own if one not in shared]) for name, own in known.items()]
    return {
        whose: own[:_MOST_ROWS] + [f"and {len(own) - _MOST_ROWS:,} more"] * (len(own) > _MOST_ROWS)
        for whose, own in listed
        if own
    }


def _coefficients(name: str, description: Description, fitted: Fitted) -> Coefficients:
    shown = fitted.coefficients[:_MOST_ROWS]
    ratio = fitted.ratio if any(one.is_log_ratio for one in shown) else ""
    header = ["parameter", "mean", "interval", *[f"{ratio} [95%]"] * bool(ratio), "sd"]
    rows = [
        [
            one.name,
            _to_its_sd(one.mean, one.sd),
            f"[{_to_its_sd(one.low, one.sd)}, {_to_its_sd(one.high, one.sd)}]",
            *[_as_ratio(one)] * bool(ratio),
            _to_its_sd(one.sd, one.sd),
            number(one.r_hat),
            number(one.ess, 0),
        ]
        for one in shown
    ]
    notes = ["Posterior means, with central 95% intervals.", *fitted.notes]
    if ratio:
        notes.append(
            f"The {ratio} is the exponential of the coefficient: it is for one unit of that "
            "column, with the other columns fixed."
        )
    notes.append("An R-hat near 1 says that the chains agree; ESS is the effective sample size.")
    if hidden := len(fitted.coefficients) - len(shown):
        notes.append(f"The fit's summary() has {counted(hidden, 'more parameter')}.")
    summary = "" if description.formula in name else description.formula
    return Coefficients(name, summary, PrintedTable([*header, "R-hat", "ESS"], rows), notes)


def _to_its_sd(value: float, sd: float) -> str:
    """Round to the second digit of the SD. The draws settle no more."""
    decimals = 1 - math.floor(math.log10(sd)) if 0 < sd < math.inf else 2
    return number(value, max(decimals, 0)) if -7 < decimals < 9 else f"{value:.4g}"


@np.errstate(over="ignore")
def _as_ratio(one: Coefficient) -> str:
    if not one.is_log_ratio:
        return MISSING
    ratios = np.exp([one.mean, one.low, one.high]).tolist()
    # A ratio's SD is about the ratio times the SD of its logarithm, while that is under 1.
    middle, low, high = (
        _to_its_sd(ratio, ratios[1] * one.sd if one.sd < 1 else ratio) for ratio in ratios
    )
    return f"{middle} [{low}, {high}]"
