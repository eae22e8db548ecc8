"""Sending work to other processes, whether those of a pool or of a Dask cluster."""

import io
import math
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from heldout.support.extras import require

A = TypeVar("A")
T = TypeVar("T")

# A pool is sent all of the jobs with every task, so each of its workers gets only a few tasks.
_TASKS_PER_WORKER = 2


class NotSent(Exception):
    """Raised when work cannot be pickled, or gives other values once a worker has unpickled it."""


class Verified:
    """A function that a worker must check before use: it must give our values for `example`.

    Pickle sends a module's function by its name alone, and the worker's copy of that module may
    hold other data.
    """

    def __init__(self, function: Callable[..., Any], *example: NDArray[Any]) -> None:
        self.function, self.example = function, example

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def of_example(self) -> NDArray[Any]:
        return np.asarray(self.function(*(argument.copy() for argument in self.example)))


class Parcel:
    """A value that is pickled once, and unpickled at most once in each process.

    If it is not thread safe, each thread gets a copy of its own.
    """

    def __init__(self, packed: bytes, thread_safe: bool) -> None:
        self._packed, self._thread_safe = packed, thread_safe
        self._copies: dict[int, Any] = {}
        self._lock = threading.Lock()

    @classmethod
    def of(cls, value: Any, *, thread_safe: bool = True) -> "Parcel":
        with _sending():
            return cls(_packed(value), thread_safe)

    def opened(self) -> Any:
        owner = 0 if self._thread_safe else threading.get_ident()
        with self._lock, _sending():
            if owner not in self._copies:
                self._copies[owner] = _unpacked(self._packed)
            return self._copies[owner]

    def __reduce__(self) -> tuple[Any, ...]:
        return Parcel, (self._packed, self._thread_safe)


def submit_each(
    executor: Any, function: Callable[[A], T], arguments: Iterable[A], *, thread_safe: bool
) -> Iterator[Any]:
    """Submit `function(argument)` for each argument, lazily, and yield the futures."""
    shared, parcels = Parcel.of(function, thread_safe=thread_safe), map(Parcel.of, arguments)
    if (client := dask_client(executor)) is None:
        yield from (executor.submit(partial(_call, shared, parcel)) for parcel in parcels)
        return
    dask = require("dask", extra="dask", purpose="Scoring on Dask")

    def submit(*call: Any) -> Any:
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return client.submit(*call, pure=False)

    # Sent once, and as a task: scattered data would be lost for good with the worker that held it.
    sent = submit(_itself, shared)
    yield from (submit(_call, sent, parcel) for parcel in parcels)


def submit_jobs(
    executor: Any, jobs: Sequence[Callable[[], T]], *, thread_safe: bool
) -> Iterator[Any]:
    """Submit jobs in a few batches, so that what they share, such as a model, is sent seldom.

    Each future gives the list of its batch's results.
    """
    # The standard pools do not publish their size. Any other executor gets a task for each job.
    n_workers = getattr(executor, "_max_workers", len(jobs))
    length = math.ceil(len(jobs) / (_TASKS_PER_WORKER * n_workers))
    runs = (slice(start, start + length) for start in range(0, len(jobs), length))
    return submit_each(executor, partial(_run, jobs), runs, thread_safe=thread_safe)


def dask_client(executor: Any) -> Any:
    """Return the Dask client that an executor is or belongs to, or else None."""
    # Dask's ClientExecutor does not publish its client.
    client = getattr(executor, "_client", executor)
    distributed = sys.modules.get("distributed")
    return client if distributed and isinstance(client, distributed.Client) else None


def current_dask_client() -> Any:
    """Return the Dask client that the user has made the default, or None. Dask is not imported."""
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None


@contextmanager
def _sending() -> Iterator[None]:
    """Turn any error in pickling or unpickling a user's objects into `NotSent`."""
    try:
        yield
    except Exception as error:  # A user's object may raise anything.
        raise NotSent(f"heldout will do this work locally, because of {error!r}") from error


def _packed(value: Any) -> bytes:
    """Pickle a value, followed by the example's result for each `Verified` function in it."""
    import cloudpickle

    functions = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, Verified):
                functions.append(part)
            return super().reducer_override(part)

    pickler = Pickler(file := io.BytesIO())
    pickler.dump(value)
    pickler.dump([(function, function.of_example()) for function in functions])
    return file.getvalue()


def _unpacked(packed: bytes) -> Any:
    """Unpickle what `_packed` made, and check its `Verified` functions."""
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    value, examples = unpickler.load(), unpickler.load()
    for function, expected in examples:
        if not np.allclose(function.of_example(), expected, rtol=1e-9, atol=1e-9, equal_nan=True):
            raise ValueError("a function gives other values on this worker")
    return value


def _call(function: Parcel, argument: Parcel) -> Any:
    return function.opened()(argument.opened())


def _run(jobs: Sequence[Callable[[], T]], which: slice) -> list[T]:
    return [job() for job in jobs[which]]


def _itself(parcel: Parcel) -> Parcel:
    return parcel
