"""Running independent jobs, such as refits, here or on a user's executor."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Protocol, TypeVar

from heldout.support.progress import tracking

T = TypeVar("T")


class Submitter(Protocol):
    """A `concurrent.futures` executor or a Dask client."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Any: ...


def run_jobs(
    jobs: Sequence[Callable[[], T]],
    description: str,
    *,
    executor: Submitter | None,
    threads: int,
    progress: bool | None,
) -> list[T]:
    """The jobs' results, in order."""
    results = []
    with ExitStack() as stack:
        advance = stack.enter_context(tracking(description, len(jobs), progress))
        if executor is None and min(threads, len(jobs)) > 1:
            executor = stack.enter_context(ThreadPoolExecutor(threads, "heldout"))
        if executor is not None:
            futures = [executor.submit(job) for job in jobs]
            for future in futures:
                stack.callback(future.cancel)
            jobs = [future.result for future in futures]
        for job in jobs:
            results.append(job())
            advance(1)
    return results
