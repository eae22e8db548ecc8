"""What PyMC recorded of a fit, and whether a model agrees with that."""

from collections.abc import Collection
from typing import Any

import numpy as np
from pymc.variational import Approximation

from heldout.core.types import Floats
from heldout.models.adapters.compiled import RESAMPLED_SHAPE, RESAMPLING_SEED, other_density
from heldout.models.adapters.pymc.terms import data_of
from heldout.models.contract import OfPoints
from heldout.support.errors import InputError

# What the Laplace, ADVI and Pathfinder methods of pymc-extras store beside their draws.
_OPTIMISERS_GROUPS = ("fit", "optimizer_result", "pathfinder")
_CHECKED_DRAWS = 200


class Run:
    """This holds the draws, statistics and data of an idata, each by its name."""

    def __init__(self, idata: Any) -> None:
        if isinstance(idata, Approximation):
            idata = idata.sample(RESAMPLED_SHAPE[0], random_seed=RESAMPLING_SEED)
        self.posterior, self.stats = _group(idata, "posterior"), _group(idata, "sample_stats")
        if not self.posterior:
            raise InputError("idata has no posterior group. Pass what sampling returned.")
        self.data = _group(idata, "constant_data") | _group(idata, "observed_data")
        self.attrs = dict(idata["posterior"].attrs)
        # Draws that a library made, and of which no sampler left a record, are an approximation's.
        sampled = self.stats or self.attrs.keys() & {"sampling_time", "tuning_steps"}
        optimised = any(_group(idata, name) for name in _OPTIMISERS_GROUPS)
        self.approximate = optimised or ("inference_library" in self.attrs and not sampled)

    @property
    def sampler(self) -> str:
        """This names what made the draws that are scored, as far as the run shows it."""
        if self.approximate:
            return "NUTS in PyMC"
        library = (self.attrs.get(f"inference_library{part}") for part in ("", "_version"))
        software = " ".join(map(str, filter(None, library))) or "a program that left no record"
        is_nuts = self.stats.keys() & {"tree_depth", "depth"}
        return f"NUTS in {software}" if is_nuts else software

    def check_data(self, model: Any, batched: Collection[str]) -> None:
        """Refuse data that have changed since sampling, as when set_data was used to predict."""
        for name in (variable.name for variable in (*model.data_vars, *model.observed_RVs)):
            if name not in self.data or name in batched:
                continue
            then, now = np.ravel(self.data[name]), np.ravel(data_of(model, name))
            if len(then) != len(now) or not np.allclose(then, now, atol=0, equal_nan=True):
                raise InputError(
                    f"The model's {name!r} is not the data that these draws were sampled "
                    "with. Pass the model that made them; after pymc.set_data, set the data back."
                )

    def check_density(self, log_density: OfPoints, points: Floats) -> None:
        """Refuse another model's draws, which the log density that NUTS recorded shows up."""
        if (recorded := self._recorded_density()) is None:
            return
        recorded, ours = recorded[:_CHECKED_DRAWS], log_density(points[0, :_CHECKED_DRAWS])
        # JAX samplers may record its negative, in single precision.
        gap = min(np.ptp(ours - recorded), np.ptp(ours + recorded))
        if gap > 0.25 * np.ptp(recorded) + 1e-5 * np.abs(recorded).max():
            raise other_density(
                "Pass the result of sampling this same model, with its priors and data unchanged."
            )

    def _recorded_density(self) -> Floats | None:
        """Return the log density of the first chain's draws, where NUTS recorded it."""
        recorded = self.stats.get("lp", self.stats.get("logp"))  # nutpie writes the second.
        # Beside another sampler, it records the density halfway through a step.
        if recorded is None or self.stats.keys() & {"accept", "nstep_in"}:
            return None
        some = next(iter(self.posterior.values()))
        if recorded.dims != ("chain", "draw") or not all(
            np.array_equal(recorded[dim], some[dim]) for dim in ("chain", "draw")
        ):
            return None
        return recorded.to_numpy()[0]


def _group(idata: Any, name: str) -> dict[str, Any]:
    try:
        return dict(idata[name].data_vars)
    except (AttributeError, LookupError, TypeError):
        return {}
