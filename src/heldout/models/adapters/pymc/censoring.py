"""What a `pymc.Censored` variable declares: its limits, and the distribution inside them."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV

from heldout.core.types import Floats
from heldout.models.adapters.pymc.graph import Graph


def limits_of(graph: Graph, name: str, n_obs: int, points: Floats) -> Floats:
    """Return each observation's lower and upper limit, as (2, n_obs). No limit is infinite."""
    variable = graph.model[name]
    if not isinstance(variable.owner.op, CensoredRV):
        return np.repeat([[-np.inf], [np.inf]], n_obs, axis=1)
    y = graph.model.rvs_to_values[variable]
    limits = [pt.broadcast_to(one, y.shape).ravel() for one in variable.owner.inputs[1:]]
    return graph.probe(graph.plain([pt.stack(limits)])[0])(points[0, :1])[0]


def uncensored(law: Any) -> Any:
    """Return the distribution of the outcome before any censoring."""
    return law.owner.inputs[0] if isinstance(law.owner.op, CensoredRV) else law
