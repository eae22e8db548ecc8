"""LOO, WAIC, stacking and start-up against ArviZ and R's loo, on two threads.

python benchmarks/speed.py        (see peers.py for where the peers are)
"""

import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
from peers import PYTHONS, RSCRIPT, in_python, in_r
from processes import HELDOUT, measure, python

import heldout as ho

ARVIZ_SETUP = """
import sys, time, numpy as np, arviz as az
def idata(values):
    groups = {"log_likelihood": {"y": values}, "posterior": {"mu": values[..., 0]}}
    return az.from_dict(**groups) if az.__version__ < "1" else az.from_dict(groups)
def best(call, repeats=2):
    times = []
    for _ in range(repeats):
        start = time.perf_counter(); result = call(); times.append(time.perf_counter() - start)
    return min(times), result
"""
ARVIZ_CRITERION = """
data = idata(np.load(sys.argv[1])[None])
if sys.argv[2] == "loo":
    seconds, result = best(lambda: az.loo(data, reff=1.0, pointwise=True))
else:
    seconds, result = best(lambda: az.waic(data, pointwise=True))
print(seconds, result.iloc[0] if az.__version__ < "1" else result.elpd)
"""
ARVIZ_STACKING = """
import copy, xarray as xr
elpd = np.load(sys.argv[1])
template = az.loo(idata(np.random.default_rng(0).normal(0, 0.1, (2, 100, 3))), pointwise=True)
def wrapped(values):
    result, values = copy.copy(template), xr.DataArray(values, dims="obs")
    if az.__version__ < "1":
        result["loo_i"], result["elpd_loo"] = values, float(values.sum())
        result["n_data_points"] = values.size
    else:
        result.elpd_i, result.elpd, result.pareto_k = values, float(values.sum()), 0 * values
        result.n_data_points = values.size
    return result
models = {str(j): wrapped(values) for j, values in enumerate(elpd.T)}
seconds, table = best(lambda: az.compare(models, **({} if az.__version__ < "1" else {"round_to": "none"})))
print(seconds, *table.weight[list(models)])
"""
ARVIZ_COMPARE = """
print(az.compare({path: idata(np.load(path)) for path in sys.argv[1:]}))
"""
R_CRITERION = """
ll <- matrix(readBin(args[1], "double", 4e7), 4000)
run <- switch(args[2],
  loo = function(cores) loo(ll, r_eff = 1, cores = cores),
  waic = function(cores) waic(ll),
  chains = function(cores) {
    r_eff <- relative_eff(exp(ll), chain_id = rep(1:4, each = 1000), cores = cores)
    loo(ll, r_eff = r_eff, cores = cores)
  })
seconds <- Inf
for (cores in 1:2) seconds <- min(seconds, system.time(result <- run(cores))[["elapsed"]])
writeBin(as.numeric(result$pointwise[, 1]), args[3])
cat(seconds, format(result$estimates[1, 1], digits = 15), "\\n")
"""


def regression_log_lik(n_draws, n_obs, spread=None):
    """A normal regression, from mildly autocorrelated draws."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(5, n_obs)), rng.normal(size=(n_draws + 1, 5))
    coefficients = (0.95 * noise[1:] + 0.3 * noise[:-1]) * (spread or n_obs**-0.5)
    values = coefficients @ x
    values -= rng.normal(size=n_obs)
    np.square(values, out=values)
    values *= -0.5
    return values


def best_of(call, repeats=15):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def show(case, seconds, remark=""):
    print(f"  {case:<44}{seconds:9.4f} s  {remark}", flush=True)


def peer_times(folder, criterion, ours):
    times = {}
    for peer in PYTHONS if criterion == "loo" else PYTHONS.keys() & {"ArviZ 0.23"}:
        if criterion != "chains":
            times[peer], elpd = in_python(
                peer, ARVIZ_SETUP + ARVIZ_CRITERION, folder / "ll.npy", criterion
            )
            show(peer, times[peer], f"elpd differs by {abs(elpd - ours.elpd):.1e}")
    if RSCRIPT:
        times["R"], _ = in_r(R_CRITERION, folder / "ll.bin", criterion, folder / "r.bin")
        gap = np.abs(np.fromfile(folder / "r.bin") - ours.pointwise.elpd).max()
        show(
            "R loo (the better of 1 and 2 cores)",
            times["R"],
            f"pointwise elpd differs by {gap:.1e}",
        )
    return min(times.values(), default=np.nan)


def criteria(folder):
    values = regression_log_lik(4000, 10_000)
    np.save(folder / "ll.npy", values)
    values.T.tofile(folder / "ll.bin")

    print("LOO, 4000 x 10,000")
    peer, times = peer_times(folder, "loo", ho.loo(values)), {}
    for dtype in ("float64", "float32"):
        for order in "CF":
            copy = np.array(values, dtype=dtype, order=order)
            times[dtype, order] = seconds = best_of(lambda v=copy: ho.loo(v, threads=2))[0]
            show(
                f"heldout, {dtype}, {order} order",
                seconds,
                f"{peer / seconds:.0f} x the fastest peer",
            )
    read = best_of(values.sum)[0]
    show(
        "one plain read, values.sum()",
        read,
        f"the first row is {times['float64', 'C'] / read:.2f} reads",
    )
    tracemalloc.start()  # It sees NumPy's arrays, which include the kernel's scratch memory.
    ho.loo(values, threads=2)
    print(f"  memory beyond the input: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()

    print("The same as 4 chains, with r_eff")
    seconds, score = best_of(lambda: ho.loo(values.reshape(4, 1000, -1), threads=2))
    show("heldout", seconds, f"{peer_times(folder, 'chains', score) / seconds:.0f} x R")

    print("WAIC")
    seconds, score = best_of(lambda: ho.waic(values, threads=2))
    show(
        "heldout", seconds, f"{peer_times(folder, 'waic', score) / seconds:.0f} x the fastest peer"
    )

    print("Other shapes of the same size")
    for shape, spread in (((4000, 10_000), 0.31), ((1000, 40_000), None), ((100_000, 400), None)):
        other = regression_log_lik(*shape, spread)
        seconds, score = best_of(lambda v=other: ho.loo(v, threads=2))
        case = f"{shape[0]:,} x {shape[1]:,}, {(score.pointwise.pareto_k > 0.7).mean():.0%} of k above 0.7"
        show(case, seconds, f"{seconds / times['float64', 'C']:.1f} x the first row's time")


def stacking(folder):
    print("Stacking 20 models over 100,000 observations, as a whole comparison")
    rng = np.random.default_rng(0)
    y, means, sds = rng.standard_t(4, (100_000, 1)), rng.normal(0, 0.5, 20), rng.uniform(0.7, 3, 20)
    elpd = -0.5 * ((y - means) / sds) ** 2 - np.log(sds)
    np.save(folder / "elpd.npy", elpd)

    def objective(weights):
        peaks = elpd.max(axis=1, keepdims=True)
        return (np.log(np.exp(elpd - peaks) @ weights / np.sum(weights)) + peaks[:, 0]).sum()

    scores = {str(j): ho.Score.from_pointwise(values) for j, values in enumerate(elpd.T)}
    seconds, ranking = best_of(lambda: ho.compare(scores))
    ours = objective([ranking[name].weight for name in scores])
    show("heldout", seconds)
    for peer in PYTHONS:
        theirs, *weights = in_python(peer, ARVIZ_SETUP + ARVIZ_STACKING, folder / "elpd.npy")
        show(
            peer,
            theirs,
            f"{theirs / seconds:.0f} x; our objective is higher by {ours - objective(weights):.2g}",
        )


def whole_processes(folder):
    def quickest(command):
        return min(measure(command).seconds for _ in range(5))

    print("Comparing two files of 4 x 1000 x 100, as a whole process")
    paths = [folder / "a.npy", folder / "b.npy"]
    for path, spread in zip(paths, (0.05, 0.1), strict=True):
        np.save(path, regression_log_lik(4000, 100, spread).reshape(4, 1000, 100))
    show("heldout compare", seconds := quickest([*HELDOUT, "compare", *paths]))
    for peer, interpreter in PYTHONS.items():
        theirs = quickest([interpreter, *python(ARVIZ_SETUP + ARVIZ_COMPARE, *paths)[1:]])
        show(peer, theirs, f"{theirs / seconds:.1f} x")

    print("Starting Python")
    show("import numpy", with_numpy := quickest(python("import numpy")))
    for code in ("import heldout", "from heldout import loo, compare"):
        show(code, seconds := quickest(python(code)), f"{seconds / with_numpy:.1f} x import numpy")
    first_call = f"""
import os; os.environ["NUMBA_CACHE_DIR"] = {str(folder / "cache")!r}
import heldout; heldout.loo({str(paths[0])!r}, engine="numba")"""
    show("the first call of the kernel", measure(python(first_call)).seconds)
    show("the next process's", measure(python(first_call)).seconds)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ho.HeldoutWarning)
    parts = {part.__name__: part for part in (criteria, stacking, whole_processes)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
