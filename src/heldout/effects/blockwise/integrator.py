"""The integrator for effects that fall into small blocks, with its checks."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.effects.blocks import Blocks
from heldout.effects.blockwise import rules
from heldout.effects.blockwise.adaptive import AdaptiveIntegrals
from heldout.effects.blockwise.conditional import AlongCoordinates, Conditional, OfModel
from heldout.effects.blockwise.drawing import N_NODES, drawn_at_nodes
from heldout.effects.blockwise.integrals import BlockIntegrals, Integrals, Pieces
from heldout.effects.blockwise.priors import BlockPriors, Recovery, misfit, misfit_at
from heldout.effects.blockwise.rules import Adaptive, Rule, calls_by, rules_for
from heldout.effects.blockwise.subset import OfSomeBlocks
from heldout.effects.integrator import (
    Checked,
    Integrator,
    Questions,
    in_batches,
    probe_draws,
    resolvable,
)
from heldout.effects.sets import Sets, colours
from heldout.support.wording import counted

# The priors are tested at this many random values of the effects at each probe.
_FRESH_PLACES = 8
# They are tested once more at every draw, which costs these calls. Among thousands of draws some
# misfit is chance, so only one this many times the tolerance fails.
_CHECKING_CALLS, _GROSS_MISFIT = 4, 30
# An error in the density only reweights the draws, and may be five times that of a unit's term.
_DENSITY_WEIGHT = 0.2
# A Metropolis draw of the effects takes about this many more calls than one by the closed form.
_DRAWING_CALLS = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockIntegrator(Integrator):
    """Integrates each block's effects by quadrature, under priors recovered from the model."""

    blocks: Blocks
    conditional: Callable[[Floats], OfModel]
    """Takes points, and gives the model there as a function of the effects alone."""
    recover: Recovery
    """Takes that function, and gives the effects' priors."""
    setup_calls: float
    """How many calls of the model those two need for one point."""
    rule: Rule | Adaptive | None = None
    is_declared: bool = False
    """If true, the blocks and priors are known to be the same at every draw, as a design's are."""
    is_normal: bool = False
    """If true, the terms are known to be quadratics in the effects, so no rule is sought."""

    @property
    def description(self) -> str:
        effects = counted(int(self._example.used.sum()), "local effect")
        if self.tied:
            return f"{effects}, each given the others,"
        if self.n_slots == 1:
            return effects
        return f"{effects} in {counted(len(self.blocks), 'block')}"

    @property
    def groups(self) -> Indices:
        of_row = self.blocks.of_row
        return np.where(of_row < 0, len(self.blocks) + np.arange(len(of_row)), of_row)

    @property
    def n_slots(self) -> int:
        return self._example.shape[-1]

    @property
    def single_peaked(self) -> bool:
        # A few nodes about a block's own peak have then served for all of its integrals.
        rule = self.rule
        is_near = isinstance(rule, Rule) and rule.order > 0 and not rule.own_nodes
        return (rule is None or is_near) and not self.tied

    @property
    def point_work(self) -> float:
        calls = calls_by(self.n_slots, self.blocks.members.sizes.max(), self.rule)
        return (self.setup_calls + calls + _CHECKING_CALLS) * self._call_work()

    def checked(self, questions: Questions) -> Checked | None:
        # Tied blocks are integrated one at a time, and so answer only for a set within one.
        for sets, omitted in questions if self.tied else ():
            if len(omitted) or not Pieces(sets, self.blocks).one_per_set:
                return None
        if not self.describes_model:
            return None
        if self.is_normal and np.isfinite(self._answers(questions)).all():
            return Checked(self, 0.0)

        def answers(rule: Rule | Adaptive | None) -> Floats:
            return replace(self, rule=rule)._answers(questions)

        def work(rule: Rule | Adaptive | None) -> float:
            return replace(self, rule=rule).point_work

        if self.n_slots == 1:
            rule, error = rules.cheapest_for_one(self.model.n_obs, answers, work)
        else:
            rule, error = rules.cheapest_rule(self.n_slots, self.model.n_obs, answers, work)
            at = self.conditional(self.probes)
            Integrals(at, self.recover(at), rule, at.powers).check_single_peaks()
        return Checked(replace(self, rule=rule), error)

    @cached_property
    def describes_model(self) -> bool:
        """Whether the blocks and priors predict the model's density at other effects."""
        at = self.conditional(self.probes)
        misfits = misfit(prior := self.recover(at), at, _FRESH_PLACES, tied=self.tied)
        if self.tied:
            # Moving one block at a time seldom meets a prior's bound, where the misfit is infinite.
            if np.isinf(misfit(prior, at, _FRESH_PLACES, tied=False)).any():
                return False
        elif isinstance(at, AlongCoordinates):
            # Random places would miss a narrow spike of the prior, but the sampler's draws do not.
            drawn = at.effects_of(self.model.flat_points[probe_draws(len(self.model.flat_points))])
            misfits = np.vstack([misfits, misfit_at(prior, at, drawn[None])])
        return bool(np.isnan(misfits).mean() < 0.5 and np.nanmax(misfits) < 1)

    def for_modes(self) -> "BlockIntegrator":
        # A small rule's error jumps wherever the search for a peak takes one step more.
        if not isinstance(self.rule, Rule) or self.rule.thorough:
            return self
        finer = next(rule for rule in rules_for(self.n_slots) if rule.thorough)
        return replace(self, rule=finer._replace(own_nodes=self.rule.own_nodes))

    def finer(self) -> "BlockIntegrator":
        if self.n_slots == 1:
            is_fine = self.rule is rules.FINEST or self.rule is rules.EXACTING
            return replace(self, rule=rules.EXACTING if is_fine else rules.FINEST)
        size = len(self.rule.nodes) if isinstance(self.rule, Rule) else 0
        larger = (one for one in rules_for(self.n_slots) if one.thorough and len(one.nodes) > size)
        return replace(self, rule=next(larger, self.rule))

    @property
    def log_constant(self) -> float:
        if self.tied or not isinstance(at := self._example, AlongCoordinates):
            return super().log_constant
        # Effects are measured in posterior SDs, and an unused slot adds a standard normal integral.
        units = np.where(at.used, at.scales[at.coordinates], 1 / np.sqrt(2 * np.pi))
        return float(np.log(units).sum())

    def reweighted(
        self,
        points: Floats,
        sets: Sets,
        changes: Floats,
        weights: Floats | None,
        *,
        with_density: bool = False,
    ) -> Floats:
        pieces, origin = Pieces(sets, self.blocks), np.zeros((1, 1, 1, 1))

        def of_sets(batch: Floats) -> Floats:
            at = self.conditional(batch)
            prior = self.recover(at)
            integrals = self._integrals(at, prior, weights, None if with_density else pieces.blocks)
            values = integrals.changed(pieces.places, changes[pieces.entries])
            if len(outside := pieces.outside):
                terms = self.model.log_lik(at.points, sets.rows[outside])
                values = np.hstack([values, terms * changes[outside]])
            values = values @ pieces.summing
            if with_density:
                terms, whole = at.unmoved
                at_origin = terms[..., self.blocks.members.rows].sum(axis=-1)
                density = (resolvable(whole) - at_origin - prior(origin).sum(axis=-1))[0]
                values = np.column_stack([values, density + integrals.log_integrals.sum(axis=1)])
            # The checks saw only a few draws, and another may tie the effects differently.
            if not self.is_declared:
                values[misfit(prior, at, 1, tied=self.tied)[0] > _GROSS_MISFIT] = np.nan
            return values

        # A batch makes several small calls of the model, which cost more than a full cache does.
        return in_batches(of_sets, points, self._width / 3)

    def drawn_without(
        self, points: Floats, sets: Sets, rng: np.random.Generator, repeats: int = 1
    ) -> Iterator[tuple[Indices, Floats]]:
        waiting = np.arange(len(sets))
        if self._shared_nodes_pay(len(self._rounds(sets)), repeats):
            waiting = yield from self._drawn_at_nodes(points, sets, rng, repeats)
        if len(waiting) == 0:
            return
        with np.errstate(all="ignore"):
            prior = self.recover(at := self.conditional(points.repeat(repeats, axis=0)))
        for which in self._rounds(sets.take(waiting)):
            rows = sets.take(waiting[which]).rows
            weights, own = self.weights_without(rows, self.left), self.blocks.of_row[rows]
            # A prediction may need an effect that its term does not, as that of a hurdle's zero
            # does. That cannot be so for a row that has a block, if each block has one effect.
            wanted = own if self.n_slots == 1 and own.min() >= 0 else None
            with np.errstate(all="ignore"):
                effects = self._integrals(at, prior, weights, wanted).drawn_exactly(rng)
            yield waiting[which], at.placed(effects[None])

    def _shared_nodes_pay(self, n_rounds: int, repeats: int) -> bool:
        """Tell whether one pass over shared nodes is less work than a pass for each round."""
        if n_rounds == 1 or isinstance(self.rule, Adaptive):
            return False
        calls = calls_by(self.n_slots, 1, None) + (0 if self.rule is None else _DRAWING_CALLS)
        return N_NODES**self.n_slots < n_rounds * repeats * calls

    def _drawn_at_nodes(
        self, points: Floats, sets: Sets, rng: np.random.Generator, repeats: int
    ) -> Generator[tuple[Indices, Floats], None, Indices]:
        """Yield `drawn_without` for the sets that shared nodes resolve, and return the others."""
        pieces, n_blocks = Pieces(sets, self.blocks), len(self.blocks)
        kept = 0 if self.left is None else self.left[sets.rows]
        changes = (kept - self.model.weight_of(sets.rows))[pieces.entries]
        with np.errstate(all="ignore"):
            at = self.conditional(points)
            # Any rule has the peaks sought, which the closed form does not.
            integrals = Integrals(at, self.recover(at), rules.hermite(1, self.n_slots), at.powers)
        effects, resolved = drawn_at_nodes(integrals, pieces.places, changes, repeats, rng)

        set_of_piece = sets.owners[pieces.entries[pieces.places.starts]]
        is_done = np.full(len(sets), resolved[:n_blocks].all())
        is_done[set_of_piece[~resolved[n_blocks:]]] = False
        done = np.flatnonzero(is_done)
        for which in self._rounds(sets.take(done)) if len(done) else ():
            columns, own = np.arange(n_blocks), np.flatnonzero(np.isin(set_of_piece, done[which]))
            columns[pieces.blocks[own]] = n_blocks + own
            whole = at.placed(effects[:, :, columns]).reshape(repeats, len(points), -1)
            yield done[which], whole.swapaxes(0, 1).reshape(repeats * len(points), -1)
        return np.flatnonzero(~is_done)

    def _rounds(self, sets: Sets) -> list[Indices]:
        """Divide the sets into rounds that share no block, and so can be left out together."""
        touched = Sets(self.groups[sets.rows], sets.sizes).split()
        rounds = np.array(colours(touched, self.groups.max() + 1))
        # The term of a hurdle's zero is in no block, yet its prediction needs its group's effect.
        # So such sets have a round of their own, in which no block lacks a row.
        rounds[sets.keeping(self.blocks.of_row[sets.rows] >= 0).sizes == 0] = -1
        return Sets.of_codes(np.unique(rounds, return_inverse=True)[1]).split()

    def _integrals(
        self, at: OfModel, prior: BlockPriors, weights: Floats | None, wanted: Indices | None = None
    ) -> BlockIntegrals:
        """Return the blocks' integrals. If only some blocks are `wanted`, others may lack them."""

        def integrate(at: Conditional, prior: BlockPriors) -> BlockIntegrals:
            powers = None if weights is None else weights[at.blocks.members.rows]
            if isinstance(self.rule, Adaptive):
                return AdaptiveIntegrals(at, prior, self.rule.tolerance, powers)
            return Integrals(at, prior, self.rule, powers)

        if wanted is not None and 0 < len(wanted := np.unique(wanted)) <= len(self.blocks) / 2:
            return OfSomeBlocks(integrate, at, prior, wanted)
        return integrate(at, prior)

    def _answers(self, questions: Questions) -> Floats:
        """Return the planned values at the probes, by which rules are compared.

        Unless the blocks are tied, the marginal density is among them.
        """
        *others, last = questions
        answers = [self.given_rest(self.probes, *question) for question in others]
        answers.append(self.given_rest(self.probes, *last, with_density=not self.tied))
        if not self.tied:
            # The density matters only up to a constant.
            density = answers[-1][:, -1]
            density[:] = _DENSITY_WEIGHT * (density - density.mean())
        return np.hstack(answers)

    @cached_property
    def _example(self) -> OfModel:
        return self.conditional(self.model.flat_points[:1, self.kept])

    @property
    def _width(self) -> float:
        calls = max(calls_by(self.n_slots, 1, self.rule), self.setup_calls / 4)
        return calls * max(self.model.n_obs, self.model.n_params)
