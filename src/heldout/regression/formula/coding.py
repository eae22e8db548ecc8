"""Which columns each term gets: the space of R's model.matrix, without its redundant columns."""

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations, product
from typing import NamedTuple

from heldout.regression.formula.parsing import Term


class ColumnBlock(NamedTuple):
    """Some columns of a design matrix: all the products of one column from each variable.

    The intercept is the block with no variables.
    """

    variables: Term
    every_level: frozenset[int] = frozenset()
    """The factors that have a column for every level. The others leave out their first."""

    def width(self, sizes: Mapping[int, int], factors: Collection[int]) -> int:
        return math.prod(map(len, self._choices(sizes, factors)))

    def columns(self, sizes: Mapping[int, int], factors: Collection[int]) -> list[tuple[int, ...]]:
        """List each column's level or basis function of each variable. The first runs fastest."""
        return [choice[::-1] for choice in product(*self._choices(sizes, factors)[::-1])]

    def _choices(self, sizes: Mapping[int, int], factors: Collection[int]) -> list[range]:
        return [range(v in factors and v not in self.every_level, sizes[v]) for v in self.variables]


def coded(terms: Sequence[Term], factors: Collection[int], *, intercept: bool) -> list[ColumnBlock]:
    """Return a block for each term, with its factors coded as R codes them.

    A factor leaves out its first level if the rest of its term lies within an earlier term. With
    no intercept, the first factor keeps all its levels in any case.
    """
    blocks = [ColumnBlock(())] * intercept
    earlier: list[set[int]] = [set()]
    has_constant = intercept
    for term in terms:
        own = [v for v in term if v in factors]
        full = {v for v in own if not any(set(term) - {v} <= other for other in earlier)}
        if own and not has_constant:
            full.add(min(own))
            has_constant = True
        blocks.append(ColumnBlock(term, frozenset(full)))
        earlier.append(set(term))
    return blocks


def without_overlap(blocks: Sequence[ColumnBlock]) -> list[ColumnBlock]:
    """Return blocks that span the same space with no redundant column.

    All the levels of a factor span a constant and its contrasts. So a block is a sum of pieces
    that have only contrasts, and it keeps those that no earlier block has.
    """
    kept: list[ColumnBlock] = []
    spanned: set[frozenset[int]] = set()
    for variables, every_level in blocks:
        full = [v for v in variables if v in every_level]
        pieces = [
            ColumnBlock(tuple(v for v in variables if v not in every_level or v in chosen))
            for size in range(len(full) + 1)
            for chosen in combinations(full, size)
        ]
        kept += _merged([p for p in pieces if frozenset(p.variables) not in spanned])
        spanned.update(frozenset(piece.variables) for piece in pieces)
    return kept


def _merged(pieces: list[ColumnBlock]) -> list[ColumnBlock]:
    """Join two pieces that differ by one factor's contrasts into one with all of its levels."""
    merged: list[ColumnBlock] = []
    for piece in pieces:
        while smaller := next((other for other in merged if _lacks_one(other, piece)), None):
            merged.remove(smaller)
            lacking = set(piece.variables) - set(smaller.variables)
            piece = ColumnBlock(piece.variables, piece.every_level | lacking)
        merged.append(piece)
    return merged


def _lacks_one(smaller: ColumnBlock, larger: ColumnBlock) -> bool:
    return (
        smaller.every_level == larger.every_level
        and len(larger.variables) == len(smaller.variables) + 1
        and set(smaller.variables) < set(larger.variables)
    )
