"""A group's normal intercept and slopes, integrated out of a likelihood whose form is known."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.effects.blocks import Blocks
from heldout.effects.blockwise.conditional import Conditional
from heldout.effects.blockwise.integrals import Integrals, Pieces
from heldout.effects.blockwise.priors import NormalPrior
from heldout.effects.blockwise.rules import Rule, calls_by, cheapest_rule
from heldout.effects.from_draws.arrays import Arrays
from heldout.effects.integrator import NotIntegrated, batch_height, probe_draws
from heldout.effects.intercepts.marginals import Grouping, TermsOf, streams_of
from heldout.effects.sets import Sets
from heldout.families.family import Likelihood, Terms
from heldout.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Slopes:
    """The results of these integrals are shaped (draw, k), and are NaN where one fails."""

    likelihood: Likelihood
    grouping: Grouping
    design: Floats
    """It is shaped (row, effect), and its first column is 1."""
    roots: Floats
    """At each draw, a group's effects are this matrix times standard normal ones."""
    rule: Rule | None
    terms: TermsOf

    def pointwise(self, rows: Indices) -> Floats:
        return self.log_marginals(Sets.singly(rows))

    def joint(self, rows: Indices) -> Floats:
        return self.log_marginals(Sets.of([rows]))[:, 0]

    @np.errstate(all="ignore")
    def log_marginals(self, sets: Sets) -> Floats:
        """Return the log-likelihood of each set, given the other rows of its groups."""
        blocks = self._blocks_of(np.unique(self.grouping.codes[sets.rows]))
        pieces = Pieces(sets, blocks)
        terms = [pieces.terms(integrals, -1) for _, integrals in self.batches(blocks)]
        return np.concatenate(terms) @ pieces.summing

    @np.errstate(all="ignore")
    def drawn_shifts(self, rows: Indices) -> Floats:
        """Return what draws of the effects add to these rows' eta."""
        groups, which = np.unique(self.grouping.codes[rows], return_inverse=True)
        shape, blocks = self.roots.shape[:2], self._blocks_of(groups)
        noise = np.stack([rng.standard_normal(shape) for rng in streams_of(groups, 0)], axis=1)
        standard = [integrals.drawn(noise[draws]) for draws, integrals in self.batches(blocks)]
        return np.vecdot((np.concatenate(standard) @ self.roots.mT)[:, which], self.design[rows])

    def batches(self, blocks: Blocks) -> Iterator[tuple[slice, Integrals]]:
        """Yield some draws at a time, with these blocks' integrals at them."""
        rows, n_slots = blocks.members.rows, self.design.shape[1]
        prior = NormalPrior(np.zeros((1, len(blocks), n_slots)), np.eye(n_slots))
        height = batch_height(calls_by(n_slots, 1, self.rule) * len(rows))
        for start in range(0, len(self.roots), height):
            draws = slice(start, start + height)
            loadings = self.design[rows] @ self.roots[draws]
            at = _AtDraws(
                blocks=blocks,
                start=np.zeros((len(loadings), len(blocks), n_slots)),
                likelihood=self.likelihood,
                without_effects=self.terms(draws, rows),
                loadings=loadings,
            )
            yield draws, Integrals(at, prior, self.rule)

    def _blocks_of(self, groups: Indices) -> Blocks:
        members, of_row = self.grouping.members.take(groups), np.full(len(self.design), -1)
        of_row[members.rows] = members.owners
        return Blocks(of_row)


@np.errstate(all="ignore")
def rule_for(
    likelihood: Likelihood, grouping: Grouping, design: Floats, roots: Floats, arrays: Arrays
) -> Rule | None:
    """Return the cheapest rule that is accurate at a few draws, for new rows and for new groups."""
    n_obs, n_slots = design.shape
    # The larger the effects, the less normal the integrands, so the probes run up to the largest.
    variances = np.einsum("dab,ac,dcb->d", roots, design.T @ design, roots)
    draws = np.argsort(variances)[probe_draws(len(roots))]
    by = partial(Slopes, likelihood, grouping, design, roots[draws], terms=arrays.at(draws).terms)

    def values(rule: Rule | None) -> Floats:
        units = Sets.singly(np.arange(n_obs)), grouping.members
        return np.hstack([by(rule).log_marginals(sets) for sets in units])

    try:
        work = partial(calls_by, n_slots, grouping.members.sizes.max())
        rule, _ = cheapest_rule(n_slots, n_obs, values, work)
        if rule is not None:
            for _, integrals in by(rule).batches(Blocks(grouping.codes)):
                integrals.check_single_peaks()
    except NotIntegrated as error:
        raise InputError(
            f"The groups' effects cannot be integrated out: {error}. The log-probability must "
            "be smooth in eta and never NaN, and sd and eta must be on the scale of the link. "
            "If they are, use K-fold cross-validation."
        ) from None
    return rule


@dataclass(frozen=True, eq=False, kw_only=True)
class _AtDraws(Conditional):
    likelihood: Likelihood
    without_effects: Terms
    loadings: Floats
    """They are shaped (draw, row, slot), and turn standard normal effects into changes of eta."""

    def terms(self, effects: Floats) -> Floats:
        shifts = np.vecdot(effects.take(self.blocks.members.owners, axis=2), self.loadings)
        terms = self.likelihood.log_prob(*self.without_effects.shifted(shifts))
        return np.where(terms < np.inf, terms, -np.inf)
