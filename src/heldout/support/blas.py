"""Keeping the threads of linear algebra from competing with heldout's own."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_lock = threading.Lock()
_limit = ExitStack()
_n_users = 0


@contextmanager
def limited_to(share: int) -> Iterator[None]:
    """Let BLAS use at most this many threads, as those that it leaves idle spin.

    The limit holds for the whole process, so the last of any overlapping calls lifts it.
    """
    from threadpoolctl import ThreadpoolController

    global _n_users
    with _lock:
        if _n_users == 0:
            libraries = ThreadpoolController().select(user_api="blas")
            own = min((one["num_threads"] for one in libraries.info()), default=1)
            _limit.enter_context(libraries.limit(limits=min(share, own)))
        _n_users += 1
    try:
        yield
    finally:
        with _lock:
            _n_users -= 1
            if _n_users == 0:
                _limit.close()
