"""Each block's likelihood with its effects integrated out, with and without some observations.

This is adaptive quadrature (Liu and Pierce 1994): nodes are centred and scaled at each integrand's
peak. Without a rule, the integrands are taken to be normal, and their closed forms are used.
"""

import math
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Protocol

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.effects.blocks import Blocks
from heldout.effects.blockwise.conditional import EVERY, Conditional, powered
from heldout.effects.blockwise.priors import FLATTEST, BlockPriors
from heldout.effects.blockwise.rules import Rule
from heldout.effects.integrator import NotIntegrated
from heldout.effects.sets import Sets, stretches

# A search has settled when a step would gain under 0.2, and so is within 0.6 SDs of the peak.
_MOST_NEWTON_STEPS, _SETTLED_GAIN = 30, 0.2
# A search that ends this far below its peak has failed.
_LOST_GAIN = 5
# A second peak counts if it is this many SDs away, and has this log share of the mass.
_OTHER_STARTS, _OTHER_DISTANCE, _OTHER_SHARE = 8, 3, -9
# A block's own nodes serve for an integrand that is within these of its peak and its volume.
_NEAR_GAIN, _NEAR_VOLUME = 0.5, 0.25
# Metropolis proposals for each draw of the effects, and the degrees of freedom of their Student-t.
_N_PROPOSALS, _DEGREES = 12, 4


class Normal(NamedTuple):
    """The normal approximation to an integrand, from its expansion at some place."""

    step: Floats
    """Newton's step, from that place to the peak."""
    gain: Floats
    """How much the log integrand rises along that step."""
    root: Floats
    """A root of the covariance matrix."""
    log_volume: Floats
    """The log determinant of that root."""


class Expansion(NamedTuple):
    """Log integrands to second order. The axes are (point, integrand, slot, slot).

    The curvature is minus the second derivative.
    """

    value: Floats
    slope: Floats
    curvature: Floats

    def plus(self, other: "Expansion") -> "Expansion":
        return Expansion(*(a + b for a, b in zip(self, other, strict=True)))

    def take(self, which: Indices) -> "Expansion":
        return Expansion(*(part[:, which] for part in self))

    def normal(self) -> Normal:
        """Return the normal approximation. With absolute curvatures, steps lead out of a trough."""
        if self.slope.shape[-1] == 1:
            values, axes = self.curvature[..., 0], np.ones(1)
        else:
            values, axes = _eigh(np.where(np.isfinite(self.curvature), self.curvature, 1))
        widths = np.maximum(np.abs(values), FLATTEST) ** -0.5
        root = axes * widths[..., None, :]
        standard = (root * self.slope[..., None]).sum(axis=-2)
        gain = np.square(standard).sum(axis=-1) / 2
        return Normal(_times(root, standard), gain, root, np.log(widths).sum(axis=-1))

    def log_integral(self) -> Floats:
        """Return the log integral of the expansion's exponential, or NaN if it diverges."""
        total, slope, curvature = self
        for _ in range(slope.shape[-1]):
            pivot = np.where(curvature[..., 0, 0] > FLATTEST, curvature[..., 0, 0], np.nan)
            total = total + (slope[..., 0] ** 2 / pivot + np.log(2 * math.pi / pivot)) / 2
            ratios = curvature[..., 1:, 0] / pivot[..., None]
            slope = slope[..., 1:] - ratios * slope[..., :1]
            curvature = curvature[..., 1:, 1:] - ratios[..., None] * curvature[..., :1, 1:]
        return total


class Peak(NamedTuple):
    """Where the search for each integrand's peak ended, and its expansion there."""

    place: Floats
    expansion: Expansion
    shape: Normal
    terms: Floats
    """Each row's log-likelihood at the places that the finite differences used."""

    @property
    def centre(self) -> Floats:
        """The place of each peak, with a last Newton step if that is short enough to trust."""
        return self.place + np.where(self.shape.gain[..., None] < 1, self.shape.step, 0)


class BlockIntegrals(Protocol):
    """What a method of integration gives for some blocks. `Integrals` describes each member."""

    @property
    def log_integrals(self) -> Floats: ...

    def changed(self, pieces: Sets, changes: Floats) -> Floats: ...

    def drawn_exactly(self, rng: np.random.Generator) -> Floats: ...


class Integrals:
    """The integral of each block's prior times its likelihood, at some points.

    Rows are numbered by their positions in `blocks.members.rows`. Each row's likelihood is raised
    to its power in `powers`, which is 0 for one that is left out. None stands for all ones.
    """

    def __init__(
        self, at: Conditional, prior: BlockPriors, rule: Rule | None, powers: Floats | None = None
    ) -> None:
        self.at, self.prior, self.rule, self.members = at, prior, rule, at.blocks.members
        self.powers = powers
        self.held = self.members.sizes if powers is None else self.members.sums(powers)
        axes = np.eye(at.shape[-1])
        pairs = [a + b for a, b in combinations(axes, 2)]
        self.stencil = at.step * np.vstack([0 * axes[0], axes, -axes, *pairs])[:, None, None]
        # A normal integrand's closed form holds about any place, so its peak need not be sought.
        n_steps = 1 if rule is None else _MOST_NEWTON_STEPS
        self.peak = self._peak(at.start, self.powers, n_steps=n_steps)

    @cached_property
    def log_integrals(self) -> Floats:
        """The log of each integral, as (point, block), or NaN where it fails."""
        if self.rule is None:
            values = self.peak.expansion.log_integral()
        else:
            values = self.rule.log_sum(self._at_nodes[0])
        if self.held.all():
            return values
        return np.where(self.held, values, self.prior.log_mass)

    @cached_property
    def centre(self) -> Floats:
        """The effects at each integrand's peak, as (point, block, slot)."""
        return self.peak.centre

    @property
    def found_peak(self) -> Flags:
        """Whether the search ended near each integrand's peak, as (point, block)."""
        return self.peak.shape.gain < _LOST_GAIN

    def nodes(self) -> tuple[Floats, Floats]:
        """Return the effects at the rule's nodes, and each node's share of its block's integral."""
        assert self.rule is not None
        return self._placed(self.rule.nodes[:, None, None]), self.rule.shares(self._at_nodes[0])

    def changed(self, pieces: Sets, changes: Floats) -> Floats:
        """Return how the log integral of each piece's block changes, as (point, piece).

        A piece is some rows of one block. `changes` is added to their powers, and has a value for
        each of `pieces.rows`.
        """
        owners = self.members.owners[pieces.rows[pieces.starts]]
        emptied = is_emptied(self.held[owners], pieces.sums(changes))
        values = np.empty((self.at.shape[0], len(pieces)))
        values[:, emptied] = self.prior.log_mass[:, owners[emptied]]
        if not emptied.all():
            rest = Sets(pieces.rows[~emptied[pieces.owners]], pieces.sizes[~emptied])
            changes = changes[~emptied[pieces.owners]]
            values[:, ~emptied] = self._changed(rest, owners[~emptied], changes)
        return values - self.log_integrals[:, owners]

    def drawn_exactly(self, rng: np.random.Generator) -> Floats:
        """Draw the effects from their posterior, as (point, block, slot), and not at the nodes.

        This takes a few steps of independence Metropolis, from a Student-t about each peak.
        """
        if self.rule is None:
            return self.drawn(rng.standard_normal(self.at.shape))
        n_slots = self.at.shape[-1]
        steps = rng.standard_normal((_N_PROPOSALS, *self.at.shape))
        steps /= np.sqrt(rng.chisquare(_DEGREES, (*steps.shape[:-1], 1)) / _DEGREES)
        proposals = self._placed(steps)
        log_q = -(_DEGREES + n_slots) / 2 * np.log1p(np.square(steps).sum(axis=-1) / _DEGREES)
        log_ratios = np.nan_to_num(self._evaluated(proposals, self.powers)[0] - log_q, nan=-np.inf)
        effects, current = proposals[0], log_ratios[0]
        for proposal, log_ratio in zip(proposals[1:], log_ratios[1:], strict=True):
            accepted = log_ratio + rng.exponential(size=current.shape) > current
            effects = np.where(accepted[..., None], proposal, effects)
            current = np.where(accepted, log_ratio, current)
        return effects

    def check_single_peaks(self) -> None:
        """Raise `NotIntegrated` if a search from random draws of the prior finds a second peak.

        With several effects in a block, two rules could miss the same peak, and agree.
        """
        peak, rng = self._peak(self.at.start, self.powers), np.random.default_rng(0)
        first = peak.expansion
        for _ in range(_OTHER_STARTS):
            start = self.at.start + self.prior.widths * rng.standard_normal(self.at.shape)
            place, other, shape, _ = self._peak(start, self.powers)
            gap = place + shape.step - peak.centre
            far = (gap * _times(first.curvature, gap)).sum(axis=-1) > _OTHER_DISTANCE**2
            heavy = other.log_integral() - first.log_integral() > _OTHER_SHARE
            if (far & heavy & (shape.gain <= _SETTLED_GAIN / 4)).any():
                raise NotIntegrated(
                    "some group's effects have several likely values, as with an outlier"
                )

    def drawn(self, noise: Floats) -> Floats:
        """Turn standard normal noise into draws from the effects' posterior."""
        from scipy.special import ndtr

        if self.rule is None:
            shape = self.peak.shape
            return self.peak.place + shape.step + _times(shape.root, noise)
        return self._placed(self.rule.quantile(self._at_nodes[0], ndtr(noise[..., 0])))

    def _placed(self, standard: Floats) -> Floats:
        """Return the effects that lie this many of their integrand's widths from its peak."""
        return self.centre + _times(self.peak.shape.root, standard)

    def _changed(self, pieces: Sets, owners: Indices, changes: Floats) -> Floats:
        def of_pieces(terms: Floats) -> Floats:
            own = terms.take(pieces.rows, axis=-1)
            return pieces.sums(np.multiply(own, changes, out=own))

        def expansions() -> tuple[Expansion, Expansion]:
            before = self.peak.expansion.take(owners)
            return before, before.plus(self._expansion(of_pieces(self.peak.terms)))

        if self.rule is None:
            return expansions()[1].log_integral()
        log_masses, terms = self._at_nodes
        changed = of_pieces(terms)
        changed += log_masses.take(owners, axis=-1)
        changed[np.isnan(changed)] = -np.inf
        values = self.rule.log_sum(changed)
        if not self.rule.own_nodes:
            return values
        old, new = (expansion.normal() for expansion in expansions())
        near = (new.gain < _NEAR_GAIN) & (np.abs(new.log_volume - old.log_volume) < _NEAR_VOLUME)
        # The others get nodes of their own. One round serves one piece of every block.
        waiting = np.flatnonzero(~near.all(axis=0))
        while len(waiting):
            firsts = np.unique(owners[waiting], return_index=True)[1]
            chosen, waiting = waiting[firsts], np.delete(waiting, firsts)
            powers = np.ones(len(self.members.rows)) if self.powers is None else self.powers.copy()
            entries = stretches(pieces.starts[chosen], pieces.sizes[chosen])
            powers[pieces.rows[entries]] += changes[entries]
            start = self.peak.place.copy()
            start[:, owners[chosen]] += np.where(new.gain[..., None] < 8, new.step, 0)[:, chosen]
            peak = self._peak(start, powers, owners[chosen])
            values[:, chosen] = self.rule.log_sum(self._integrands(peak, powers, owners[chosen])[0])
        return values

    @cached_property
    def _at_nodes(self) -> tuple[Floats, Floats]:
        return self._integrands(self.peak, self.powers)

    def _integrands(
        self, peak: Peak, powers: Floats | None, wanted: Indices | slice = EVERY
    ) -> tuple[Floats, Floats]:
        """Return each node's log mass in the `wanted` blocks, and their terms there."""
        assert self.rule is not None
        shape, roots = peak.shape, np.zeros(peak.shape.root.shape)
        # The other blocks have no peak, and must not be put where the model would fail.
        roots[:, wanted] = shape.root[:, wanted]
        effects = peak.centre + _times(roots, self.rule.nodes[:, None, None])
        values, terms = self._evaluated(effects, powers, wanted)
        log_volume = np.where(shape.gain < _LOST_GAIN, shape.log_volume, np.nan)
        return values + self.rule.log_weights[:, None, None] + log_volume[:, wanted], terms

    def _evaluated(
        self, effects: Floats, powers: Floats | None, wanted: Indices | slice = EVERY
    ) -> tuple[Floats, Floats]:
        """Return the log integrands of the `wanted` blocks, and the terms of their rows."""
        members = self.members if isinstance(wanted, slice) else self.members.take(wanted)
        rows = self._rows_of(wanted)
        terms = self.at.terms(effects, rows)
        summed = members.sums(terms if powers is None else powered(terms, powers[rows]))
        return self.prior(effects)[..., wanted] + summed, terms

    def _rows_of(self, blocks: Indices | slice) -> Indices | slice:
        if isinstance(blocks, slice):
            return blocks
        return stretches(self.members.starts[blocks], self.members.sizes[blocks])

    def _peak(
        self,
        start: Floats,
        powers: Floats | None,
        wanted: Indices | slice = EVERY,
        n_steps: int = _MOST_NEWTON_STEPS,
    ) -> Peak:
        """Seek the `wanted` blocks' peaks by Newton's method, shortening any step that goes down.

        Each step evaluates only the blocks that have yet to settle at some point.
        """
        n_points, n_blocks = self.at.shape[:2]
        place, last, height = start, start, np.full((n_points, n_blocks), -np.inf)
        values = np.zeros((len(self.stencil), n_points, n_blocks))
        terms = np.zeros((len(self.stencil), n_points, len(self.members.rows)))
        for _ in range(n_steps):
            found = self._evaluated(place + self.stencil, powers, wanted)
            values[..., wanted], terms[..., self._rows_of(wanted)] = found
            expansion = self._expansion(values)
            peak = Peak(place, expansion, shape := expansion.normal(), terms)
            fell = ~((values[0] >= height - 1e-3) & np.isfinite(shape.gain))
            moving = np.flatnonzero((fell | (shape.gain > _SETTLED_GAIN)).any(axis=0))
            if len(moving) == 0:
                break
            # Picking out most of the blocks would cost more than it saves.
            wanted = wanted if isinstance(wanted, slice) and 2 * len(moving) > n_blocks else moving
            # A block that has settled stays, so that its result does not depend on the others.
            step = np.where(shape.gain[..., None] > _SETTLED_GAIN, shape.step, 0)
            onward = np.where(fell[..., None], last + (place - last) / 4, place + step)
            last, height = np.where(fell[..., None], last, place), np.where(fell, height, values[0])
            place = onward
        return peak

    def _expansion(self, values: Floats) -> Expansion:
        """Turn values at the places of `stencil` into a slope and curvature, by differences."""
        n_slots = self.at.shape[-1]
        (centre,), ahead, behind, pairs = np.split(values, [1, 1 + n_slots, 1 + 2 * n_slots])
        curvature = np.empty((*centre.shape, n_slots, n_slots))
        for slot in range(n_slots):
            curvature[..., slot, slot] = 2 * centre - ahead[slot] - behind[slot]
        for both, (a, b) in zip(pairs, combinations(range(n_slots), 2), strict=True):
            curvature[..., a, b] = curvature[..., b, a] = ahead[a] + ahead[b] - both - centre
        slope = np.moveaxis(ahead - behind, 0, -1) / (2 * self.at.step)
        return Expansion(centre, slope, curvature / self.at.step**2)


class Pieces:
    """Sets of observations, cut into pieces that each lie in one block.

    `places` holds each piece's rows, numbered as in `Integrals`, and `blocks` each piece's block.
    """

    def __init__(self, sets: Sets, blocks: Blocks) -> None:
        from scipy.sparse import csr_array

        inside = blocks.of_row[sets.rows] >= 0
        keys = sets.owners[inside] * len(blocks) + blocks.of_row[sets.rows[inside]]
        keys, codes = np.unique(keys, return_inverse=True)
        order = Sets.of_codes(codes)
        self.places = Sets(blocks.places[sets.rows[inside]][order.rows], order.sizes)
        self.entries = np.flatnonzero(inside)[order.rows]
        """Where each of `places.rows` stands in `sets.rows`."""
        self.outside = np.flatnonzero(~inside)
        """The entries of `sets.rows` that have no block."""
        set_of_piece, self.blocks = np.divmod(keys, len(blocks))
        owners = np.concatenate([set_of_piece, sets.owners[~inside]])
        entries = np.ones(len(owners)), (np.arange(len(owners)), owners)
        self.summing = csr_array(entries, shape=(len(owners), len(sets)))
        """It sums the pieces and then the rows outside, within each set."""
        self.one_per_set = len(np.unique(set_of_piece)) == len(set_of_piece)


def is_emptied(held: Floats | Indices, change: Floats) -> Flags:
    """Tell whether this change in the sum of a block's powers leaves it with its prior alone."""
    return held + change <= 1e-12 * held


def _eigh(matrices: Floats) -> tuple[Floats, Floats]:
    """Do as `np.linalg.eigh`, which for 2 by 2 matrices takes ten times as long as one rotation."""
    if matrices.shape[-1] != 2:
        return np.linalg.eigh(matrices)
    a, b, c = matrices[..., 0, 0], matrices[..., 0, 1], matrices[..., 1, 1]
    angle, radius = np.arctan2(-b, (c - a) / 2) / 2, np.hypot(b, (c - a) / 2)
    cos, sin = np.cos(angle), np.sin(angle)
    axes = np.stack([cos, -sin, sin, cos], axis=-1).reshape(matrices.shape)
    return np.stack([(a + c) / 2 - radius, (a + c) / 2 + radius], axis=-1), axes


def _times(matrices: Floats, vectors: Floats) -> Any:
    """Multiply many small matrices and vectors, which is several times quicker than by matmul."""
    product = matrices[..., 0] * vectors[..., :1]
    for slot in range(1, vectors.shape[-1]):
        product += matrices[..., slot] * vectors[..., slot, None]
    return product
