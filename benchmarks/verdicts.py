"""How often the interval covers the truth, and how often each rule names the wrong winner.

    python benchmarks/verdicts.py

LOO is exact in every model. The truth is the difference between the two models, fitted to the same
data set, on fresh observations. docs/accuracy.md summarises the output.
"""

import numpy as np
import pandas as pd
from verdict_study.settings import Pair, settings

from heldout.core.totals import INDEPENDENT
from heldout.core.verdicts import REACH, SMALL_DIFFERENCE, Contender, difference_from

RULES = ("heldout", "4 and 2 SE", "2 SE", "elpd by 4", "LOOIC by 4", "highest")


def measured(pair: Pair) -> dict[str, float]:
    """Return one setting's percentages: of coverage, of added width, and of each rule's winners."""
    differences, truths = [], []
    for i in range(len(pair[0].loo)):
        behind, ahead = sorted(pair, key=lambda model: model.loo[i].sum())
        model, leader = (
            Contender(one.loo[i].sum(), one.loo[i], None, False, p=(one.lppd[i] - one.loo[i]).sum())
            for one in (behind, ahead)
        )
        differences.append(difference_from(model, leader, INDEPENDENT))
        truths.append(behind.loo.shape[1] * (ahead.fresh[i] - behind.fresh[i]))
    found, truth = pd.DataFrame(differences), np.array(truths)
    lead, se, error = -found.elpd_diff, found.se_diff, found.error_diff
    decides = (
        found.verdict == "worse",
        (lead >= SMALL_DIFFERENCE) & (lead > 2 * se),
        *(lead > least for least in (2 * se, 4, 2, 0)),
    )
    shares = {
        "covered": np.mean(abs(lead - truth) <= REACH * error),
        "covered by SE": np.mean(abs(lead - truth) <= REACH * se),
        "wider": error.mean() / se.mean() - 1,
    }
    for rule, decided in zip(RULES, decides, strict=True):
        shares[f"wrong {rule}"] = np.mean(decided & (truth <= 0))
        shares[f"right {rule}"] = np.mean(decided & (truth > 0))
    return {name: 100 * share for name, share in shares.items()}


def print_table(header: list[str], rows: list[list[object]]) -> None:
    for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print("|", " | ".join(f"{c:.1f}" if isinstance(c, float) else str(c) for c in row), "|")
    print()


def summary(part: str, study: pd.DataFrame) -> list[object]:
    covered, by_se, wrong = study["covered"], study["covered by SE"], study["wrong heldout"]
    return [
        part,
        len(study),
        f"{covered.mean():.1f}, {covered.min():.1f}",
        f"{by_se.mean():.1f}, {by_se.min():.1f}",
        study.wider[study.setting.str.contains("clear")].mean(),
        f"{wrong.mean():.1f}, {wrong.max():.1f}",
        study["right heldout"].mean(),
    ]


def report(study: pd.DataFrame) -> None:
    parts = [*study.groupby("part", sort=False), ("all", study)]
    header = ["part", "settings", "covered", "covered by SE", "wider", "wrong", "right"]
    print_table(header, [summary(str(part), own) for part, own in parts])

    wrong, right = (study[[f"{side} {rule}" for rule in RULES]] for side in ("wrong", "right"))
    rows = [["wrong, at worst", *wrong.max()], ["wrong, on average", *wrong.mean()]]
    print_table(["", *RULES], [*rows, ["right, on average", *right.mean()]])

    columns = [
        "setting",
        "N",
        "covered",
        "covered by SE",
        "wider",
        "wrong heldout",
        "right heldout",
    ]
    print_table([*columns[:-2], "wrong", "right"], study[columns].to_numpy().tolist())


if __name__ == "__main__":
    report(
        pd.DataFrame(
            {"part": one.part, "setting": one.name, "N": one.n} | measured(one.simulate())
            for one in settings()
        )
    )
