"""The adapter for PyMC models, `heldout.from_pymc`."""

from collections.abc import Sequence
from typing import Any

from heldout.models.model import Model
from heldout.support.errors import InputError
from heldout.support.extras import require
from heldout.support.progress import working


@working("Reading the PyMC model")
def from_pymc(
    model: Any,
    idata: Any,
    *,
    var: str | Sequence[str] | None = None,
    prior_terms: str | Sequence[str] = (),
) -> Model:
    """Make a PyMC model and its draws ready to be scored, repaired and refitted.

    The log-likelihood is computed from the model, so `idata` need not hold it.

    Args:
        model: the `pymc.Model`, holding the data that it was sampled with.
        idata: what `pymc.sample` returned. An approximation from `pymc.fit`, or its draws, is
            replaced by draws from NUTS.
        var: the observed variable or potential to predict, or a list of them.
        prior_terms: potentials that seem to read data, but belong to the prior.
    """
    pm = require("pymc", extra="pymc", purpose="from_pymc")
    if not isinstance(model, pm.Model):
        raise InputError(
            "from_pymc takes the pymc.Model first, and then what pymc.sample returned."
        )
    from heldout.models.adapters.pymc.compiled import adapted
    from heldout.models.adapters.pymc.run import Run

    return adapted(model, Run(idata), var, prior_terms)
