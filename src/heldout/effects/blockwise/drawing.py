"""Drawing a block's effects without each of many sets of its rows, from one pass over the rows.

The nodes of a trapezoid rule are shifted at random, and one is chosen by its mass. If the rule gave
the same integral at every shift, that node would be an exact draw. So the draws are as accurate as
the rule, which is checked. The terms at the nodes serve every set that is left out.
"""

from itertools import product

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.effects.blockwise.conditional import powered
from heldout.effects.blockwise.integrals import Integrals
from heldout.effects.sets import Sets

N_NODES = 19
"""Each effect has so many nodes, at 3 sinh(t) widths from the peak. They reach 14 widths."""
_SCALE, _STEP = 3.0, 0.25
# These bound the share of a distribution that is misplaced, and its share at the outermost nodes.
_MOST_ERROR, _MOST_AT_EDGE = 1e-3, 1e-6
# A lower term has no mass either, and would round away the others when it is taken out of a sum.
_LOWEST_TERM = -1e9
# So many terms, 8 MB, are evaluated at a time.
_HELD_VALUES = 2**20


@np.errstate(all="ignore")
def drawn_at_nodes(
    integrals: Integrals, pieces: Sets, changes: Floats, repeats: int, rng: np.random.Generator
) -> tuple[Floats, Flags]:
    """Draw the effects of each block, and then of each piece's block with the piece's `changes`.

    `pieces` and `changes` are as for `Integrals.changed`. Return the draws, as (repeat, point,
    block or piece, slot), and whether the nodes resolved each of those distributions.
    """
    members, (n_points, n_blocks, n_slots) = integrals.members, integrals.at.shape
    owners = np.r_[np.arange(n_blocks), members.owners[pieces.rows[pieces.starts]]]
    centre, root = integrals.centre, integrals.peak.shape.root
    places = np.array(list(product(range(N_NODES), repeat=n_slots))) - N_NODES // 2
    shift = rng.random((n_points, 1, n_slots)) - 0.5

    def placed(t: Floats, blocks: Indices) -> Floats:
        return centre[:, blocks] + np.vecdot(root[:, blocks], _SCALE * np.sinh(t)[..., None, :])

    # The masses are summed: all, those at the edge, and with signs that alternate along some axes.
    alternations = np.array(list(product((0, 1), repeat=n_slots)))[1:]
    at_edge = np.abs(places).max(axis=1) == N_NODES // 2
    contrasts = np.vstack([np.ones(len(places)), at_edge, (-1.0) ** (alternations @ places.T)])
    sums = np.zeros((len(contrasts), n_points, len(owners)))
    highest = np.full(sums.shape[1:], -np.finfo(float).max)
    chosen = np.zeros((repeats, *highest.shape), dtype=np.intp)
    n_held = max(_HELD_VALUES // (n_points * len(members.rows)), 1)
    # A few nodes are held at a time. They replace earlier choices by their share of the mass.
    for first in range(0, len(places), n_held):
        held = slice(first, first + n_held)
        t = _STEP * (places[held, None, None] + shift)
        effects = placed(t, owners[:n_blocks])
        terms = np.maximum(integrals.at.terms(effects), _LOWEST_TERM)
        of_blocks = members.sums(powered(terms, integrals.powers)) + integrals.prior(effects)
        log_masses = (of_blocks + np.log(np.cosh(t)).sum(axis=-1))[..., owners]
        log_masses[..., n_blocks:] += pieces.sums(terms[..., pieces.rows] * changes)

        before, highest = highest, np.maximum(highest, log_masses.max(axis=0))
        masses = np.exp(np.maximum(log_masses - highest, -700))
        sums = sums * np.exp(before - highest) + np.tensordot(contrasts[:, held], masses, 1)
        level = rng.random(chosen.shape) * sums[0]
        passed = (np.cumsum(masses, axis=0)[:, None] < level).sum(axis=0)
        chosen = np.where(passed < len(masses), first + passed, chosen)

    # An alternating sum is the error of twice the step. Halving a step about squares its error.
    edge, errors = sums[1] / sums[0], np.square(sums[2:] / sums[0]).sum(axis=0)
    resolved = (edge.mean(axis=0) < _MOST_AT_EDGE) & (errors.mean(axis=0) < _MOST_ERROR)
    return placed(_STEP * (places[chosen] + shift), owners), resolved
