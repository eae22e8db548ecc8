"""Deriving a likelihood's terms from the model block, and proving them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from heldout.core.types import Floats
from heldout.labels.layout import Axis, Layout, Variable
from heldout.models.adapters.stan.analysis.cells import Cells
from heldout.models.adapters.stan.analysis.outcomes import Outcomes
from heldout.models.adapters.stan.analysis.refusals import unsplittable
from heldout.models.adapters.stan.likelihood.findings import findings_of
from heldout.models.adapters.stan.likelihood.inspection import Inspection
from heldout.models.adapters.stan.likelihood.jacobians import scored_values
from heldout.models.adapters.stan.likelihood.likelihood import StanLikelihood
from heldout.models.adapters.stan.likelihood.remainder import Remainder
from heldout.models.adapters.stan.rewriting.drawing import drawing_program
from heldout.models.adapters.stan.rewriting.terms import Rewriter
from heldout.models.adapters.stan.running.engine import Engine, StanError
from heldout.results.finding import Finding
from heldout.support.errors import InputError


def derive(
    outcomes: Outcomes, names: Sequence[str], posterior: Engine, points: Floats
) -> StanLikelihood:
    """Derive the likelihood of these outcomes, and prove it at points of positive density."""
    cells = Cells(outcomes, names)
    try:
        inspection = Inspection(cells, posterior, points)
        _check_cells(inspection)
        likelihood = _likelihood(inspection)
        _check_sum(inspection, likelihood)
        ys = {one: scored_values(inspection, one) for one in names}
        findings = [finding for one, y in ys.items() for finding in findings_of(inspection, one, y)]
    except StanError as error:
        raise unsplittable(
            cells.pieces[0].line, "has a likelihood that cannot be run one observation at a time"
        ) from error
    if (weights := likelihood.weights).max() > 1 and (weights % 1 == 0).all():
        message = (
            "The terms have whole weights, and each is scored once. If the weights say how often "
            "each row was seen, pass them as counts= (--counts) too."
        )
        findings.append(Finding("whole_weights", message))
    is_alike = len({y.shape[1:] for y in ys.values()}) == 1
    y = np.concatenate(list(ys.values())) if is_alike else None
    return replace(likelihood, y=y, findings=tuple(findings))


def _likelihood(inspection: Inspection) -> StanLikelihood:
    cells, data = inspection.cells, inspection.data
    facts, reached = inspection.facts, inspection.reached
    rewriter, drawing = Rewriter(cells), drawing_program(cells)
    variables = (
        Variable(
            tuple(map(Axis, inspection.grids[outcome])),
            outcome,
            None if reached[own].all() else np.flatnonzero(reached[own]),
            first_index=1,
        )
        for outcome, own in inspection.places.items()
    )
    measures = {_measure(inspection, outcome) for outcome in inspection.places}
    return StanLikelihood(
        terms=Engine(rewriter.terms(), data),
        remainder=Remainder(cells.outcomes, cells.pieces, data),
        refitting=rewriter.refitting(),
        drawing=Engine(drawing, data) if drawing else None,
        cells=np.flatnonzero(reached),
        layout=Layout(tuple(variables)),
        weights=np.where(facts["weight"] == 0, 1, facts["weight"])[0, reached],
        is_joint=bool(cells.joint),
        trials=facts["trials"][0, reached] if facts["binomial"][0, reached].all() else None,
        measure=measures.pop() if len(measures) == 1 else None,
    )


def _measure(inspection: Inspection, outcome: str) -> str:
    shares = inspection.cells.shares_of(outcome)
    if any(share.density and share.density.suffix == "lpdf" for share in shares):
        return "density"
    is_transformed = inspection.facts["transformed"][0, inspection.places[outcome]].all()
    is_integer = inspection.program.type_of(outcome).base == "int"
    return "mass" if is_integer or is_transformed else "density"


def _check_cells(inspection: Inspection) -> None:
    for outcome, own in inspection.places.items():
        reached = inspection.facts["reached"][:, own]
        if (reached != reached[:1]).any():
            raise inspection.refusal(
                outcome, "terms that can be computed at only some values of the parameters"
            )
        if not reached.any():
            raise InputError(
                f"With these data no element of {outcome!r} enters the density. Switch the "
                "likelihood on (prior_only = 0 in brms), or choose another with var=."
            )
        if inspection.facts["densities"][:, own].max() > 1:
            raise inspection.refusal(outcome, "more than one density for the same element")
    if inspection.reached.sum() < 2:
        raise inspection.refusal(outcome, "a single term, which leaves nothing to predict it from")


def _check_sum(inspection: Inspection, likelihood: StanLikelihood) -> None:
    facts, weights = inspection.facts, likelihood.weights
    # The gap shows a lost constant, which the comparison with the posterior cannot.
    size = np.abs(facts["terms"]).sum(axis=1) * np.abs(weights).max() + 100
    is_exact = (np.abs(facts["gap"].sum(axis=1)) <= 1e-9 * size).all()
    if (
        not is_exact
        or (weights < 0).any()
        or not likelihood.adds_up(inspection.posterior, inspection.points)
    ):
        raise inspection.refusal(
            next(iter(inspection.places)),
            "a likelihood that is not the sum of a term for each observation, with a positive "
            "weight",
        )
