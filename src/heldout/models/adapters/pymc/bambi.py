"""The adapter for Bambi models, `heldout.from_bambi`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from heldout.models.model import Model
from heldout.sources.tables.rows import Rows
from heldout.support.errors import InputError
from heldout.support.extras import require
from heldout.support.progress import working


@working("Reading the Bambi model")
def from_bambi(
    model: Any, idata: Any, *, integrate: bool = True, prior_terms: str | Sequence[str] = ()
) -> Model:
    """Make a Bambi model and its draws ready to be scored, repaired and refitted.

    Args:
        model: the `bambi.Model`.
        idata: what its `fit` returned. It need not hold the log-likelihood. An approximation, or
            its draws, is replaced by draws from NUTS.
        integrate: whether scores may integrate the group effects out.
        prior_terms: potentials that seem to read data, but belong to the prior.
    """
    bambi = require("bambi", extra="pymc", purpose="from_bambi")
    if not isinstance(model, bambi.Model):
        raise InputError("from_bambi takes the bambi.Model first, and then what its fit returned.")
    from formulae import model_description

    from heldout.models.adapters.pymc.compiled import adapted
    from heldout.models.adapters.pymc.run import Run

    if not model.built:
        model.build()
    run, graph = Run(idata), model.backend.model
    run.posterior |= dict(_offsets(graph, run.posterior))
    # Variational draws come straight from PyMC, and Bambi has tidied all others.
    if model.center_predictors and (not run.approximate or "modeling_interface" in run.attrs):
        run.posterior |= dict(_centred_intercepts(model, run.posterior))
    # With dropna, Bambi fits the rows that are complete in the columns it uses.
    terms = model_description(model.formula.main)
    used = terms.var_names.intersection(model.data.columns)
    rows = Rows.of(model.data).complete(used)
    return adapted(
        graph,
        run,
        None,
        prior_terms,
        formula="; ".join([model.formula.main, *model.formula.additionals]),
        name=model.formula.main,
        layout=rows.layout(),
        column=rows.values,
        other_columns=[name for name in rows.names if name not in terms.response.var_names],
        predictors=[name for name in rows.names if name in used - terms.response.var_names],
        integrable=integrate,
        prior_from_data=model.auto_scale and any(one.auto_scale for one in _priors(model)),
    )


def _parameters(model: Any) -> list[Any]:
    """Return the parameters of the family. Bambi 0.21 renamed `components`."""
    return list((getattr(model, "parameters", None) or model.components).values())


def _priors(model: Any) -> list[Any]:
    """Return the prior of each term, and of each parameter that has no formula and is not fixed."""
    from bambi import Prior

    parts = [
        part for one in _parameters(model) for part in getattr(one, "terms", {0: one}).values()
    ]
    return [part.prior for part in parts if isinstance(part.prior, Prior)]


def _offsets(graph: Any, posterior: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Recover the standardised group effects, which Bambi samples and then drops."""
    from pytensor.graph.traversal import ancestors

    for effects in graph.deterministics:
        offset = f"{effects.name}_offset"
        if offset in graph.named_vars and offset not in posterior and effects.name in posterior:
            parents = {v.name for v in ancestors([effects], graph.free_RVs) if v in graph.free_RVs}
            for sd in (parents - {offset}) & posterior.keys():
                yield offset, posterior[effects.name] / posterior[sd]


def _centred_intercepts(model: Any, posterior: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Recover each intercept at the means of the predictors, which is the one that was sampled."""
    for parameter in _parameters(model):
        term = getattr(parameter, "intercept_term", None)
        if term is None or (name := term.alias or term.name) not in posterior:
            continue
        intercept = posterior[name]
        for term in parameter.common_terms.values():
            if (slopes := posterior.get(term.alias or term.name)) is not None:
                columns = [dim for dim in slopes.dims if dim not in intercept.dims]
                means = np.atleast_1d(np.mean(term.data, axis=0))
                intercept = intercept + (slopes.transpose(..., *columns) * means).sum(columns)
        yield name, intercept
