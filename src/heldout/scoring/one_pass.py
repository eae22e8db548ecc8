"""The one pass over the draws that serves every criterion."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from heldout.core import block as numpy_engine
from heldout.core.block import COLUMN, Estimator
from heldout.core.kernel import availability
from heldout.core.mixing import relative_efficiency
from heldout.core.types import Array, Floats, Indices
from heldout.scoring.dispatch import BlockScorer, map_blocks, plan_blocks
from heldout.scoring.prepare import Prepared
from heldout.scoring.validity import refusal
from heldout.sources.blocks.joining import picked
from heldout.sources.loglik import ordered_block_size
from heldout.support.progress import tracking


@dataclass(frozen=True, eq=False)
class DrawSummary:
    """The statistics from one pass over the draws, for each unit and for each draw."""

    data: Prepared
    estimator: Estimator
    columns: Array
    """A `core.block.COLUMN` record for each unit, with the log Jacobian included."""
    totals: Floats
    """The log-likelihood of all the units together, at each draw."""
    influence: Floats
    """Each draw's first-order effect on the total score, which gives its Monte Carlo error."""
    given_effects: "DrawSummary | None" = None
    """If effects are integrated out, any pass that was made before that. It spares a second."""

    @cached_property
    def in_sample(self) -> "DrawSummary":
        """The summary that lppd, p and DIC come from. See `Prepared.in_sample`."""
        data = self.data.in_sample()
        return self if data is self.data else self.given_effects or summarise_draws(data, "waic")

    def pointwise_mcse(self) -> Floats:
        """Return the Monte Carlo error of each unit's score, by the estimator's criterion."""
        if self.estimator.criterion != "loo":
            return np.sqrt(self.columns["error"] / self.efficiency(self.influence))
        return np.sqrt(np.log1p(self.columns["error"] / self.columns["r_eff"]))

    def influence_of(self, units: Indices) -> Floats:
        """Return each unit's part of `influence`, as (unit, draw)."""
        if len(units) == 0:
            return np.empty((0, len(self.influence)))
        values, r_eff = self.data.loglik.fetch(units), self.columns["r_eff"][units]
        counts = np.ones(len(units)) if self.data.counts is None else self.data.counts[units]
        removed = self.data.removed and self.data.removed(units)
        parts = [
            numpy_engine.score_block(
                values[:, one],
                counts[one],
                r_eff[one],
                self.estimator,
                None if removed is None else removed[:, one],
            ).influence
            for one in np.arange(len(units))[:, None]
        ]
        return np.reshape(parts, (len(units), len(values)))

    def efficiency(self, per_draw: Floats) -> float:
        """Return r_eff for the mean of a quantity that has a value at each draw."""
        if self.data.options.r_eff is not None:
            return float(self.data.r_eff().mean())
        if not (self.data.loglik.has_chains and np.isfinite(per_draw).all()):
            return 1.0
        scale = np.abs(per_draw).max() or 1.0
        return relative_efficiency(per_draw.reshape(self.estimator.n_chains, -1) / scale)

    def mcse(self, influence: Floats) -> float:
        """Return the Monte Carlo error of a total, from each draw's influence on it.

        Columns share their draws, so their errors do not add in squares.
        """
        return math.hypot(*influence.tolist()) / math.sqrt(self.efficiency(influence))


def summarise_draws(data: Prepared, criterion: str) -> DrawSummary:
    """Read the log-likelihood once, block by block, for the criterion 'loo', 'waic' or 'lppd'."""
    loglik, options = data.loglik, data.options
    estimator = Estimator(criterion, loglik.n_chains, loglik.log_correction)
    counts = np.ones(loglik.n_obs) if data.counts is None else data.counts
    log_jacobian = data.log_jacobian()
    order = np.arange(loglik.n_obs)
    if loglik.blocks is not None:
        # A group is integrated anew for every block that holds some of its rows.
        order = np.argsort(loglik.blocks, kind="stable")
        block_size = ordered_block_size(loglik.n_draws, loglik.blocks)
        loglik = replace(loglik, fetch=picked(loglik.fetch, order), block_size=block_size)
    compiled = False
    if data.removed is None and loglik.log_correction is None:  # The kernel takes neither.
        compiled = wants_kernel(data)
        availability.count(availability.work_of(loglik.n_obs, loglik.n_draws), compiled=compiled)
    task = BlockScorer(loglik, estimator, counts, data.r_eff(), order, compiled, data.removed)

    blocks = plan_blocks(task, options)
    columns = np.empty(loglik.n_obs, COLUMN)
    totals, influence = np.zeros(loglik.n_draws), np.zeros(loglik.n_draws)
    with tracking("Scoring", loglik.n_obs, options.progress) as advance:
        results = map_blocks(task, blocks, options)
        for stats, block in zip(results, blocks, strict=True):
            # NumPy would copy records a field at a time.
            columns[block].view(float)[:] = stats.columns.view(float)
            totals += stats.totals
            influence += stats.influence
            advance(block.stop - block.start)
    if loglik.blocks is not None:
        columns = columns[np.argsort(order)]

    if (columns["low"] == columns["high"]).all():
        raise refusal(
            loglik,
            "Every draw is identical, so these are not posterior draws. They may be a point "
            "estimate, or the output of Stan's fixed_param sampler. Pass draws from the posterior.",
        )
    if options.log_jacobian is not None:
        for name in ("low", "high", "mean", "lppd", "elpd"):
            columns[name] += log_jacobian
        totals += counts @ log_jacobian
    return DrawSummary(data, estimator, columns, totals, influence)


def wants_kernel(data: Prepared) -> bool:
    """Say whether to use Numba: if the user chose it, or if the input repays loading it."""
    loglik, choice = data.loglik, data.options.engine
    if choice != "auto":
        return choice == "numba" and availability.can_compile()
    # Integrated terms have fewer draws, but follow a pass over them all that has made the choice.
    plain = data.source.given_effects
    work = availability.work_of(loglik.n_obs, (plain() if plain else loglik).n_draws)
    return availability.pays(work)
