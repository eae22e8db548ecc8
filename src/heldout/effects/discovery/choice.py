"""Choosing an integrator: nothing that was inferred about a model is used until it is checked."""

from collections.abc import Iterable

import numpy as np

from heldout.effects.integrator import (
    NO_ROWS,
    Checked,
    Integrator,
    NotIntegrated,
    Questions,
    probe_draws,
)
from heldout.effects.sets import Sets

# Integration is worth its cost if the doubted terms lose a quarter of their variance.
_MOST_VARIANCE_LEFT = 0.75
_NOT_DESCRIBED = (
    "given the other parameters, their priors could not be recovered, or they enter other "
    "observations at other draws"
)


@np.errstate(all="ignore")
def first_sound(
    candidates: Iterable[Integrator],
    questions: Questions,
    doubted: Sets | None,
    point_budget: float,
) -> Checked | None:
    """Return the first candidate that passes every check, or None if there is no candidate.

    It must answer the `questions` accurately, within `point_budget` of work at each point, and help
    the `doubted` sets, for which smoothing has failed. If all fail, raise `NotIntegrated`.
    """
    failure = None
    for candidate in candidates:
        try:
            _check_budget(candidate, point_budget)
            if (checked := candidate.checked(questions)) is not None:
                _check_budget(checked.integrator, point_budget)
                _check_worth(checked.integrator, doubted)
                return checked
        except NotIntegrated as error:
            failure = error
        failure = failure or NotIntegrated(_NOT_DESCRIBED)
    if failure is not None:
        raise failure
    return None


def _check_budget(integrator: Integrator, point_budget: float) -> None:
    if integrator.point_work > point_budget:
        raise NotIntegrated("that would take more work than the budget allows")


def _check_worth(integrator: Integrator, doubted: Sets | None) -> None:
    """Refuse an integrator that leaves every doubted term about as variable as it was."""
    if doubted is None:
        return
    model, draws = integrator.model, integrator.model.flat_points
    plain = doubted.sums(model.log_lik(draws[probe_draws(len(draws))], doubted.rows))
    integrated = integrator.given_rest(integrator.probes, doubted, NO_ROWS)
    if (integrated.var(axis=0) > _MOST_VARIANCE_LEFT * plain.var(axis=0)).all():
        raise NotIntegrated("they are not what makes smoothing fail")
