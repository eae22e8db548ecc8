"""`heldout score` against ArviZ 0.23 on four CmdStan files of 1000 x 5000, as whole processes.

python benchmarks/stan_csv.py
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from processes import HELDOUT, measure, python

CHAINS, DRAWS, OBSERVATIONS, REPEATS = 4, 1000, 5000, 3

PREAMBLE = """\
# stan_version_major = 2
# stan_version_minor = 37
# stan_version_patch = 0
# model = normal_model
# method = sample (Default)
#   sample
#     num_samples = {draws}
#     num_warmup = 1000 (Default)
#     save_warmup = false (Default)
#     thin = 1 (Default)
# id = {chain}
lp__,accept_stat__,stepsize__,treedepth__,n_leapfrog__,divergent__,energy__,mu,{names}
# Adaptation terminated
# Step size = 0.9
# Diagonal elements of inverse mass matrix:
# 0.0002
"""
FOOTER = "# \n#  Elapsed Time: 1 seconds (Warm-up)\n#                1 seconds (Sampling)\n# \n"
ARVIZ = """
import sys, arviz
idata = arviz.from_cmdstan(sys.argv[1:], log_likelihood="log_lik")
print(arviz.__version__, arviz.loo(idata).elpd_loo)
"""


def write_chains(folder):
    rng = np.random.default_rng(1)
    y = rng.normal(size=OBSERVATIONS)
    names = ",".join(f"log_lik.{i + 1}" for i in range(OBSERVATIONS))
    for chain in range(1, CHAINS + 1):
        path = folder / f"fit_{chain}.csv"
        with path.open("w") as file:
            file.write(PREAMBLE.format(draws=DRAWS, chain=chain, names=names))
            for mu in rng.normal(y.mean(), OBSERVATIONS**-0.5, DRAWS):
                log_lik = -0.5 * (np.log(2 * np.pi) + (y - mu) ** 2)
                row = [log_lik.sum(), 0.9, 0.9, 2, 3, 0, -log_lik.sum(), mu, *log_lik.tolist()]
                file.write(",".join(f"{value:.8g}" for value in row) + "\n")
            file.write(FOOTER)
        yield path


def main():
    with tempfile.TemporaryDirectory() as folder:
        paths = list(write_chains(Path(folder)))
        print(f"{CHAINS} files, {sum(path.stat().st_size for path in paths) / 1e6:.0f} MB")
        commands = [*HELDOUT, "score", *paths, "--json"], python(ARVIZ, *paths)
        # The best of several also leaves out the one run that compiles the kernel.
        runs = [[measure(command) for command in commands] for _ in range(REPEATS)]
    ours, theirs = map(min, zip(*runs, strict=True))
    version, elpd = theirs.output.split()
    for name, run, value in (
        ("heldout", ours, json.loads(ours.output)["elpd"]),
        (f"ArviZ {version}", theirs, float(elpd)),
    ):
        print(f"{name:<14} {run.seconds:6.2f} s {run.peak_mb:6.0f} MB   elpd {value:.3f}")
    print(f"heldout is {theirs.seconds / ours.seconds:.1f} times as fast (best of {REPEATS})")


if __name__ == "__main__":
    main()
