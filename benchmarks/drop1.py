"""`drop1` against fitting each smaller model by hand and comparing them all: error and CPU time.

The gap is from refits under another seed, and so is the Monte Carlo error of both. The times are
under the same seed, since the draws decide how much is repaired. Each is the least of three runs.

    python benchmarks/drop1.py FOLDER_OF_DATA_SETS
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import heldout as ho

CASES = {
    "pima.csv": ("type ~ npreg + glu + bp + skin + bmi + ped + age", "bernoulli"),
    "wells.csv": ("switch ~ dist * arsenic + assoc + educ", "bernoulli"),
    "sleepstudy.csv": ("Reaction ~ Days + (Days|Subject)", "gaussian"),
    "salamanders.csv": ("count ~ spp + mined + cover + (1|site)", "negbin"),
}


def by_hand(fit, rows, formulas, seed):
    fits = {term: ho.fit(one, rows, family=fit.family, seed=seed) for term, one in formulas.items()}
    ranking = ho.compare({"full": fit, **fits}, weights=None)
    return {term: ranking[term].elpd - ranking["full"].elpd for term in fits}


def seconds(job):
    start = time.process_time()
    job()
    return time.process_time() - start


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", ho.HeldoutWarning)
    for name, (formula, family) in CASES.items():
        rows = pd.read_csv(Path(sys.argv[1], name)).dropna()
        fit = ho.fit(formula, rows, family=family, seed=1)
        table = ho.drop1(fit).to_pandas()
        jobs = partial(ho.drop1, fit), partial(by_hand, fit, rows, table.formula, fit.seed)
        # Taking turns shares out any drift in the machine's speed.
        ours, theirs = np.min([[seconds(job) for job in jobs] for _ in range(3)], axis=0)
        differences = by_hand(fit, rows, table.formula, fit.seed + 1)
        gap = max(abs(table.elpd_diff[term] - value) for term, value in differences.items())
        print(
            f"{name}: {len(table)} terms, largest gap {gap:.2f}; drop1 {ours:.2f} s, by hand "
            f"{theirs:.2f} s",
            flush=True,
        )
