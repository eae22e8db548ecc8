"""Running a task on every block of columns: here on threads, or on a user's executor."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def map_blocks(
    task: Callable[[slice], T], blocks: Sequence[slice], threads: int, executor: Executor | None
) -> Iterator[T]:
    """Yield each block's result in order, so that sums do not depend on who ran what."""
    if executor is not None:
        yield from _in_order(executor, task, blocks, ahead=len(blocks))
    elif threads == 1 or len(blocks) == 1:
        yield from map(task, blocks)
    else:
        # A pool of its own for each call survives a fork, and calls from several threads.
        with ThreadPoolExecutor(threads, thread_name_prefix="heldout") as pool:
            yield from _in_order(pool, task, blocks, ahead=3 * threads)


def _in_order(
    executor: Executor, task: Callable[[slice], T], blocks: Sequence[slice], ahead: int
) -> Iterator[T]:
    pending: deque[Future[T]] = deque()
    try:
        for block in blocks:
            pending.append(executor.submit(task, block))
            if len(pending) >= ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
