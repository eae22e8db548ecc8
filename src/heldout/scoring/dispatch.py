"""Scoring every block of columns: on threads here, on an executor, or on Dask."""

import sys
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from heldout.core.block import BlockStats, Estimator, score_block
from heldout.core.types import Array, Floats, Indices
from heldout.scoring.validity import check_finite
from heldout.sources.blocks.dask_arrays import DaskColumns
from heldout.sources.loglik import Columns, Fetch, LogLik, is_portable
from heldout.support.errors import InputError
from heldout.support.extras import require
from heldout.support.running import Running, in_order, on_threads

# What the blocks being read or sent may take together, however many cores there are.
_BYTES_AT_ONCE = 2**28


@dataclass(frozen=True, eq=False)
class BlockScorer:
    """This reads and scores one block at a time. It can be sent to another process."""

    loglik: LogLik
    estimator: Estimator
    counts: Floats
    r_eff: Floats
    order: Indices
    """Each of `loglik`'s columns holds this observation."""
    compiled: bool
    removed: Fetch | None

    def score(self, block: slice, values: Array | None = None) -> BlockStats:
        """Score a block. Its `values` are read here unless they were sent along."""
        values = self.loglik.fetch(block) if values is None else values
        units = self.order[block]
        arguments = values, self.counts[units], self.r_eff[units], self.estimator
        if self.compiled and self.removed is None:
            from heldout.core.kernel import block as kernel

            stats = kernel.score_block(*arguments)
        else:
            stats = score_block(*arguments, self.removed and self.removed(units))
        if not (np.isfinite(stats.columns["low"]) & np.isfinite(stats.columns["high"])).all():
            check_finite(self.loglik, values, units, zero_ok=self.estimator.criterion == "lppd")
        return stats


@contextmanager
def connect(address: str) -> Iterator[Executor]:
    """Open an executor on the Dask scheduler at `address`."""
    distributed = require("distributed", extra="dask", purpose="Scoring on a Dask scheduler")
    try:
        client = distributed.Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address!r}: {error}. Give the address that the "
            "scheduler printed, such as tcp://HOST:8786."
        ) from error
    with client:
        yield client.get_executor(pure=False)


def map_blocks(task: BlockScorer, blocks: list[slice], options: Running) -> Iterator[BlockStats]:
    """Yield each block's result in order, so that sums do not depend on who ran what."""
    executor, threads = options.executor, options.n_threads
    block_bytes = 8 * task.loglik.n_draws * (blocks[0].stop - blocks[0].start)
    at_once = max(_BYTES_AT_ONCE // block_bytes, 2)
    client = _dask_client(executor)
    if isinstance(task.loglik.fetch, DaskColumns) and (client or executor is None):
        return _on_chunks(task, task.loglik.fetch.matrix, blocks, threads, client)
    if client is not None:
        return _on_cluster(task, blocks, client, at_once)
    if executor is None:
        jobs, threads = [partial(task.score, block) for block in blocks], min(threads, at_once)
        return on_threads(jobs, threads, ahead=3 * threads)
    if not hasattr(executor, "submit"):
        raise InputError(
            "executor must be a Dask client or a concurrent.futures executor, not "
            f"{type(executor).__name__}. For a scheduler's address, pass Client(address)."
        )
    if isinstance(executor, ThreadPoolExecutor):
        return in_order((executor.submit(task.score, block) for block in blocks), len(blocks))
    return _elsewhere(executor.submit, _for_sending(task), task.loglik, blocks, at_once)


def _elsewhere(
    submit: Callable[..., Any], sent: Any, loglik: LogLik, blocks: list[slice], at_once: int
) -> Iterator[Any]:
    """Workers read a file or call a function themselves. Other values travel a block at a time."""
    score = partial(submit, BlockScorer.score, sent)
    if is_portable(loglik.fetch):
        return in_order(map(score, blocks), len(blocks))
    return in_order((score(block, loglik.fetch(block)) for block in blocks), at_once)


def _on_cluster(
    task: BlockScorer, blocks: list[slice], client: Any, at_once: int
) -> Iterator[BlockStats]:
    dask = _dask()

    def submit(*arguments: Any) -> Any:
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return client.submit(*arguments, pure=False)

    # Sent once, and as a task: scattered data would be lost for good with the worker that held it.
    sent = submit(_Given(_for_sending(task)))
    return _elsewhere(submit, sent, task.loglik, blocks, at_once)


def _on_chunks(
    task: BlockScorer, matrix: Any, blocks: list[slice], threads: int, client: Any
) -> Iterator[BlockStats]:
    """Score a Dask array's chunks where they are, in one graph so that shared work is done once."""
    dask = _dask()
    sent = dask.delayed(_for_sending(task), name=f"heldout-{uuid.uuid4().hex}", traverse=False)
    widths = tuple(block.stop - block.start for block in blocks)
    chunks = matrix.rechunk((-1, widths)).to_delayed().ravel()
    run = dask.delayed(BlockScorer.score)
    scored = [run(sent, block, chunk) for block, chunk in zip(blocks, chunks, strict=True)]
    client = client or _default_client()
    if client is None:
        return iter(dask.compute(*scored, num_workers=threads))
    return in_order(client.compute(scored), len(blocks) + 1)


def _dask() -> Any:
    return require("dask", extra="dask", purpose="Scoring on Dask")


def _dask_client(executor: Any) -> Any:
    client = getattr(executor, "_client", executor)
    distributed = sys.modules.get("distributed")
    return client if distributed and isinstance(client, distributed.Client) else None


def _default_client() -> Any:
    try:
        return sys.modules["distributed"].default_client()
    except (KeyError, ValueError):
        return None


@dataclass(frozen=True)
class _Given:
    """This function returns what it was given beforehand."""

    value: Any

    def __call__(self, columns: Columns | None = None) -> Any:
        return self.value


def _for_sending(task: BlockScorer) -> BlockScorer:
    loglik = task.loglik
    fetch = loglik.fetch if is_portable(loglik.fetch) else _Given(None)
    return replace(
        task,
        loglik=replace(loglik, fetch=fetch, joint=None, y=None, column=None, given_effects=None),
    )
