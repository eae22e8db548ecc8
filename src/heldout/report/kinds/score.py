"""What one model's score says: its tables, its conclusion and its methods."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from heldout.core.pareto import k_threshold
from heldout.core.types import Flags
from heldout.report.kinds.descriptions import describing
from heldout.report.kinds.parts import ResultOutline, with_owners
from heldout.report.references import CITED_CRITERIA
from heldout.report.tables import (
    MISSING,
    PrintedTable,
    never_zero,
    number,
)
from heldout.results.score import REPAIRS, Score
from heldout.results.separation import AtRadius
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
_IC_NAMES = {"loo": "looic", "kfold": "kfoldic", "lfo": "lfoic", "lppd": "-2 lppd"}


def outline(score: Score) -> ResultOutline:
    name = criterion_name(score)
    title = f"{name[0].upper() + name[1:] if name != 'lppd' else name} of {size_of(score)}"
    if score.n_draws is not None:
        title += f", from {counted(score.n_draws, 'draw')}"
    if score.n_chains is not None:
        title += f" in {counted(score.n_chains, 'chain')}"
    main = score_table(score)
    notes = [
        f"A higher {main.rows[0][0]} is better, as is a lower {main.rows[-1][0]}.",
        *score.assumptions,
    ]
    grades = pareto_table(score)
    k = score.pointwise.pareto_k
    if grades is None and not np.isnan(k).all():
        threshold = threshold_of(score)
        where = " in the subsample" * is_subsampled(score)
        notes.append(
            f"Every Pareto k{where} is at most {threshold:.2f}; the largest is {np.nanmax(k):.2f}."
        )
    conclusion = "No check casts doubt on this estimate."
    if not score.reliable:
        conclusion = "This estimate is NOT reliable; the findings say why."
    elif (score.pointwise.method == "given").all() and np.isnan(k).all():
        conclusion = "This estimate could not be checked."
    tables = [main, *radius_table({"elpd_loo": score}), *filter(None, [grades])]
    conclusion = " ".join([conclusion, *on_dependence(score)])
    question = "What is the model's score, and can it be trusted?"
    return ResultOutline(title, tables, notes, conclusion, score.findings, question=question)


def methods(score: Score) -> list[str]:
    return scoring({"": score})


def criterion_name(score: Score) -> str:
    name = CRITERION_NAMES.get(score.criterion, score.criterion)
    if is_subsampled(score):
        return f"subsampled {name}"
    if score.separation is not None:
        return f"{'blocked' if score.separation.radius is None else 'buffered'} {name}"
    if score.criterion == "loo" and (score.pointwise.method == "mixture").any():
        return "mixture LOO"
    return f"{score.variant} {name}" if score.variant else name


def estimate(score: Score) -> str:
    name, value, se = score_table(score).rows[0][:3]
    return f"The model's {name} is {value}" + ("." if se == MISSING else f", with SE {se}.")


def draws_of(scores: Sequence[Score]) -> str:
    """Return '4,000 draws' or '400 to 2,000 draws', or nothing where that is not known."""
    draws = sorted({score.n_draws for score in scores if score.n_draws})
    if len(draws) > 1:
        return f"{draws[0]:,} to {draws[-1]:,} draws"
    return counted(draws[0], "draw") if draws else ""


def size_of(score: Score) -> str:
    if score.pointwise.method[0] == "total":
        return "a total log-likelihood"
    return counted(score.n_obs, score.unit)


def threshold_of(score: Score) -> float:
    return k_threshold(score.n_draws) if score.n_draws else 0.7


def is_subsampled(score: Score) -> bool:
    return not math.isnan(score.subsampling_se)


def repaired(score: Score) -> Flags:
    """Flag the observations whose values were recomputed from the model, and are now reliable."""
    return np.isin(score.pointwise.method, list(REPAIRS)) & score.pointwise.reliable


def score_table(score: Score) -> PrintedTable:
    name = score.criterion
    elpd_name = "lppd" if name == "lppd" else "log_lik" if name == "deviance" else f"elpd_{name}"
    rows = [[elpd_name, number(score.elpd), never_zero(score.se), never_zero(score.mcse)]]
    if name not in ("lppd", "deviance") and not math.isnan(score.p):
        rows.append([f"p_{name}", number(score.p), "", ""])
    errors = never_zero(2 * score.se), never_zero(2 * score.mcse)
    rows.append([_IC_NAMES.get(name, name), number(score.ic), *errors])
    header = ["", "estimate", "SE", "MCSE"]
    if is_subsampled(score):
        header.append("subsampling SE")
        for row in rows:
            row.append("")
        rows[0][-1], rows[-1][-1] = (never_zero(n * score.subsampling_se) for n in (1, 2))
    return PrintedTable(header, rows)


def by_radius(models: Mapping[str, Score]) -> dict[str, tuple[AtRadius, ...]]:
    """Return the totals of each model that was scored at several radii."""
    separations = {name: score.separation for name, score in models.items()}
    return {name: one.by_radius for name, one in separations.items() if one and one.by_radius}


def radius_table(models: Mapping[str, Score]) -> list[PrintedTable]:
    """Return a table of elpd with a column for each radius, unless there was only one."""
    cells = {
        name: {at.radius: number(at.elpd) + "!" * (not at.reliable) for at in path}
        for name, path in by_radius(models).items()
    }
    radii = sorted({radius for own in cells.values() for radius in own})
    rows = [[name, *(own.get(radius, MISSING) for radius in radii)] for name, own in cells.items()]
    return [PrintedTable(["at radius", *(f"{radius:g}" for radius in radii)], rows)] if rows else []


def on_dependence(score: Score) -> list[str]:
    """Return a sentence for a conclusion, if the model's residuals are dependent."""
    new = {"time": "new stretches of time", "groups": "new groups", "space": "new places"}
    if not (kinds := [new[one.kind] for one in score.dependence or ()]):
        return []
    return [f"The residuals are dependent, so this does not speak for {listing(kinds, 'or')}."]


def pareto_table(score: Score) -> PrintedTable | None:
    """Count the observations with each grade of k, or return None if all are good."""
    k = score.pointwise.pareto_k
    threshold = threshold_of(score)
    if not (k > threshold).any():
        return None
    grades = (
        (f"up to {threshold:.2f}", "good", k <= threshold),
        (f"{threshold:.2f} to 1", "bad", (k > threshold) & (k <= 1)),
        ("above 1", "very bad", k > 1),
    )
    mended, n_known = repaired(score), (~np.isnan(k)).sum()
    rows = []
    for extent, grade, within in grades:
        count, n_mended = within.sum(), (within & mended).sum()
        rows.append([extent, grade, f"{count:,}", f"{count / n_known:.1%}", f"{n_mended:,}"])
    table = PrintedTable(["Pareto k", "", "count", "share", "repaired"], rows, (0, 1))
    return table if mended.any() else table.only(range(4))


def scoring(models: Mapping[str, Score]) -> list[str]:
    """Say what the models were, how they were scored, and what the diagnostics showed."""
    scores = list(models.values())
    first = max(scores, key=lambda score: score.n_obs)
    what = "The model" if len(scores) == 1 else f"Each of {len(scores)} models"
    size = "" if first.pointwise.method[0] == "total" else f" on {counted(first.n_obs, first.unit)}"
    ways = list(dict.fromkeys(map(_how, scores)))
    sentence = f"{what} was scored{size} by {listing(ways, 'or')}"
    if draws := draws_of(scores):
        sentence += f", from {draws}"
    sentences = describing({name: score.description for name, score in models.items()})
    sentences.append(f"{sentence}.")
    if first.criterion not in ("bic", "deviance", "lppd"):
        sentences.append("Scores estimate the expected log pointwise predictive density (elpd).")
    if sampled := next(filter(is_subsampled, scores), None):
        sentences.append(
            f"Totals were estimated from a subsample of "
            f"{(sampled.pointwise.method != 'surrogate').sum():,} (Magnusson et al. 2020), to "
            "which the diagnostics refer."
        )
    # The details of each model's integration would crowd out the rest; the findings have them.
    codes = ("integrated", "resampled") if len(models) == 1 else ("resampled",)
    steps = {name: [*one.assumptions, *_computing(one, codes)] for name, one in models.items()}
    return [*sentences, *with_owners(steps), *_diagnosing(scores), *_on_residuals(models)]


def _on_residuals(models: Mapping[str, Score]) -> list[str]:
    where = {"time": "in time", "groups": "within groups", "space": "in space"}
    found = {name: [where[one.kind] for one in s.dependence or ()] for name, s in models.items()}
    sentence = "The residuals were correlated {}, so the score is for a gap among observed rows."
    return with_owners(
        {name: [sentence.format(listing(ways))] if ways else [] for name, ways in found.items()}
    )


def _computing(score: Score, codes: Sequence[str]) -> list[str]:
    """Quote the findings with these codes, and say what was repaired."""
    done = [one.message for one in score.findings if one.code in codes]
    return [*done, *repairing(score.pointwise.method[repaired(score)].tolist())]


def _how(score: Score) -> str:
    used = set(score.pointwise.method.tolist())
    if "given" in used:
        return f"pointwise {score.criterion} values that were computed elsewhere"
    if "mixture" in used:
        return "leave-one-out cross-validation with mixture sampling (Silva and Zanella 2024)"
    name = criterion_name(score)
    return CITED_CRITERIA.get(name) or CITED_CRITERIA.get(score.criterion, name)


def _diagnosing(scores: Sequence[Score]) -> list[str]:
    scores = [
        s for s in scores if s.criterion == "loo" and not np.isnan(s.pointwise.pareto_k).all()
    ]
    if not scores:
        return []
    high = sum(int((s.pointwise.pareto_k > threshold_of(s)).sum()) for s in scores)
    limits = listing(sorted({f"{threshold_of(score):.2f}" for score in scores}), "or")
    if high == 0 and any((score.pointwise.method == "integrated").any() for score in scores):
        return [f"With the effects integrated out, no Pareto k exceeded {limits}."]
    if high == 0:
        return [f"No Pareto k exceeded the threshold of {limits}."]
    where = " over all models" * (len(scores) > 1)
    before = "Before any repair, " * any(repaired(score).any() for score in scores)
    return [f"{before}Pareto k exceeded {limits} for {counted(high, 'value')}{where}."]


def repairing(mended: list[str]) -> list[str]:
    """Say how values were recomputed, given the `method` of each that was."""
    used = sorted(REPAIRS[method] for method in set(mended))
    ways = listing([f"{name} ({paper})" if paper else name for name, paper in used], "or")
    return [f"We recomputed {counted(len(mended), 'value')} by {ways}."] if mended else []
