"""The integrals of single effects, each on a mesh of its own. `Integrals` has the same members."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.effects.blockwise.conditional import Conditional
from heldout.effects.blockwise.integrals import is_emptied
from heldout.effects.blockwise.mesh import Mesh, masses, refined
from heldout.effects.blockwise.priors import BlockPriors
from heldout.effects.integrator import NO_ROWS
from heldout.effects.sets import Sets

# Knots lie in t = asinh(effect - start). The first reach sinh(4.4), about 40 posterior SDs.
_FIRST_KNOTS = 1.5 * np.sinh(np.linspace(-1.8, 1.8, 17))
# A lower term has no mass either, and would round away the others when it is taken out of a sum.
_LOWEST_TERM = -1e9
# An integral that ends with this estimated error in one interval has failed.
_FAILURE = 0.05
# The dozen arrays of `masses` stay in the cache if each has this many values.
_CACHED_VALUES = 2**14


class AdaptiveIntegrals:
    """The integral of each block's prior times its likelihood, whatever the peaks and tails."""

    def __init__(
        self, at: Conditional, prior: BlockPriors, tolerance: float, powers: Floats | None
    ) -> None:
        self.at, self.prior, self.tolerance, self.members = at, prior, tolerance, at.blocks.members
        self.powers = np.ones(len(self.members.rows)) if powers is None else powers
        self.held = self.members.sums(self.powers)

    @cached_property
    def log_integrals(self) -> Floats:
        return self._log_totals(Sets.singly(NO_ROWS), np.zeros(0))

    def changed(self, pieces: Sets, changes: Floats) -> Floats:
        owners = self.members.owners[pieces.rows[pieces.starts]]
        wanted = ~is_emptied(self.held[owners], pieces.sums(changes))
        rest = Sets(pieces.rows[wanted[pieces.owners]], pieces.sizes[wanted])
        found = self._log_totals(rest, changes[wanted[pieces.owners]])
        # The search for the pieces' peaks may have found one that the whole has too.
        self.log_integrals = found[:, : len(self.members)]
        values = np.broadcast_to(self.prior.log_mass, self.at.shape[:2])[:, owners]
        values[:, wanted] = found[:, len(self.members) :]
        return values - self.log_integrals[:, owners]

    def drawn_exactly(self, rng: np.random.Generator) -> Floats:
        knots = np.empty(self.at.shape)
        for places, mesh in self._meshes(Sets.singly(NO_ROWS), np.zeros(0)):
            knots.flat[places] = _drawn(mesh, rng)
        return self.at.start + np.sinh(knots)

    def _log_totals(self, pieces: Sets, changes: Floats) -> Floats:
        """Return the log integral of each block, and then of each piece with its changes."""
        totals = np.empty((self.at.shape[0], len(self.members) + len(pieces)))
        for places, mesh in self._meshes(pieces, changes):
            found = masses(mesh)
            sound = (found.errors.max(axis=0) < _FAILURE) & (found.log_total > _LOWEST_TERM / 1e3)
            totals.flat[places] = np.where(sound, found.log_total, np.nan)
        return totals

    def _meshes(self, pieces: Sets, changes: Floats) -> Iterator[tuple[Indices, Mesh]]:
        """Yield the log integrands a few at a time, after their flat places in `_log_totals`."""
        start = self.at.start[..., 0]
        of_pieces = self.members.owners[pieces.rows[pieces.starts]]
        owners = np.r_[np.arange(len(self.members)), of_pieces]
        order = np.argsort(owners, kind="stable")

        def evaluate(knots: Floats) -> Floats:
            effects = (start + np.sinh(knots))[..., None]
            terms = np.maximum(self.at.terms(effects), _LOWEST_TERM)
            whole = self.members.sums(terms * self.powers)
            whole += self.prior(effects) + np.log(np.cosh(knots))
            if len(pieces) == 0:
                return whole
            others = whole[..., of_pieces] + pieces.sums(terms[..., pieces.rows] * changes)
            return np.concatenate([whole, others], axis=-1)[..., order]

        first = np.broadcast_to(_FIRST_KNOTS[:, None, None], (len(_FIRST_KNOTS), *start.shape))
        knots = np.sort(np.concatenate([first, np.arcsinh(self.prior.landmarks - start)]), axis=0)
        places = (len(order) * np.arange(len(start))[:, None] + order).ravel()
        for columns, mesh in refined(knots, owners[order], evaluate, _errors, self.tolerance):
            yield places[columns], mesh


def _errors(mesh: Mesh) -> Floats:
    n_parts = mesh.values.size // _CACHED_VALUES + 1
    parts = zip(*(np.array_split(one, n_parts, axis=1) for one in mesh), strict=True)
    return np.hstack([masses(Mesh(*part)).errors for part in parts])


def _drawn(mesh: Mesh, rng: np.random.Generator) -> Floats:
    """Choose an interval by its mass, and a place in it by the exponential of its chord."""
    below = np.cumsum(masses(mesh).shares, axis=0)
    chosen = (below[:-1] < below[-1] * rng.random(below.shape[1:])).sum(axis=0)
    ends = np.stack([chosen, chosen + 1])
    (start, stop), (low, high) = (np.take_along_axis(one, ends, axis=0) for one in mesh)
    rise = np.clip(high - low + 1e-9, -30, 30)
    share = np.log1p(rng.random(rise.shape) * np.expm1(rise)) / rise
    return start + share * (stop - start)
