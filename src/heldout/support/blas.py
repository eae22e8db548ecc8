"""Keeping the threads of linear algebra from competing with heldout's own."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_in_force = threading.Lock()


@contextmanager
def limited_to(share: int) -> Iterator[None]:
    """Let BLAS use at most this many threads within the block, as its idle threads spin.

    The limit holds for the whole process, but threadpoolctl lets only the thread that set it lift
    it. So of any overlapping calls, the first sets and lifts the limit, and the others do nothing.
    """
    import scipy.linalg  # noqa: F401 (SciPy has a BLAS of its own, limited only if it is loaded)
    from threadpoolctl import ThreadpoolController

    if not _in_force.acquire(blocking=False):
        yield
        return
    try:
        libraries = ThreadpoolController().select(user_api="blas")
        own = min((one["num_threads"] for one in libraries.info()), default=1)
        with libraries.limit(limits=min(share, own)):
            yield
    finally:
        _in_force.release()
