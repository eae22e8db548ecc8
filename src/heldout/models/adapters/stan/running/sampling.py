"""Sampling a Stan program with stanli's NUTS."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout

from heldout.core.types import Floats
from heldout.models.adapters.stan.language.program import Program
from heldout.models.adapters.stan.running.engine import Engine, stan_errors
from heldout.models.adapters.stan.running.rounding import RoundedDraws
from heldout.results.finding import Finding
from heldout.sources.sampler_findings import divergence_finding
from heldout.support.progress import tracking

# These are the defaults of Stan's interfaces, and then the usual answer to divergences.
_CHAINS, _WARM_UP, _DRAWS = 4, 1000, 1000
_ADAPT_DELTAS = (0.8, 0.99)
# The progress bar moves after this many iterations of a chain.
_REPORT_EVERY = 50


def sample(engine: Engine, seed: int, *, title: str = "") -> tuple[Floats, Finding | None]:
    """Run Stan's NUTS, and again with smaller steps if divergences put the draws in doubt.

    Return the unconstrained draws as (chain, draw, dim), and a finding if any diverged. With a
    title, a terminal shows a progress bar.
    """
    options = {"chains": _CHAINS, "warmup": _WARM_UP, "samples": _DRAWS, "seed": seed % 2**32}
    model = engine.sampler()
    with stan_errors():
        for delta in _ADAPT_DELTAS:
            with _progress_bar(title) if title else nullcontext():
                fit = model.sample(**options, delta=delta, refresh=_REPORT_EVERY if title else 0)
            finding = divergence_finding(fit["divergent__"])
            if finding is None or not finding.casts_doubt:
                break
    values = fit.draws()[..., : len(engine.names)].reshape(_CHAINS * _DRAWS, -1)
    # stanli returns constrained values, which can fall on a bound even in double precision.
    points, _ = RoundedDraws(values, engine, Program(engine.code)).unconstrained()
    return points.reshape(_CHAINS, _DRAWS, -1), finding


@contextmanager
def _progress_bar(title: str) -> Iterator[None]:
    total = _CHAINS * (_WARM_UP + _DRAWS)
    with tracking(title, total, None) as advance, redirect_stdout(_Progress(advance)):
        yield


class _Progress(io.StringIO):
    """A stream that turns the lines that the sampler prints into steps of a progress bar."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        super().__init__()
        self.advance = advance
        self.done: dict[str, int] = {}

    def write(self, text: str) -> int:
        if match := re.match(r"Chain \[(\d+)\] Iteration: +(\d+)", text):
            self.advance(int(match[2]) - self.done.get(match[1], 0))
            self.done[match[1]] = int(match[2])
        return len(text)
