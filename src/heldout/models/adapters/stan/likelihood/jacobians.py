"""Finding whether the terms are the density of an outcome, or of a transformation of it."""

import numpy as np

from heldout.core.types import Array, Floats, Indices
from heldout.models.adapters.stan.likelihood.inspection import Facts, Inspection

_RELATIVE_STEP = 1e-6


def scored_values(inspection: Inspection, outcome: str) -> Array:
    """Return the values whose density the terms are, and refuse terms that are that of none."""
    cells, facts, own = inspection.cells, inspection.facts, inspection.places[outcome]
    roles = {share.role for share in cells.shares_of(outcome)}
    reached, values = inspection.reached[own], inspection.values[outcome].reshape(len(own), -1)
    if ("by_hand" in roles or "density" not in roles) and not inspection.is_normalised(outcome):
        raise inspection.refusal(
            outcome,
            "a likelihood that is written out by hand, and that may lack its constants",
            "Write it as a function whose name ends in _lpdf or _lpmf, constants included",
        )
    is_transformed = "jacobian" in roles or cells.transforms(outcome)
    if cells.is_by_rows(outcome):
        if is_transformed:
            raise inspection.refusal(
                outcome,
                "a density after transforming its rows",
                "Transform them in transformed data",
            )
        return values[reached]
    left = _left_of_density(facts, own, values[:, 0])
    if is_transformed:
        if (raw := _untransformed(inspection, outcome)) is not None:
            return raw[reached]
        if "jacobian" in roles or (left != left[:1])[:, reached].any():
            raise inspection.refusal(
                outcome,
                "a transformed density or a term written out by hand, and that term is not the "
                "log Jacobian",
                "Give the data itself a distribution, and use its _lccdf for censoring",
            )
        return left[0, reached]
    # A count that is merely shifted keeps its probability, and a hurdle is a part of its term.
    is_shifted = np.ptp((left[0] - values[:, 0])[reached]) < 1e-9
    is_of_data = is_shifted or facts["densities"][0, own].any()
    return values[reached, 0] if is_of_data else left[0, reached]


def _left_of_density(facts: Facts, own: Indices, values: Array) -> Floats:
    """Return what stands to the left of each cell's density, as (point, cell)."""
    return np.where(facts["transformed"][:, own] > 0, facts["left"][:, own], values)


def _untransformed(inspection: Inspection, outcome: str) -> Array | None:
    """Return the untransformed data, if the terms hold exactly their log Jacobian."""
    own, source = inspection.places[outcome], inspection.source(outcome)
    if source is None or np.size(inspection.data[source]) != len(own):
        return None
    raw = inspection.data[source]
    step = _RELATIVE_STEP * (np.abs(raw) + (raw == 0))
    sides = []
    for moved in (raw - step, raw + step):
        if (facts := inspection.changed(source, moved)) is None:
            return None
        values = inspection.changed_outcome(outcome, source, moved)
        sides.append(_left_of_density(facts, own, values.ravel()))
    with np.errstate(divide="ignore", invalid="ignore"):
        due = np.log(np.abs(sides[1] - sides[0]) / (2 * step.ravel()))
    # A censored observation has a probability, which needs no Jacobian.
    due = np.where(inspection.facts["densities"][:, own] > 0, due, 0)
    is_held = np.allclose(inspection.facts["jacobian"][:, own], due, rtol=0, atol=1e-4)
    return raw.ravel() if is_held else None
