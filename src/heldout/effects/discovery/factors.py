"""Packing local parameters into blocks, and choosing among the factors that those make up."""

from itertools import chain

import numpy as np

from heldout.core.types import Indices

# Fewer blocks than this are the levels of an ordinary predictor, and no hierarchy.
FEWEST_BLOCKS = 3
# The nodes that quadrature needs grow quickly with the number of effects in a block.
_MOST_PER_BLOCK = 6
# A new group's block may also hold the effects that are nested in it.
_MOST_PER_GROUP = 12


def best_factor(local: dict[int, Indices], n_obs: int, groups: Indices | None) -> Indices | None:
    """Choose the factor whose effects matter most, and return its (block, slot) coordinates.

    `local` maps each candidate coordinate to the observations that it reaches. For new observations
    the best factor is the finest. For the new `groups` of the observations, it is the coarsest that
    lies within them. Parameters that are nested in its blocks join them; those of a crossed factor
    stay outside.
    """
    factors = [one for one in _factors(local, n_obs) if len(one.members) >= FEWEST_BLOCKS]
    if not factors:
        return None

    def merit(factor: _Packing) -> tuple[float, ...]:
        n_blocks = len(factor.members)
        if groups is None:
            return (n_blocks,)
        covered = np.flatnonzero(factor.of_row >= 0)
        within = np.unique([factor.of_row[covered], groups[covered]], axis=1).shape[1] == n_blocks
        return within, round(len(covered) / n_obs, 1), -n_blocks if within else n_blocks

    best, most = max(factors, key=merit), _MOST_PER_BLOCK if groups is None else _MOST_PER_GROUP
    if groups is None:
        best = max(best, _finest(best, local), key=merit)
    taken = set(chain(*best.members))
    for coordinate, rows in local.items():
        if coordinate not in taken:
            best.add(coordinate, rows, most, grow=False)
    width = max(map(len, best.members))
    return np.array([members + [-1] * (width - len(members)) for members in best.members])


class _Packing:
    """Blocks that are being built up, one parameter at a time."""

    def __init__(self, n_obs: int) -> None:
        self.of_row = np.full(n_obs, -1)
        self.members: list[list[int]] = []
        self.sizes: list[int] = []

    def add(self, coordinate: int, rows: Indices, most: int, *, grow: bool) -> bool:
        """Add a parameter that reaches these rows, and tell whether that was possible.

        It joins the one block that it nests with, up to `most` parameters, or starts a block if it
        meets none. Only if `grow` may it bring new rows to a block.
        """
        owners = self.of_row[rows]
        met, n_free = np.unique(owners[owners >= 0]), int((owners < 0).sum())
        if len(met) == 0:
            block = len(self.members)
            self.members.append([])
            self.sizes.append(0)
        else:
            block = int(met[0])
            # A slope misses the rows where its predictor is 0, so either set may be the larger.
            nested = n_free == 0 or (grow and len(rows) - n_free == self.sizes[block])
            if len(met) > 1 or not nested or len(self.members[block]) >= most:
                return False
        self.members[block].append(coordinate)
        self.of_row[rows] = block
        self.sizes[block] += n_free
        return True


def _finest(factor: _Packing, local: dict[int, Indices]) -> _Packing:
    """Pack a factor's parameters again, smallest first, so that a nested factor takes its place."""
    finest = _Packing(len(factor.of_row))
    for coordinate in sorted(chain(*factor.members), key=lambda one: len(local[one])):
        finest.add(coordinate, local[coordinate], _MOST_PER_BLOCK, grow=True)
    return finest


def _factors(local: dict[int, Indices], n_obs: int) -> list[_Packing]:
    """Split the parameters where one clashes with those before it, as between two factors."""
    factors = [_Packing(n_obs)]
    for coordinate, rows in local.items():
        if not factors[-1].add(coordinate, rows, _MOST_PER_BLOCK, grow=True):
            # Parameters that are scattered among the others never make up a factor.
            if len(factors[-1].members) < FEWEST_BLOCKS:
                factors.pop()
            factors.append(_Packing(n_obs))
            factors[-1].add(coordinate, rows, _MOST_PER_BLOCK, grow=True)
    return factors
