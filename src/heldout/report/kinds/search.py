"""What a search says: its table, its conclusion and its methods."""

import math

from heldout.core.verdicts import REACH, SMALL_DIFFERENCE
from heldout.report.kinds.parts import ResultOutline
from heldout.report.tables import MISSING, PrintedTable, number, span
from heldout.results.search import LOSS_LEVEL, SearchPath
from heldout.support.wording import counted, listing


def outline(path: SearchPath) -> ResultOutline:
    return ResultOutline(
        _title(path), [_table(path)], _notes(path), conclusion(path), path.findings
    )


def _title(path: SearchPath) -> str:
    return (
        f"Search among {counted(len(path.terms), 'term')} on {counted(path.n_obs, 'observation')} "
        f"({path.family}), cross-validated in {len(path.fold_orders)} folds"
    )


def _table(path: SearchPath) -> PrintedTable:
    rows = []
    for step in path.steps:
        term, share = "(kept)" if step.size else "(none)", MISSING
        if step is not path.steps[0]:
            term = path.order[step.size - 1]
            share = f"{path.share_of_folds(term, step.size):.0%}"
        # With every term, a submodel is the reference but for rounding.
        interval = MISSING if step.size == len(path.terms) else span(*step.interval)
        scores = number(step.elpd), f"{step.elpd_diff:z.2f}", number(step.se_diff), interval
        bound = MISSING if math.isnan(step.loss_bound) else f"{step.loss_bound:.1f}"
        mark = "suggested" if step.size == path.suggested_size else ""
        rows.append([str(step.size), term, *scores, bound, share, mark])
    rows.append(["all", "(reference)", number(path.reference_elpd), *[MISSING] * 5, ""])
    differences = ["elpd_diff", "se_diff", "interval", "loss_bound"]
    return PrintedTable(["size", "term", "elpd", *differences, "stability", ""], rows, (0, 1, 8))


def _notes(path: SearchPath) -> list[str]:
    kept = path.order[: path.steps[0].size]
    prior = "the horseshoe prior" if path.shrinkage else "no shrinkage prior"
    return [
        "Each row adds a term to those above it.",
        *([f"Every submodel has {listing(kept, most=len(kept))}."] if kept else []),
        f"A higher elpd is better; differences are from the reference, which has all terms and "
        f"{prior}. Each fold refitted it and searched afresh, so the elpd allows for the choosing.",
        "The 95% interval adds the variance from fitting, which the SE leaves out.",
        f"By the reference's posterior, the loss on new rows is under loss_bound with probability "
        f"{LOSS_LEVEL:g}.",
        "A term's stability is the share of folds in which it had entered by that size.",
    ]


def conclusion(path: SearchPath) -> str:
    step, n_kept = path[path.suggested_size], path.steps[0].size
    side = "behind" if step.elpd_diff < 0 else "ahead of"
    size = counted(step.size, "term") if step.size else "no terms"
    sentences = [f"The suggested model is {path.formula}."]
    if step.size == len(path.terms):
        sentences.append("It has every term.")
    else:
        sentences += [
            f"With {size}{' (those kept)' * (step.size == n_kept > 0)}, it is "
            f"{number(abs(step.elpd_diff))} {side} the reference, give or take "
            f"{number(REACH * step.error_diff)}.",
            f"On as many new rows, it may lose up to {max(step.may_lose, 0):.1f}.",
        ]
    if any(finding.code == "nothing_predicts" for finding in path.findings):
        sentences.insert(0, f"No {'other ' * (n_kept > 0)}term is shown to help prediction.")
    if not path.reliable:
        sentences.append("This search is NOT reliable; the findings say why.")
    return " ".join(sentences)


def methods(path: SearchPath) -> list[str]:
    prior = " and a regularised horseshoe prior (Piironen and Vehtari 2017)" * path.shrinkage
    kept = path.order[: path.steps[0].size]
    return [
        f"We fitted a reference model with {counted(len(path.terms), 'term')}{prior} to "
        f"{counted(path.n_obs, 'observation')}, in the {path.family} family.",
        f"Up to {counted(len(path.order), 'term')} were ordered by projection-predictive forward "
        "search (Piironen et al. 2020).",
        *([f"Every submodel included {listing(kept, most=len(kept))}."] if kept else []),
        f"The expected log pointwise predictive density (elpd) of each size was estimated by "
        f"{len(path.fold_orders)}-fold cross-validation, with the reference refitted and the "
        "search repeated in each fold.",
        _rule(path),
    ]


def _rule(path: SearchPath) -> str:
    """Say how the size was chosen. A stored search without loss bounds went by the elpd alone."""
    step = path[path.suggested_size]
    has_bounds = not math.isnan(step.loss_bound)
    aim = "the reference's (McLatchie et al. 2025)" + " and of every other size's" * has_bounds
    if step.elpd_diff < -SMALL_DIFFERENCE:
        aim = "the best submodel's, since none came that close to the reference"
    rule = f"We chose the smallest size with an elpd within {SMALL_DIFFERENCE:g} of {aim}."
    if has_bounds and step is not path.steps[0]:
        rule += (
            " While a larger size scored over 1 higher, terms were added until the loss was under "
            f"{SMALL_DIFFERENCE:g} with a posterior probability of {LOSS_LEVEL:g}."
        )
    return rule
