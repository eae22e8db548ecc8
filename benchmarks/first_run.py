"""A new user's first commands, as whole processes, against an earlier release in the same run.

    python benchmarks/first_run.py EARLIER_PYTHON [CASE ...]

EARLIER_PYTHON is the interpreter of an environment that holds the release. A first run finds the
bytecode that pip leaves, and no compiled kernel or list of fonts. The second run finds whatever the
first has cached. The two environments take turns, and each time is the best of the turns.

`stan` needs the extra of that name in both environments.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from processes import HELDOUT, measure
from scipy.special import expit

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
TURNS = 3

HUMP = ["fit", EXAMPLES / "hump.csv", "y ~ x", "y ~ x + I(x^2)", "--family", "poisson"]
WELLS = ["fit", "wells.csv", "switch ~ dist", "switch ~ dist + arsenic", "--family", "bernoulli"]
ONE_MODEL = ["fit", "wells.csv", "switch ~ dist + arsenic", "--family", "bernoulli"]
PROGRAMS = [EXAMPLES / "line.stan", EXAMPLES / "hump.stan", "--data", EXAMPLES / "hump.json"]
REPORT = ["--report", "report.html"]
CASES = {
    "hump": ("the README's two fits of 80 rows", HUMP),
    "hump_report": ("the same, with a report", HUMP + REPORT),
    "wells": ("two logistic fits of 3,020 rows", WELLS),
    "wells_report": ("the same, with a report", WELLS + REPORT),
    "one_report": ("one of those fits, with a report of its predictions", ONE_MODEL + REPORT),
    "mixed": (
        "two mixed models of 180 rows",
        ["fit", "days.csv", "y ~ x + (1|g)", "y ~ x + (x|g)"],
    ),
    "score": ("`score`, 4,000 x 100", ["score", "a.npy"]),
    "compare": ("`compare`, two of 4,000 x 100", ["compare", "a.npy", "b.npy"]),
    "stan": ("the README's two Stan programs", ["compare", *PROGRAMS]),
}
COMPILE_BYTECODE = (
    "import compileall, heldout; compileall.compile_dir(heldout.__path__[0], quiet=1)"
)


def write_inputs(folder):
    rng = np.random.default_rng(0)
    dist, arsenic = rng.gamma(1.6, 30, 3020), 0.5 + rng.exponential(1.15, 3020)
    switch = rng.binomial(1, expit(0.46 * arsenic - 0.009 * dist))
    pd.DataFrame({"switch": switch, "dist": dist, "arsenic": arsenic}).to_csv(folder / "wells.csv")
    g, x = np.divmod(np.arange(180), 10)
    y = rng.normal(250, 25, 18)[g] + rng.normal(10, 6, 18)[g] * x + rng.normal(0, 25, 180)
    pd.DataFrame({"g": g, "x": x, "y": y}).to_csv(folder / "days.csv")
    observed = rng.normal(size=100)
    for name, mean in (("a", 0), ("b", 0.3)):
        np.save(folder / name, -0.5 * (observed - rng.normal(mean, 0.1, (4, 1000, 1))) ** 2)


def first_and_second(interpreter, arguments, folder):
    with tempfile.TemporaryDirectory() as caches:
        environment = os.environ | dict.fromkeys(("NUMBA_CACHE_DIR", "MPLCONFIGDIR"), caches)
        command = [interpreter, *HELDOUT[1:], *arguments, "--seed", "1"]
        options = {"cwd": folder, "env": environment, "stderr": subprocess.DEVNULL}
        return [measure(command, **options) for _ in range(2)]


def cells(before, now):
    return [
        f"{before.seconds:.2f}, {now.seconds:.2f}",
        f"{before.cpu_seconds:.2f}, {now.cpu_seconds:.2f}",
        f"{before.seconds / now.seconds:.2f}",
    ]


def main(earlier, names, folder):
    interpreters = earlier, sys.executable
    for interpreter in interpreters:
        measure([interpreter, "-c", COMPILE_BYTECODE])
    write_inputs(folder)
    print(
        "| case | first run, seconds | CPU | ratio | second run | CPU | ratio |  (earlier, then now)"
    )
    for name in names or CASES:
        description, arguments = CASES[name]
        turns = [
            [run for one in interpreters for run in first_and_second(one, arguments, folder)]
            for _ in range(TURNS)
        ]
        best = [min(runs) for runs in zip(*turns, strict=True)]
        row = [description, *cells(*best[::2]), *cells(*best[1::2])]
        print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2:], Path(scratch))
