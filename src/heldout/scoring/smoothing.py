"""The first step of LOO: each unit's score by Pareto smoothed importance sampling."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from heldout.core.logspace import softmax
from heldout.core.pareto import k_threshold
from heldout.core.types import Floats, Indices
from heldout.effects.integrator import Integrator
from heldout.repair.estimate import LooEstimate
from heldout.results.finding import Finding
from heldout.scoring.findings.weights import DOMINANT_SHARE
from heldout.scoring.one_pass import DrawSummary, summarise_draws
from heldout.scoring.prepare import Prepared


@dataclass(frozen=True, eq=False, kw_only=True)
class PsisEstimate(LooEstimate):
    """A LOO estimate, open to repair, with the pass over the draws that it began from."""

    summary: DrawSummary
    first_k: Floats
    """The Pareto k from before any repair or resampling, which the score reports."""
    findings: tuple[Finding | None, ...] = ()
    integrator: Integrator | None = None
    """What integrated the local effects out of the terms before smoothing, if anything did."""

    @property
    def total_mcse(self) -> float:
        """The Monte Carlo error of the total, from the sampler's draws and those of repairs."""
        return math.hypot(self.summary.mcse(self.influence), math.sqrt(self.own_variance))

    def influence_of(self, units: Indices) -> Floats:
        return self.summary.influence_of(units)

    def rough_influence_of(self, units: Indices) -> Floats:
        """Return `influence_of` from the raw importance ratios, which spares smoothing them."""
        data = self.summary.data
        scored = data.loglik.fetch(units)
        removed = scored if data.removed is None else data.removed(units)
        return ((softmax(scored - removed) - softmax(-removed)) * self.counts[units]).T

    def efficiency(self, per_draw: Floats) -> float:
        return self.summary.efficiency(per_draw)


class Estimates(NamedTuple):
    """A LOO estimate after smoothing alone, and after any integration and repair."""

    plain: PsisEstimate
    final: PsisEstimate


def psis_loo(data: Prepared) -> PsisEstimate:
    """Smooth each unit's ratios (Vehtari, Gelman and Gabry 2017, eq. 10), and flag the failures."""
    summary = summarise_draws(data, "loo")
    columns, doubts = summary.columns, np.full(data.n_units, "", dtype=object)
    doubts[data.seen & (columns["top_share"] > DOMINANT_SHARE)] = "dominant_draw"
    doubts[data.seen & (columns["pareto_k"] > k_threshold(data.loglik.n_draws))] = "high_k"
    methods = ["is", "psis"] if data.source.given_effects is None else ["integrated"] * 2
    return PsisEstimate(
        summary=summary,
        elpd=columns["elpd"] - data.log_jacobian(),
        pareto_k=columns["pareto_k"],
        first_k=columns["pareto_k"].copy(),
        mcse=summary.pointwise_mcse(),
        ess=columns["ess"].copy(),
        top_share=columns["top_share"],
        method=np.array(methods, dtype=object)[columns["fitted"].astype(int)],
        doubts=doubts,
        counts=np.ones(data.n_units) if data.counts is None else data.counts,
        influence=summary.influence,
        seed=data.loglik.seed,
    )
