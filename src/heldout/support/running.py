"""Running independent jobs, such as refits, here or on a user's executor."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from numbers import Integral
from typing import Any, Protocol, TypeVar, runtime_checkable

from heldout.support import blas
from heldout.support.errors import InputError
from heldout.support.progress import tracking
from heldout.support.workers import NotSent, submit_jobs

T = TypeVar("T")


@runtime_checkable
class _Submitting(Protocol):
    """What an executor must have. A Dask client is no `concurrent.futures.Executor`."""

    def submit(self, function: Callable[[], Any], /) -> Any: ...


@dataclass(frozen=True, kw_only=True)
class Running:
    """The options that say where jobs run and whether progress is shown. See `heldout.loo`."""

    threads: int | None = None
    executor: Any = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if not (self.threads is None or (isinstance(self.threads, Integral) and self.threads > 0)):
            raise InputError(f"threads must be a whole number of 1 or more, not {self.threads!r}.")
        if not (self.executor is None or isinstance(self.executor, _Submitting)):
            raise InputError(
                "executor must be a Dask client or a concurrent.futures executor, not "
                f"{type(self.executor).__name__}. For a scheduler's address, pass Client(address)."
            )

    @property
    def n_threads(self) -> int:
        # Beyond 16, memory is the limit and each thread's block only adds to the footprint.
        return self.threads or min(_n_cores(), 16)

    @property
    def on_other_processes(self) -> bool:
        return not (self.executor is None or isinstance(self.executor, ThreadPoolExecutor))

    def sharing_cores(self, n_jobs: int) -> AbstractContextManager[None]:
        """Return a context in which BLAS leaves cores for the threads that run so many jobs."""
        threads = min(self.n_threads, n_jobs)
        if self.executor is not None or threads <= 1:
            return nullcontext()
        return blas.limited_to(max(_n_cores() // threads, 1))

    def run(
        self, jobs: Sequence[Callable[[], T]], description: str, *, thread_safe: bool
    ) -> list[T]:
        """Run the jobs under a progress bar, and return their results in order.

        Unless they are `thread_safe`, no two run at once in this process without an executor.
        """
        results = []
        sharing = self.sharing_cores(len(jobs) if thread_safe else 1)
        with sharing, tracking(description, len(jobs), self.progress) as advance:
            for result in self.coming(jobs, len(jobs), thread_safe=thread_safe):
                results.append(result)
                advance(1)
        return results

    def coming(
        self, jobs: Sequence[Callable[[], T]], ahead: int, *, thread_safe: bool
    ) -> Iterator[T]:
        """Yield the jobs' results in order, with at most `ahead` tasks begun and not yet yielded.

        If the jobs use linear algebra, take the results within `sharing_cores`.
        """
        threads = self.n_threads if thread_safe else 1
        if self.executor is None or not jobs:
            return on_threads(jobs, threads, ahead)
        if not self.on_other_processes:
            return in_order(map(self.executor.submit, jobs), ahead)
        runs = in_order(submit_jobs(self.executor, jobs, thread_safe=thread_safe), ahead)
        return finished_here(chain.from_iterable(runs), jobs, threads)


def finished_here(
    results: Iterable[T], jobs: Sequence[Callable[[], T]], threads: int
) -> Iterator[T]:
    """Yield `results`, which other processes compute for `jobs`.

    If a job turns out not to be sendable, it and the later ones run on threads here.
    """
    n_done = 0
    try:
        for result in results:
            yield result
            n_done += 1
    except NotSent:
        yield from on_threads(jobs[n_done:], threads, ahead=3 * threads)


def _n_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def on_threads(jobs: Sequence[Callable[[], T]], threads: int, ahead: int) -> Iterator[T]:
    """Yield the jobs' results in order, with at most `ahead` jobs begun and not yet yielded."""
    if min(threads, len(jobs)) <= 1:
        yield from (job() for job in jobs)
        return
    # A pool of its own for each call survives a fork, and calls from several threads.
    pool = ThreadPoolExecutor(threads, thread_name_prefix="heldout")
    try:
        yield from in_order(map(pool.submit, jobs), ahead)
    finally:
        pool.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt), cancel_futures=True)


def in_order(futures: Iterable[Any], ahead: int) -> Iterator[Any]:
    """Yield the results of futures in order, with at most `ahead` of them pending.

    `futures` must be lazy, and submit each task only when it is asked for the next.
    """
    pending: deque[Any] = deque()
    futures = iter(futures)
    try:
        pending.extend(islice(futures, ahead))
        while pending:
            yield pending[0].result()
            pending.popleft()
            pending.extend(islice(futures, 1))
    finally:
        for future in pending:
            future.cancel()
