"""Censored values that a PyMC model imputes, as free variables with an interval transform.

If nothing else reads such a variable, integrating it out leaves the probability of its interval.
That is the term of a censored observation.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform, LogTransform
from pytensor.graph.traversal import ancestors

from heldout.core.types import Floats
from heldout.models.adapters.pymc.graph import Graph, given_values
from heldout.support.errors import InputError

# Every transform of one number has reached its limit here, since exp() overflows.
_FAR = 800.0


class Imputed(NamedTuple):
    name: str
    term: Any
    """This is the plain graph of each element's log probability."""
    limits: Floats
    """Each element is known only to lie beyond this value."""


def censored_values(graph: Graph, scored: Sequence[Any], probes: Floats) -> Iterator[Imputed]:
    """Yield the free variables that stand for censored values of the scored ones."""
    model = graph.model
    every = [*model.free_RVs, *model.observed_RVs, *model.potentials]
    theirs = set(ancestors(scored)) & set(model.free_RVs)
    for variable in model.free_RVs:
        transform = model.rvs_to_transforms.get(variable)
        if not isinstance(transform, IntervalTransform | LogTransform):
            continue
        parents = set(ancestors(variable.owner.inputs)) & set(model.free_RVs)
        others = [one for one in every if one is not variable]
        if not parents or not parents <= theirs or variable in ancestors(others):
            continue
        ends = np.repeat(probes[:1], 2, axis=0)
        ends[:, graph.places[variable.name]] = [[-_FAR], [_FAR]]
        bounds = graph.probe(graph.plain([variable])[0])(ends)
        low, high = bounds.min(axis=0), bounds.max(axis=0)
        term = graph.plain([_log_probability(model, variable, low, high)])[0]
        # The transform may only keep the variable where its distribution lies anyway.
        if not np.allclose(graph.probe(term)(probes), 0, atol=1e-12):
            yield Imputed(variable.name, term, np.where(np.isfinite(high), high, low))


def _log_probability(model: Any, variable: Any, low: Floats, high: Floats) -> Any:
    def log_cdf(limits: Floats, if_infinite: float) -> Any:
        if not np.isfinite(limits).any():
            return pt.full(limits.shape, if_infinite)
        try:
            within = pm.logcdf(given_values(model, variable), np.nan_to_num(limits))
        except NotImplementedError:
            raise InputError(
                f"{variable.name!r} seems to hold censored values, and their probability needs a "
                "distribution function that PyMC lacks. Add it as a pymc.Potential instead."
            ) from None
        return pt.where(np.isfinite(limits), within, if_infinite)

    upper = log_cdf(high, 0.0)
    return upper + pt.log1mexp(log_cdf(low, -np.inf) - upper)
