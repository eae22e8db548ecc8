"""Sampling a Stan program, and sampling it again with more care while the draws are in doubt."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from heldout.core.mixing import rank_normalised
from heldout.core.types import Flags, Floats
from heldout.models.adapters.stan.running.agreement import is_slow
from heldout.models.adapters.stan.running.divergences import divergences_of, may_bias
from heldout.models.adapters.stan.running.draws import Draws
from heldout.models.adapters.stan.running.engine import Engine
from heldout.models.adapters.stan.running.nuts import CHAINS, Run, Settings, run_nuts

# All the later runs together may take this many times the gradients of the first.
_BUDGET = 12
# The usual answers to divergences. Each step about doubles the length of the trajectories.
_NEXT_ADAPT_DELTA = {0.8: 0.99, 0.99: 0.999}
_COST_OF_SMALLER_STEPS = 2
_LENGTHENING = 4
# Stan's last window of warm-up has 500 draws, too few for a covariance in more dimensions.
_WIDEST_DENSE_METRIC = 50
# NUTS needs under 32 steps for a posterior without strong correlations.
_LONG_TRAJECTORY = 100
# A chain is stuck if its mode has under exp(-20) of another's mass. The margin is wide because
# the masses are those of normal approximations.
_NEGLIGIBLE_LOG_MASS = 20


def sample(
    engine: Engine,
    seed: int,
    *,
    title: str = "",
    adapt_delta: float = Settings.adapt_delta,
    is_settled: Callable[[Floats], bool] = lambda _: False,
) -> Draws:
    """Run NUTS with Stan's defaults, and then with each remedy that the last run calls for.

    It stops when the draws are sound, no remedy is left, or the next would exceed the budget.
    Slow parameters need no remedy if `is_settled` says of the draws that the score does not mind.
    """
    run = run_nuts(engine, Settings(adapt_delta), seed % 2**32, title)
    n_runs, left, review = 1, _BUDGET * run.work, _Review(run, engine, is_settled)
    while (remedy := review.remedy()) and _expected_work(remedy, run) <= left:
        again = title and f"{title} again, with {remedy}"
        run = run_nuts(engine, remedy, seed % 2**32, again)
        n_runs, left, review = n_runs + 1, left - run.work, _Review(run, engine, is_settled)
    tried = ""
    if n_runs > 1:
        tried = f"heldout sampled {n_runs} times, the last with {run.settings}"
        tried += ", and another run would exceed its budget." if remedy else "."
    advice = f"{tried} Reparameterise, as with non-centred group effects, or use tighter priors"
    sampler = "NUTS in nutpie" if engine.is_compiled else "NUTS in stanli"
    sampler += f" ({run.settings})" if n_runs > 1 else ""
    findings = (divergences_of(run, are_biasing=review.is_biased, advice=advice.strip()),)
    adapt_delta = run.settings.adapt_delta
    return Draws(run.points, None, findings, sampler, tried, adapt_delta, review.was_settled)


@dataclass
class _Review:
    """The tests of one run. The slow ones are made only if needed, and their answers are kept."""

    run: Run
    engine: Engine
    is_settled: Callable[[Floats], bool]
    was_settled: bool | None = None

    @cached_property
    def is_biased(self) -> bool:
        return may_bias(self.run, self.engine)

    def remedy(self) -> Settings | None:
        """Return the settings that answer the run's worst fault, or None if nothing would help."""
        run, engine, now = self.run, self.engine, self.run.settings
        if (stuck := _stuck_chains(run)).any() and now.starts is None:
            sound = run.points[~stuck].reshape(-1, engine.dim)
            return replace(now, starts=sound[np.linspace(0, len(sound) - 1, CHAINS).astype(int)])
        if self.is_biased:
            smaller_steps = _NEXT_ADAPT_DELTA.get(now.adapt_delta)
            return replace(now, adapt_delta=smaller_steps) if smaller_steps else None
        if not _mixes_slowly(run):
            return None
        self.was_settled = self.is_settled(run.points)
        if self.was_settled:
            return None
        may_be_dense = engine.dim <= _WIDEST_DENSE_METRIC and not engine.is_compiled
        if may_be_dense and not now.dense_metric and run.n_gradients.mean() > _LONG_TRAJECTORY:
            return replace(now, dense_metric=True)
        return replace(now, thinning=_LENGTHENING * now.thinning)


def _expected_work(settings: Settings, last: Run) -> float:
    has_smaller_steps = settings.adapt_delta > last.settings.adapt_delta
    lengthening = settings.n_iterations / last.settings.n_iterations
    return last.work * lengthening * (_COST_OF_SMALLER_STEPS if has_smaller_steps else 1)


def _stuck_chains(run: Run) -> Flags:
    """Flag the chains that stay in a mode whose mass is negligible beside another chain's.

    A mode's log mass is its mean log density plus its entropy. Ignoring correlations can only
    overstate the entropy, so a chain is given that benefit of the doubt.
    """
    mean_log_density = run.log_density.mean(axis=1)
    with np.errstate(divide="ignore"):
        at_most = mean_log_density + np.log(run.points.std(axis=1)).sum(axis=1)
    best = int(at_most.argmax())
    if at_most.min() > at_most[best] - _NEGLIGIBLE_LOG_MASS:
        return np.zeros(CHAINS, dtype=bool)
    covariance = np.atleast_2d(np.cov(run.points[best], rowvar=False))
    log_mass = mean_log_density[best] + np.linalg.slogdet(covariance).logabsdet / 2
    return at_most < log_mass - _NEGLIGIBLE_LOG_MASS


def _mixes_slowly(run: Run) -> bool:
    """Tell whether longer or better-tuned chains would help.

    They would not if each chain mixes well in a mode of its own. So a parameter in doubt counts
    only if it is still slow once every chain has been given the same distribution.
    """
    doubted = filter(is_slow, [run.log_density, *np.moveaxis(run.points, -1, 0)])
    return any(is_slow(np.array([rank_normalised(one) for one in chains])) for chains in doubted)
