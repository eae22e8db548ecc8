"""Given draws in the form of a library's finished run, which saves compiling its sampler."""

import numpy as np
import pytest


def as_run(draws, **stats):
    """What pymc.sample returns."""
    xr = pytest.importorskip("xarray")

    def group(arrays):
        return xr.Dataset(
            {k: (("chain", "draw", f"{k}_dim")[: np.ndim(v)], v) for k, v in arrays.items()}
        )

    return {"posterior": group(draws), "sample_stats": group(stats)}


def as_mcmc(model, draws, **fields):
    infer = pytest.importorskip("numpyro").infer

    class Finished(infer.MCMC):
        last_state = ()

        def get_samples(self, group_by_chain):
            return draws

        def get_extra_fields(self):
            return fields

    return Finished(infer.NUTS(model), num_warmup=200, num_samples=1)
