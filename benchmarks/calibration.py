"""How often the check of calibration rejects, at the 5% level, right models and wrong ones.

    python benchmarks/calibration.py [--sets 200] [--rows 500] [WORD ...]

Each data set is fitted by heldout.fit and checked by heldout.predictions, both under their
defaults. Only the cases whose names hold one of the words are run. docs/accuracy.md summarises
the output.
"""

import argparse
import warnings

import numpy as np
from scipy.special import expit

import heldout as ho

LINE, THREE = "y ~ x", "y ~ x + x2 + x3"


def drawn(family, eta, rng):
    if family == "bernoulli":
        return {"y": rng.binomial(1, expit(eta))}
    if family == "binomial":
        trials = rng.integers(1, 8, len(eta))
        return {"y": (hits := rng.binomial(trials, expit(eta))), "misses": trials - hits}
    if family == "cumulative":
        return {"y": np.searchsorted([-1.5, 0, 1.5], eta + rng.logistic(size=len(eta)))}
    if family == "categorical":
        logits = np.column_stack([0 * eta, eta, -eta / 2]) + rng.gumbel(size=(len(eta), 3))
        return {"y": np.array(["a", "b", "c"])[logits.argmax(axis=1)]}
    if family == "poisson":
        return {"y": rng.poisson(np.exp(eta / 2 - 1))}
    return {"y": rng.normal(eta)}


def rejects(family, formula, truth, n, seed, changed=None, **options):
    """Simulate from `truth`, a function of the table and the generator that gives eta."""
    rng = np.random.default_rng([seed, 1])
    table = {name: rng.normal(size=n) for name in ("x", *(f"x{j}" for j in range(2, 11)))}
    table["g"] = np.arange(n) // 5
    table |= drawn(family, truth(table, rng), rng)
    if changed is not None:
        table["y"] = changed(table, rng)
    if family == "binomial":
        formula = formula.replace("y", "cbind(y, misses)", 1)
    with warnings.catch_warnings(action="ignore", category=ho.HeldoutWarning):
        fit = ho.fit(formula, table, family=family, seed=seed, **options)
        return not ho.predictions(fit).calibrated


def line(table, rng):
    return table["x"]


def square(table, rng):
    return table["x"] + 0.5 * (table["x"] ** 2 - 1)


def nothing(table, rng):
    return 0 * table["x"] - 0.5


def rest(table, rng):
    return 0.7 * (table["x2"] + table["x3"])


def grouped(table, rng):
    return table["x"] + rng.normal(size=len(table["g"]))[table["g"]]


def case(family, formula, truth, **options):
    return lambda n, seed: rejects(family, formula, truth, n, seed, **options)


def slope_of_two(n, seed):
    """The true slope is 1, and the prior's precision equals the data's at a slope of a half."""
    return rejects("bernoulli", LINE, line, n, seed, prior_sd=(0.19 * n) ** -0.5)


TEN = "y ~ x + " + " + ".join(f"x{j}" for j in range(2, 11))
OTHERS = ("binomial", "cumulative", "categorical", "poisson", "gaussian")
CASES = {
    "right: binary, one predictor": case("bernoulli", LINE, line),
    "right: binary, three predictors": case("bernoulli", THREE, lambda t, r: t["x"] + rest(t, r)),
    "right: binary, only an intercept": case("bernoulli", "y ~ 1", nothing),
    "right: binary, a useless predictor": case("bernoulli", LINE, nothing),
    "right: binary, nine of ten useless": case("bernoulli", TEN, line),
    "right: binary, 3% events": case("bernoulli", LINE, lambda t, r: t["x"] - 4),
    "right: binary, groups of five": case("bernoulli", "y ~ x + (1|g)", grouped),
    "wrong: binary, a missing square": case("bernoulli", LINE, square),
    "wrong: binary, a missing square among three": case(
        "bernoulli", THREE, lambda t, r: square(t, r) + rest(t, r)
    ),
    "wrong: binary, a calibration slope of 2": slope_of_two,
    **{f"right: {family}": case(family, LINE, line) for family in OTHERS},
    **{f"wrong: {family}, a missing square": case(family, LINE, square) for family in OTHERS},
    "wrong: poisson, half of the counts made 0": case(
        "poisson",
        LINE,
        lambda t, r: t["x"] + 2,
        changed=lambda t, r: t["y"] * r.integers(2, size=len(t["y"])),
    ),
    "wrong: gaussian, an SD of exp(x2 / 4)": case(
        "gaussian", THREE, line, changed=lambda t, r: r.normal(t["x"], np.exp(t["x2"] / 4))
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--rows", type=int, default=500)
    args = parser.parse_args()
    print(f"| model | rejected, of {args.sets} |\n|---|---:|")
    for name, run in CASES.items():
        if any(word in name for word in args.words):
            rate = np.mean([run(args.rows, seed) for seed in range(args.sets)])
            print(f"| {name} | {rate:.1%} |", flush=True)
