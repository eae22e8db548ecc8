"""Results as tables of finished text, which every output format then lays out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heldout.core.pareto import k_threshold
from heldout.results.comparison import Comparison
from heldout.results.criteria import CRITERIA_COLUMNS, Criteria
from heldout.results.score import Score

MISSING = "-"
IC_NAMES = {"loo": "looic", "kfold": "kfoldic", "lfo": "lfoic", "lppd": "-2 lppd"}


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Sequence[int] = (0,)
    """The columns that hold words, and so align left."""


def number(value: float, decimals: int = 2) -> str:
    if math.isnan(value):
        return MISSING
    return f"{value:.{decimals}f}" if abs(value) < 1e12 else f"{value:.6g}"


def never_zero(value: float) -> str:
    """Two decimals, or two digits for a value that they would all but round away."""
    return f"{value:#.2g}" if 0 < abs(value) < 0.0995 else number(value)


def probability(value: float) -> str:
    return ">0.999" if value > 0.999 else number(value, 3)


def score_table(score: Score) -> Table:
    name = score.criterion
    elpd_name = "lppd" if name == "lppd" else "log_lik" if name == "deviance" else f"elpd_{name}"
    rows = [[elpd_name, number(score.elpd), never_zero(score.se), never_zero(score.mcse)]]
    if name not in ("lppd", "deviance") and not math.isnan(score.p):
        rows.append([f"p_{name}", number(score.p), "", ""])
    errors = never_zero(2 * score.se), never_zero(2 * score.mcse)
    rows.append([IC_NAMES.get(name, name), number(score.ic), *errors])
    return Table(["", "estimate", "SE", "MCSE"], rows)


def pareto_table(score: Score) -> Table | None:
    """How many observations have each grade of k; None if all are good."""
    k = score.pointwise.pareto_k
    threshold = k_threshold(score.n_draws) if score.n_draws else 0.7
    if not (k > threshold).any():
        return None
    grades = (
        (f"up to {threshold:.2f}", "good", k <= threshold),
        (f"{threshold:.2f} to 1", "bad", (k > threshold) & (k <= 1)),
        ("above 1", "very bad", k > 1),
    )
    repaired = ~np.isin(score.pointwise.method, ("psis", "is", "given", "refit"))
    rows = [
        [span, grade, f"{within.sum():,}", f"{within.mean():.1%}"]
        + [f"{(within & repaired).sum():,}"] * bool(repaired.any())
        for span, grade, within in grades
    ]
    return Table(
        ["Pareto k", "", "count", "share"] + ["repaired"] * bool(repaired.any()), rows, (0, 1)
    )


def ranking_table(comparison: Comparison) -> Table:
    header = ["model", "elpd", "se", "p", "elpd_diff", "se_diff", "mcse_diff", "p_worse", "weight"]
    rows = [
        [
            row.name,
            number(row.score.elpd),
            never_zero(row.score.se),
            number(row.score.p),
            *map(never_zero, (row.elpd_diff, row.se_diff, row.mcse_diff)),
            probability(row.p_worse),
            number(row.weight, 3),
            row.verdict,
        ]
        for row in comparison.models
    ]
    return Table([*header, "verdict"], rows, (0, len(header)))


def criteria_table(criteria: Criteria) -> Table:
    decimals = dict.fromkeys(("deviance", "aic", "bic", "dic", "waic", "looic"), 1) | {
        "n_params": 0
    }
    rows = [
        [
            row.name,
            *(
                never_zero(value) if name == "delta" else number(value, decimals.get(name, 2))
                for name, value in row.values.items()
            ),
            row.band or MISSING,
        ]
        for row in criteria.models
    ]
    return Table(["model", *CRITERIA_COLUMNS, "band"], rows, (0, len(CRITERIA_COLUMNS) + 1))
