"""Choosing the quadrature rule of `heldout.integrate` for groups with several effects."""

from functools import partial

import numpy as np

from heldout.core.types import Floats
from heldout.effects.blocks import Blocks
from heldout.effects.blockwise.rules import Rule, calls_by, cheapest_rule
from heldout.effects.from_draws.arrays import Arrays
from heldout.effects.groups import GroupIntegrals
from heldout.effects.integrator import NotIntegrated, probe_draws
from heldout.effects.sets import Sets
from heldout.families.family import Likelihood
from heldout.support.errors import InputError


@np.errstate(all="ignore")
def rule_for_slopes(
    likelihood: Likelihood, groups: Blocks, design: Floats, roots: Floats, arrays: Arrays
) -> Rule | None:
    """Return the cheapest rule that is accurate at a few draws, for new rows and for new groups.

    In several dimensions, checking every integral by a finer rule would cost many times as much.
    """
    n_obs, n_slots = design.shape
    # The larger the effects, the less normal the integrands, so the probes run up to the largest.
    variances = np.einsum("dab,ac,dcb->d", roots, design.T @ design, roots)
    draws = np.argsort(variances)[probe_draws(len(roots))]

    def by(rule: Rule | None) -> GroupIntegrals:
        terms = arrays.at(draws).terms
        return GroupIntegrals(likelihood, groups, design, roots[draws], [rule], terms)

    def values(rule: Rule | None) -> Floats:
        units = Sets.singly(np.arange(n_obs)), groups.members
        return np.hstack([by(rule).given_rest(sets) for sets in units])

    try:
        work = partial(calls_by, n_slots, groups.members.sizes.max())
        rule, _ = cheapest_rule(n_slots, n_obs, values, work)
        for cells in by(rule).cells(np.arange(len(groups))):
            cells.integrals(rule).check_single_peaks()
    except NotIntegrated as error:
        raise InputError(
            f"The groups' effects cannot be integrated out: {error}. The log-probability must "
            "be smooth in eta and never NaN, and sd and eta must be on the scale of the link. "
            "If they are, use K-fold cross-validation."
        ) from None
    return rule
