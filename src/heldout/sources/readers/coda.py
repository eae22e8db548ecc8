"""CODA files from JAGS and BUGS.

Each chain's file has all the draws of one element, then the next. An index file gives their lines.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np

from heldout.core.types import Floats
from heldout.results.finding import Finding
from heldout.sources.blocks import limits
from heldout.sources.blocks.joining import picked
from heldout.sources.blocks.spill import Spill
from heldout.sources.file_names import in_natural_order, is_coda
from heldout.sources.loglik import LogLik, Names
from heldout.sources.opening import Line, first_bytes, open_lines
from heldout.sources.readers.draws_tables.columns import select
from heldout.sources.text.rows import RowParser
from heldout.support.errors import InputError
from heldout.support.wording import listing

# JAGS keeps the monitors that are pooled over chains, such as pD, in a "chain 0".
_NOT_A_CHAIN = re.compile(r".*((chain|index)0|table\d+)\.txt(\.gz)?", re.IGNORECASE)
_ENDING = re.compile(r"((chain|index)?\d*\.txt|\d*\.(ind|out))(\.gz)?$", re.IGNORECASE)
_INDEX_LINE = re.compile(r"(.*\S)\s+([0-9]{1,15})\s+([0-9]{1,15})")
# So many lines are parsed at once, which keeps their text to some megabytes.
_BAND_LINES = 2**17


@dataclass(frozen=True)
class _Node:
    """A monitored element, and the first and last of its lines in each chain's file."""

    name: str
    first: int
    last: int

    @property
    def n_draws(self) -> int:
        return self.last - self.first + 1


def read(paths: Sequence[Path], names: Names) -> LogLik:
    indexes, chains = _find_set(paths)
    index = _read_index(indexes[0])
    for other in indexes[1:]:
        if _read_index(other) != index:
            raise InputError(f"{indexes[0]} and {other} differ. Give the files of one run.")
    origin = str(indexes[0])
    selection = select([node.name for node in index], names, origin, "bugs")
    in_file_order = np.sort(selection.positions)
    nodes = [index[position] for position in in_file_order]
    limits.check_size(origin, nodes[0].n_draws * len(chains), [len(nodes)])
    for node in nodes:
        if node.n_draws != nodes[0].n_draws:
            raise _different_iterations(origin, nodes[0], node)
    starts: list[float] = []
    with Spill(len(nodes)).filling() as spill:
        for number, path in enumerate(chains, 1):
            with open_lines(path) as lines:
                place = f"{path} (chain {number})"
                pieces = _pieces(_counted(lines, index[-1].last, place), nodes, place)
                first = next(pieces)
                starts.append(first[0, 0, 0])
                spill.add_band(piece[:, :, 1].T for piece in chain([first], pieces))
        fetch = picked(spill, np.searchsorted(in_file_order, selection.positions))
        loglik = selection.to_loglik(
            fetch, spill.n_draws, len(chains), listing(chains, most=4), chains
        )
    return replace(loglik, findings=(_burn_in(origin),)) if min(starts) <= 1 else loglik


def _burn_in(origin: str) -> Finding:
    return Finding(
        "unknown_warmup",
        f"Monitoring in {origin} began at iteration 1, so the draws may include burn-in. Run some "
        "updates before setting the monitor.",
    )


def _different_iterations(origin: str, a: _Node, b: _Node) -> InputError:
    return InputError(
        f"In {origin}, {a.name} and {b.name} were not recorded at the same iterations. Monitor the "
        "whole log-likelihood at once; if it was, the index and the chain are from different runs."
    )


def _stem(path: Path) -> str:
    return _ENDING.sub("", path.name).lower()


def _is_index(path: Path) -> bool:
    return len(first_bytes(path).lstrip().replace(b"\r", b"\n").partition(b"\n")[0].split()) > 2


def _find_set(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Return the index files and the chain files. Either kind is looked for beside the other."""
    given = [path for path in paths if not _NOT_A_CHAIN.fullmatch(path.name)]
    if not given:
        raise InputError(
            f"{paths[0]} holds monitors pooled over chains. Give the other CODA files."
        )
    for path in given:
        if not first_bytes(path).strip():
            raise InputError(f"{path} is empty. Check that a monitor was set, and write it again.")
    indexes = [path for path in given if _is_index(path)]
    chains = [path for path in given if path not in indexes]
    if not indexes or not chains:
        beside = [
            path
            for path in in_natural_order(list(given[0].parent.iterdir()))
            if _stem(path) == _stem(given[0]) and path.is_file() and _ENDING.search(path.name)
            if not _NOT_A_CHAIN.fullmatch(path.name) and is_coda(path)
        ]
        indexes = indexes or [path for path in beside if _is_index(path)]
        chains = chains or [path for path in beside if not _is_index(path)]
    if not indexes or not chains:
        raise InputError(
            f"{given[0]} is CODA output, but its {'chain' if indexes else 'index'} files are not "
            "beside it. Give the index and the chain files together."
        )
    if len(set(map(_stem, chains))) > 1 and len(indexes) > 1:
        raise InputError(f"{listing(indexes)} belong to different runs. Give the files of one.")
    return indexes, chains


def _read_index(path: Path) -> list[_Node]:
    nodes = []
    with open_lines(path) as lines:
        for number, line in lines:
            if not line.strip():
                continue
            match = _INDEX_LINE.fullmatch(line.strip()) if len(line) < 500 else None
            if match is None or not 1 <= int(match[2]) <= int(match[3]):
                raise InputError(
                    f"{path}, line {number}: expected a name and its first and last line numbers. "
                    "Use the index as the sampler wrote it."
                )
            nodes.append(_Node(match[1].strip('"'), int(match[2]), int(match[3])))
            limits.check_text_width(len(nodes), str(path))
    nodes.sort(key=lambda node: node.first)
    for before, after in pairwise(nodes):
        if after.first <= before.last:
            raise InputError(
                f"In {path}, {before.name} and {after.name} claim the same lines. Use the index as "
                "the sampler wrote it."
            )
    return nodes


def _counted(lines: Iterator[Line], n_lines: int, place: str) -> Iterator[Line]:
    """Yield the lines that are not blank, and check at the end that they fit the index."""
    count = 0
    for line in lines:
        if line[1].strip():
            count += 1
            yield line
    if count != n_lines:
        raise InputError(
            f"{place} has {count} lines, but the index needs {n_lines}. One of them is cut short "
            "or from another run; write them again."
        )


def _pieces(lines: Iterator[Line], nodes: Sequence[_Node], place: str) -> Iterator[Floats]:
    """Yield a few nodes at a time, shaped (node, draw, 2): the iteration and then the value."""
    parser = RowParser(place, ["iteration", "value"], " ")
    width = max(_BAND_LINES // nodes[0].n_draws, 1)
    iterations, done = None, 0
    for start in range(0, len(nodes), width):
        group = nodes[start : start + width]
        band: list[Line] = []
        for node in group:
            band += islice(lines, node.first - 1 - done, node.last - done)
            done = node.last
        if not band[-1][1].endswith("\n"):
            raise InputError(
                f"{place} may be cut off: its last line has no line end. Copy it again, or add "
                "the line end if the number is whole."
            )
        values = parser.parse(band, [0, 1]).reshape(len(group), -1, 2)
        iterations = values[0, :, 0] if iterations is None else iterations
        if (odd := (values[:, :, 0] != iterations).any(axis=1)).any():
            raise _different_iterations(place, nodes[0], group[int(np.argmax(odd))])
        yield values
    # The rest is read only to be counted.
    deque(lines, maxlen=0)
