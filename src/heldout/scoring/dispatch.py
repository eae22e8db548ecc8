"""Scoring every block of columns: on threads here, on an executor, or on Dask."""

import math
import uuid
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from heldout.core.block import BlockStats, Estimator, score_block
from heldout.core.types import Array, Floats, Indices
from heldout.scoring.prepare import blocks_of
from heldout.scoring.validity import check_finite
from heldout.sources.blocks.dask_arrays import DaskColumns
from heldout.sources.blocks.grid import InMemory
from heldout.sources.loglik import Columns, Fetch, LogLik, is_portable, narrowed
from heldout.support.errors import InputError
from heldout.support.extras import require
from heldout.support.running import Running, finished_here, in_order, on_threads
from heldout.support.workers import current_dask_client, dask_client, submit_each

# What the blocks being read or sent may take together, however many cores there are.
_BYTES_AT_ONCE = 2**28
# This many values take the kernel some 30 ms, which keeps a progress bar and Ctrl-C prompt.
_MOST_IN_PLACE = 2**24


@dataclass(frozen=True, eq=False)
class BlockScorer:
    """Reads and scores a block of the log-likelihood's columns, here or in another process."""

    loglik: LogLik
    estimator: Estimator
    counts: Floats
    r_eff: Floats
    order: Indices
    """The unit in each of `loglik`'s columns. `counts` and `r_eff` are in the units' own order."""
    compiled: bool
    """Whether to use the Numba kernel, and not its NumPy twin."""
    removed: Fetch | None
    """As in `Prepared`."""

    def score(self, block: slice, values: Array | None = None) -> BlockStats:
        """Score a block. Its `values` are read here unless they were sent along."""
        values = self.loglik.fetch(block) if values is None else values
        units = self.order[block]
        arguments = values, self.counts[units], self.r_eff[units], self.estimator
        if self.compiled:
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


def plan_blocks(task: BlockScorer, options: Running) -> list[slice]:
    """Split the columns into the blocks that are scored as one job each.

    An array that the kernel reads in place needs no copies, so it gets a few wide blocks, at least
    two for each thread. That saves the overhead of starting many.
    """
    loglik, blocks = task.loglik, blocks_of(task.loglik)
    if not _in_place(task, options):
        return blocks
    n_rounds = max(math.ceil(loglik.n_draws * loglik.n_obs / _MOST_IN_PLACE / options.n_threads), 2)
    width = 16 * math.ceil(loglik.n_obs / (n_rounds * options.n_threads) / 16)
    return blocks_of(replace(loglik, block_size=max(width, blocks[0].stop)))


def _in_place(task: BlockScorer, options: Running) -> bool:
    """Say whether the kernel will read the user's array directly, with no copy of a block."""
    loglik = task.loglik
    plain = task.compiled and not (options.executor or loglik.block_size)
    return plain and isinstance(loglik.fetch, InMemory) and loglik.fetch.in_place


def map_blocks(task: BlockScorer, blocks: list[slice], options: Running) -> Iterator[BlockStats]:
    """Yield each block's result in order, so that sums do not depend on who ran what."""
    executor, fetch = options.executor, task.loglik.fetch
    client = current_dask_client() if executor is None else dask_client(executor)
    if isinstance(fetch, DaskColumns) and (client or executor is None):
        return _on_chunks(task, fetch.matrix, blocks, options.n_threads, client)

    block_bytes = 8 * task.loglik.n_draws * (blocks[0].stop - blocks[0].start)
    at_once = max(_BYTES_AT_ONCE // block_bytes, 2)
    threads = options.n_threads if _in_place(task, options) else min(options.n_threads, at_once)
    task = replace(task, loglik=task.loglik.bare(fetch))
    jobs = [partial(task.score, block) for block in blocks]
    if executor is None:
        return on_threads(jobs, threads, ahead=3 * threads)
    if is_portable(fetch) or not options.on_other_processes:
        return replace(options, threads=threads).coming(jobs, len(jobs), thread_safe=True)
    # Each block travels with its values, or with what they are computed from.
    parts = ((block, narrowed(fetch, block) or _Values(fetch(block))) for block in blocks)
    futures = submit_each(executor, partial(_score, _without_fetch(task)), parts, thread_safe=True)
    return finished_here(in_order(futures, at_once), jobs, threads)


def _on_chunks(
    task: BlockScorer, matrix: Any, blocks: list[slice], threads: int, client: Any
) -> Iterator[BlockStats]:
    """Score a Dask array's chunks where they are, in one graph so that shared work is done once."""
    dask = require("dask", extra="dask", purpose="Scoring on Dask")
    sent = dask.delayed(_without_fetch(task), name=f"heldout-{uuid.uuid4().hex}", traverse=False)
    widths = tuple(block.stop - block.start for block in blocks)
    chunks = matrix.rechunk((-1, widths)).to_delayed().ravel()
    run = dask.delayed(BlockScorer.score)
    scored = [run(sent, block, chunk) for block, chunk in zip(blocks, chunks, strict=True)]
    if client is None:
        return iter(dask.compute(*scored, num_workers=threads))
    return in_order(client.compute(scored), len(blocks) + 1)


@dataclass(frozen=True)
class _Values:
    """A fetch that holds the values of one block, so that they can be sent with its job."""

    values: Array

    def __call__(self, columns: Columns) -> Array:
        return self.values


def _score(task: BlockScorer, part: tuple[slice, Fetch]) -> BlockStats:
    block, fetch = part
    return task.score(block, fetch(block))


def _without_fetch(task: BlockScorer) -> BlockScorer:
    return replace(task, loglik=task.loglik.bare())
