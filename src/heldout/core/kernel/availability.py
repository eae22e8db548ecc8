"""Whether a job goes to a compiled kernel or to its NumPy twin.

Numba takes most of a second to load, and several to compile. A job goes to it once the jobs of this
process add up to what NumPy does during the loading. What is cached on disk plays no part, and the
twins agree up to rounding.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

# NumPy spends as long on starting a column of draws as on this many of them.
_COLUMN_OVERHEAD = 1000
# Work is counted in draws scored. A job under the first size never goes to Numba, so that it gives
# the very same digits whatever came before. NumPy does the second while Numba loads.
_SMALL, _LOADING = 5_000_000, 40_000_000
# With this much more, a command can score and report four models of 3,000 rows without Numba.
_GRACE = 60_000_000

_spent = 0.0


def work_of(n_columns: int, n_draws: int = 4000) -> int:
    """Return the work of scoring these observations, by default at the usual number of draws."""
    return n_columns * (n_draws + _COLUMN_OVERHEAD)


def repays_loading(work: float) -> bool:
    """Say whether a job repays Numba by itself, whatever else the process has done."""
    return work >= _LOADING and can_compile()


def pays(work: int) -> bool:
    """Say whether a job should go to a kernel."""
    return repays_loading(work) or (work >= _SMALL and repays_loading(_spent + work))


@contextmanager
def for_one_command() -> Iterator[None]:
    """Leave more to NumPy, since a command ends soon and a first one would have to compile."""
    global _spent
    _spent -= _GRACE
    try:
        yield
    finally:
        _spent += _GRACE


def count(work: int, *, compiled: bool) -> None:
    """Note a job that a kernel could do. After one that it does, Numba is paid for."""
    global _spent
    _spent += math.inf if compiled else work * (work >= _SMALL)


def can_compile() -> bool:
    """Say whether Numba compiles, which NUMBA_DISABLE_JIT=1 turns off. This imports Numba.

    The kernels use vector instructions that have no meaning in plain Python, so without the
    compiler their NumPy twins must do the work.
    """
    import numba

    return not numba.config.DISABLE_JIT
