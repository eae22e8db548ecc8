"""`heldout.integrate`: group effects integrated out of any sampler's draws."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.types import Floats, Indices
from heldout.effects.blocks import Blocks
from heldout.effects.from_draws import arguments
from heldout.effects.from_draws.arrays import Arrays, OfGroups
from heldout.effects.from_draws.slopes import rule_for_slopes
from heldout.effects.groups import GroupIntegrals, TermsOf, intercept_rules
from heldout.effects.sets import Sets
from heldout.families import family_named
from heldout.families.family import Family
from heldout.labels.groups import Groups
from heldout.labels.layout import Layout, layout_of
from heldout.labels.matching import has_coordinates
from heldout.labels.observations import Observations
from heldout.labels.options import per_observation
from heldout.sources.loglik import LogLik, dependent_block_size, joint_block_size
from heldout.support.errors import InputError, check_choice
from heldout.support.progress import working

# The relative error of each integral over an intercept alone, as the manual promises.
_TOLERANCE = 1e-6

_IntegralsOf = Callable[[TermsOf], GroupIntegrals]


@working("Preparing the integrals")
def integrate(
    y: ArrayLike,
    eta: ArrayLike,
    sd: ArrayLike,
    group: ArrayLike,
    *,
    family: str | Callable[..., ArrayLike] = "gaussian",
    unit: str = "observation",
    slopes: ArrayLike | None = None,
    corr: ArrayLike | None = None,
    **params: ArrayLike,
) -> LogLik:
    """Return a multilevel model's log-likelihood, with its normal group effects integrated out.

    Scoring the result gives a LOO that holds even when groups are small. Its terms are computed a
    block at a time, as they are asked for.

    Args:
        y: the response, one value per observation.
        eta: (chain, draw, obs) or (draw, obs), the linear predictor without the group's effects.
            A last axis of length 1 stands for all observations.
        sd: (chain, draw) or (draw,), the SD of the intercepts. With `slopes` it has a last axis,
            for the intercept and then each slope.
        group: a label per observation.
        family: the name of a family of `heldout.fit`, or a function (y, eta, **params) that gives
            the log-probability element by element and broadcasts as NumPy does.
        unit: "observation" predicts a new observation in a known group, given the group's others.
            "group" predicts a new group, and gives one column per group.
        slopes: (obs,) or (obs, k), the predictors whose slopes vary by group; k is at most 5.
        corr: with `slopes`, the effects' correlation matrix at each draw. For a single slope it may
            be one number a draw, and 0 stands for independent effects.
        **params: the family's own (sigma, nu, phi, zi, hu, shape or trials), each shaped like `sd`
            or broadcast against `eta`.

    >>> eta, sd = np.zeros((1, 2, 2)), np.array([[3.0, 0.0]])
    >>> terms = integrate([0, 4], eta, sd, ["a", "b"], sigma=4.0).to_numpy()
    >>> np.exp(terms[0, :, 0]).round(4).tolist()  # normal densities with SDs of 5 and 4
    [0.0798, 0.0997]
    """
    check_choice("unit", unit, ("observation", "group"))
    likelihood = arguments.UserLikelihood(family) if callable(family) else family_named(family)
    shape = arguments.numeric(y, "y").shape
    if len(shape) != 1 or shape[0] == 0:
        raise InputError(f"y is shaped {shape}. Give one value per observation, flat.")
    if (slopes is None) != (corr is None):
        raise InputError("slopes and corr go together. For independent effects, pass corr=0.")
    predictor, samples = arguments.linear_predictor(eta, shape[0])
    sds = arguments.standard_deviations(sd, samples, slopes)

    layout = arguments.observation_layout(eta, shape[0])
    # Beside a plain eta, the response's labels say which row is which.
    rows = Observations(layout if has_coordinates(layout) else layout_of(y))
    response = per_observation(y, rows, "y").astype(np.float64)
    extras = {name: arguments.parameter(one, name, samples, rows) for name, one in params.items()}
    arrays = Arrays(response, predictor, extras, layout)
    arguments.check_family(likelihood, arrays)
    groups = Groups.of(group, rows, "group", fewest=2 if unit == "group" else 1)
    blocks = Blocks(groups.codes)

    if slopes is None:
        design, roots = np.ones((len(response), 1)), sds.reshape(-1, 1, 1)
        rules = intercept_rules(likelihood, _TOLERANCE)
    else:
        design, roots = arguments.design_of(slopes, rows), arguments.covariance_roots(sds, corr)
        rules = [rule_for_slopes(likelihood, blocks, design, roots, arrays)]
    integrals = partial(GroupIntegrals, likelihood, blocks, design, roots, rules)

    of_rows = partial(OfGroups, arrays=arrays, groups=blocks, group_of=groups.codes)
    given_effects = LogLik(
        fetch=of_rows(partial(_given_effects, integrals)),
        layout=layout,
        n_draws=math.prod(samples),
        n_chains=math.prod(samples[:-1]),
        has_chains=len(samples) == 2,
        block_size=dependent_block_size(math.prod(samples)),
        y=response,
        measure=likelihood.measure if isinstance(likelihood, Family) else None,
        blocks=groups.codes,
    )
    if unit == "observation":
        return replace(
            given_effects,
            fetch=of_rows(partial(_new_rows, integrals, layout)),
            dependent=True,
            joint=of_rows(partial(_joint, integrals)),
            given_effects=lambda: given_effects,
        )
    layout, each = Layout.of_labels(groups.labels), np.arange(len(groups))
    return replace(
        given_effects,
        fetch=OfGroups(partial(_new_groups, integrals, layout), arrays, blocks, each),
        layout=layout,
        block_size=joint_block_size(given_effects.n_draws, blocks.members.sizes),
        unit=unit,
        # As for by=, the mean response lets compare notice other data or other groups.
        y=groups.mean_response(response),
        blocks=None,
    )


def _new_rows(integrals: _IntegralsOf, layout: Layout, terms: TermsOf, rows: Indices) -> Floats:
    """Return each row's log-likelihood given the other rows of its group."""
    values = integrals(terms).given_rest(Sets.singly(rows))
    _check_converged(values, "observation", layout, rows)
    return values


def _new_groups(integrals: _IntegralsOf, layout: Layout, terms: TermsOf, groups: Indices) -> Floats:
    """Return each group's marginal log-likelihood."""
    own = integrals(terms)
    values = own.given_rest(own.groups.members.take(groups))
    _check_converged(values, "group", layout, groups)
    return values


def _joint(integrals: _IntegralsOf, terms: TermsOf, rows: Indices) -> Floats:
    return integrals(terms).given_rest(Sets.of([rows]))[:, 0]


@np.errstate(over="ignore")
def _given_effects(integrals: _IntegralsOf, terms: TermsOf, rows: Indices) -> Floats:
    """Return the rows' terms at draws of their groups' effects."""
    own = integrals(terms)
    groups, which = np.unique(own.groups.of_row[rows], return_inverse=True)
    effects = own.drawn(groups, seed=0) @ own.roots.mT
    shifts = np.vecdot(effects[:, which], own.design[rows])
    return own.likelihood.log_prob(*terms(slice(None), rows).shifted(shifts))


def _check_converged(values: Floats, noun: str, layout: Layout, units: Indices) -> None:
    if (failed := np.isnan(values).any(axis=0)).any():
        raise InputError(
            f"The integral for {noun} {layout.listing(units[failed])} did not reach its "
            "tolerance. The log-probability must be smooth in eta and never NaN, and sd and "
            "eta must be on the scale of the link."
        )
