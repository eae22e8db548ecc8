"""Time and peak memory of `heldout score` on an 8 GB file and on a tenth of it.

    python benchmarks/large_files.py [--observations N] [--compressed] [--cold]

Files are written one at a time to the temporary folder (set TMPDIR), which needs 8 GB free, or
twice that with --compressed. ArviZ scores only the smaller netCDF file: it holds several copies.
"""

import argparse
import json
import os
import tempfile
from functools import partial
from pathlib import Path

import h5netcdf
import numpy as np
from processes import HELDOUT, measure, python

CHAINS, DRAWS = 4, 1000
ARVIZ = "import sys, arviz; print(arviz.loo(arviz.from_netcdf(sys.argv[1])).elpd_loo)"


def means(n_obs):
    rng = np.random.default_rng(1)
    y = rng.normal(size=n_obs)
    return y, rng.normal(y.mean(), n_obs**-0.5, (CHAINS, DRAWS))


def log_normal(y, mu):
    return -0.5 * (np.log(2 * np.pi) + (y - mu) ** 2)


def write_npy(path, n_obs):
    y, mu = means(n_obs)
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (CHAINS, DRAWS, n_obs)}
        np.lib.format.write_array_header_1_0(file, header)
        for value in mu.ravel():
            file.write(log_normal(y, value).astype("<f8").data)


def write_netcdf(path, n_obs, **storage):
    """Contiguous as ArviZ 1.x writes it or, given compression, in chunks as ArviZ 0.23 does."""
    y, mu = means(n_obs)
    with h5netcdf.File(path, "w") as file:
        posterior, group = file.create_group("posterior"), file.create_group("log_likelihood")
        posterior.dimensions = {"chain": CHAINS, "draw": DRAWS}
        posterior.create_variable("mu", ("chain", "draw"), data=mu)
        group.dimensions = {"chain": CHAINS, "draw": DRAWS, "obs": n_obs}
        variable = group.create_variable("y", ("chain", "draw", "obs"), "f8", **storage)
        # In small pieces: a child process is charged its parent's peak memory.
        _, height, width = variable.chunks or (1, 4, n_obs)
        for chain, step, part in np.ndindex(CHAINS, -(-DRAWS // height), -(-n_obs // width)):
            rows = slice(step * height, min((step + 1) * height, DRAWS))
            columns = slice(part * width, min((part + 1) * width, n_obs))
            variable[chain, rows, columns] = log_normal(y[columns], mu[chain, rows, None])


def settle(path, cold):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        if cold:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def report(name, path, run, elpd):
    size = path.stat().st_size / 1e9
    print(f"{name:<20}{size:5.2f} GB {run.seconds:7.1f} s {run.peak_mb:6.0f} MB   elpd {elpd:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--observations", type=int, default=250_000)
    parser.add_argument("--compressed", action="store_true", help="add gzip netCDF (slow to write)")
    parser.add_argument("--cold", action="store_true", help="read from disk, not cache (Linux)")
    options = parser.parse_args()
    writers = {".npy": write_npy, "netCDF": write_netcdf}
    if options.compressed:
        writers["netCDF, gzip"] = partial(write_netcdf, compression="gzip", shuffle=True)
    measure(python("import heldout; heldout.loo([[-i, -1] for i in range(200)], engine='numba')"))
    for name, write in writers.items():
        seconds = []
        for n_obs in (options.observations // 10, options.observations):
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, "draws"), n_obs)
                settle(path, options.cold)
                ours = measure([*HELDOUT, "score", path, "--json"])
                report(f"heldout, {name}", path, ours, json.loads(ours.output)["elpd"])
                if name == "netCDF" and not seconds:
                    settle(path, options.cold)
                    theirs = measure(python(ARVIZ, path))
                    report(f"ArviZ, {name}", path, theirs, float(theirs.output))
                    print(
                        f"  ArviZ takes {theirs.seconds / ours.seconds:.1f} times the time and "
                        f"{theirs.peak_mb / ours.peak_mb:.1f} times the memory"
                    )
                seconds.append(ours.seconds)
        print(f"  ten times the observations take {seconds[1] / seconds[0]:.1f} times as long")


if __name__ == "__main__":
    main()
