"""Choosing an integrator: nothing that was inferred about a model is used until it is checked."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.effects.integrals import Integrals
from heldout.effects.integrator import NO_ROWS, BlockIntegrator, Integrator, Pieces
from heldout.effects.priors import misfit
from heldout.effects.rules import Rule, rules_for
from heldout.effects.sets import Sets
from heldout.models.model import Model

_PROBES, _FRESH_PLACES = 8, 8
# The density's error may vary five times as much as that of a unit.
_DENSITY_WEIGHT = 0.2
# These bound the integrals' error: in any one unit, and in the total or its share for each row.
_UNIT_ERROR, _TOTAL_ERROR, _ROW_ERROR = 0.02, 0.05, 1e-5
# Integration is worth its cost if the doubted terms lose a quarter of their variance.
_MOST_VARIANCE_LEFT = 0.75
_NOT_DESCRIBED = (
    "given the other parameters, their priors could not be recovered, or they enter other "
    "observations at other draws"
)


class NotIntegrated(Exception):
    """A check has failed. The message is quoted in a finding."""


class Question(NamedTuple):
    """This is what an integrator will be asked."""

    parts: Sequence[tuple[Sets, Indices]]
    """In each part, some sets are scored given all other observations but the omitted ones."""
    doubted: Sets | None = None
    """Smoothing has failed for these sets, which is the reason to integrate."""

    def answer(self, integrator: Integrator) -> Floats:
        points = probes(integrator.model)[:, integrator.kept]
        return np.hstack([integrator.given_rest(points, *part) for part in self.parts])

    def answer_with_density(self, integrator: Integrator) -> Floats:
        """Add a column for the marginal density, which matters only up to a constant."""
        density = integrator.log_density(probes(integrator.model)[:, integrator.kept])
        centred = _DENSITY_WEIGHT * (density - density.mean())
        return np.column_stack([self.answer(integrator), centred])


class Checked(NamedTuple):
    integrator: Integrator
    error: float
    """This estimates the integrals' error in the total."""


@np.errstate(all="ignore")
def first_sound(
    candidates: Iterable[Integrator], question: Question, point_budget: float
) -> Checked | None:
    """Return the first candidate that passes every check, or None if there is no candidate."""
    failure = None
    for candidate in candidates:
        try:
            checked = _checked(candidate, question, point_budget)
            if checked is not None:
                _check_worth(checked.integrator, question.doubted)
                return checked
        except NotIntegrated as error:
            failure = error
        failure = failure or NotIntegrated(_NOT_DESCRIBED)
    if failure is not None:
        raise failure
    return None


def probes(model: Model) -> Floats:
    return model.flat_points[probe_draws(len(model.flat_points))]


def probe_draws(n_draws: int) -> Indices:
    """Return the few draws at which integrals are checked."""
    return np.linspace(0, n_draws - 1, _PROBES, dtype=np.intp)


def cheapest_rule(
    n_slots: int,
    n_obs: int,
    values: Callable[[Rule | None], Floats],
    work: Callable[[Rule | None], float],
) -> tuple[Rule | None, float]:
    """Return the cheapest rule that agrees with a finer, thorough one, and its error in the total.

    `values` gives the (point, set) terms by a rule.
    """
    smaller: list[tuple[float, Rule | None, Callable[[], Floats]]] = []

    def remember(rule: Rule | None) -> Callable[[], Floats]:
        smaller.append((work(rule), rule, once := cache(partial(values, rule))))
        return once

    def error_of(found: Floats, truth: Floats) -> float | None:
        total, worst = (
            np.abs((found - truth).sum(axis=1)).mean(),
            np.abs(found - truth).mean(axis=0).max(),
        )
        sound = total < max(_TOTAL_ERROR, _ROW_ERROR * n_obs) and worst < _UNIT_ERROR
        return float(total) if sound else None

    remember(None)
    for finer in rules_for(n_slots):
        by_cost = sorted(smaller, key=lambda one: one[0])
        sharing = finer._replace(own_nodes=False)
        by_sharing, truth = remember(sharing), remember(finer)
        for cost, rule, found in by_cost if finer.thorough else ():
            if (error := error_of(found(), truth())) is not None:
                # The finer rule is now confirmed, and with shared nodes it may cost less.
                own = error_of(by_sharing(), truth()) if work(sharing) < cost else None
                return (rule, error) if own is None else (sharing, own + error)
    raise NotIntegrated("the integrals did not converge, as under a flat prior")


def _checked(integrator: Integrator, question: Question, point_budget: float) -> Checked | None:
    """Return None if the candidate does not describe the model."""
    _check_budget(integrator, point_budget)
    if not isinstance(integrator, BlockIntegrator):
        return Checked(integrator, 0.0) if np.isfinite(question.answer(integrator)).all() else None
    if not _describes_model(integrator, question):
        return None
    rule, error = cheapest_rule(
        integrator.n_slots,
        integrator.model.n_obs,
        lambda rule: question.answer_with_density(replace(integrator, rule=rule)),
        lambda rule: replace(integrator, rule=rule).point_work,
    )
    if rule is not None:
        at = integrator.conditional(probes(integrator.model)[:, integrator.kept])
        counted = np.ones(len(at.blocks.members.rows), dtype=bool)
        check_single_peaks(Integrals(at, integrator.recover(at), rule, counted))
    _check_budget(chosen := replace(integrator, rule=rule), point_budget)
    return Checked(chosen, error)


def _describes_model(integrator: BlockIntegrator, question: Question) -> bool:
    # Tied blocks are integrated one at a time, and so answer only for a set within a single one.
    for sets, omitted in question.parts if integrator.tied else ():
        if len(omitted) or not Pieces(sets, integrator.blocks).one_per_set:
            return False
    at = integrator.conditional(probes(integrator.model)[:, integrator.kept])
    prior = integrator.recover(at)
    misfits = misfit(prior, at, _FRESH_PLACES, tied=integrator.tied)
    # Moving one block at a time seldom meets a prior's bound, where the misfit is infinite.
    if integrator.tied and np.isinf(misfit(prior, at, _FRESH_PLACES, tied=False)).any():
        return False
    return bool(np.isnan(misfits).mean() < 0.5 and np.nanmax(misfits) < 1)


def check_single_peaks(integrals: Integrals) -> None:
    """Refuse integrands with several peaks, unless they are in one dimension.

    There the rules are wide and fine enough to find them. In more, two rules could miss the same.
    """
    if integrals.at.shape[-1] > 1 and integrals.has_other_peaks(np.random.default_rng(0)):
        raise NotIntegrated("some group's effects have several likely values, as with an outlier")


def _check_budget(integrator: Integrator, point_budget: float) -> None:
    if integrator.point_work > point_budget:
        raise NotIntegrated("that would take more work than the budget allows")


def _check_worth(integrator: Integrator, doubted: Sets | None) -> None:
    if doubted is None:
        return
    plain = doubted.sums(integrator.model.log_lik(probes(integrator.model), doubted.rows))
    integrated = Question([(doubted, NO_ROWS)]).answer(integrator)
    if (integrated.var(axis=0) > _MOST_VARIANCE_LEFT * plain.var(axis=0)).all():
        raise NotIntegrated("they are not what makes smoothing fail")
