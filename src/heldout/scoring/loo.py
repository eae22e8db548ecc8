"""Leave-one-out cross-validation by Pareto smoothed importance sampling."""

from concurrent.futures import Executor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.pareto import k_threshold
from heldout.results.score import Pointwise, Score
from heldout.scoring import tails
from heldout.scoring.assembly import assemble, delivered, require_pointwise
from heldout.scoring.convergence import draw_findings
from heldout.scoring.request import Request
from heldout.scoring.subject import Subject, prepare
from heldout.scoring.sweep import Sweep, sweep


def loo(
    source: Any,
    *,
    var: str | list[str] | None = None,
    r_eff: ArrayLike | None = None,
    by: Any = None,
    counts: ArrayLike | None = None,
    log_jacobian: ArrayLike | None = None,
    drop_nan: bool = False,
    correct: bool = True,
    conditional: bool = False,
    repair: bool | int = True,
    engine: str = "auto",
    threads: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    seed: int | None = None,
) -> Score:
    """Estimate how well a model predicts new data, by PSIS-LOO (Vehtari et al. 2017, 2024).

    Args:
        source: pointwise log-likelihood draws shaped (draw, obs) or (chain, draw, *obs), or a
            file, sampler result, `LogLik`, `Fit` or `Model` that has them.
        var: the variable to read; a list of names joins them as separate observations.
        r_eff: the relative efficiency of the draws, one number or one per observation. By
            default it is estimated from the chains, and is 1 for a 2-D matrix.
        by: a label per observation, a column of a fit's table or the name of a dimension.
            Whole groups are then left out.
        counts: how many times each row was seen. One unit of a row is left out, not the row.
        log_jacobian: added to each observation, for a model of a transformed response.
        drop_nan: leave out observations that are NaN in every draw.
        correct: reweight draws from an approximation by log p - log q, where the source has them.
        conditional: score a multilevel fit given its group effects, not integrated over them.
        repair: recompute from the model, if there is one, the observations for which smoothing
            fails. A number sets how many at most.
        engine: "numpy", "numba", or "auto", which loads Numba only for large inputs.
        threads: how many to use; by default one per core, up to 16.
        executor: runs blocks and refits, for example a Dask client.
        progress: whether to show a progress bar; by default on a terminal, for long work.
        seed: for the repair.

    >>> import numpy as np, heldout as ho
    >>> rng = np.random.default_rng(1)
    >>> y = rng.normal(size=50)
    >>> mean = y.mean() + rng.normal(size=(4, 1000, 1)) / np.sqrt(50)
    >>> score = ho.loo(-0.5 * (y - mean) ** 2 - 0.5 * np.log(2 * np.pi))
    >>> round(score.elpd), round(score.p), score.reliable
    (-66, 1, True)
    """
    options = {name: value for name, value in locals().items() if name != "source"}
    return delivered(
        loo_score(sweep(require_pointwise(prepare(source, Request(**options))), "loo"))
    )


def loo_score(swept: Sweep) -> Score:
    subject, columns = swept.subject, swept.columns
    k = columns["pareto_k"].copy()
    counted = np.ones(len(k), dtype=bool) if subject.counts is None else subject.counts > 0
    heavy = counted & (k > k_threshold(subject.loglik.n_draws))
    dominated = counted & ~heavy & (columns["top_share"] > tails.DOMINANT_SHARE)
    pointwise = Pointwise.of(
        subject.loglik.layout,
        np.array(["is", "psis"], dtype=object)[columns["fitted"].astype(int)],
        reliable=~(heavy | dominated),
        counts=subject.counts,
        elpd=columns["elpd"].copy(),
        p=columns["lppd"] - columns["elpd"],
        lppd=columns["lppd"].copy(),
        pareto_k=k,
        mcse=np.sqrt(np.log1p(columns["error"] / columns["r_eff"])),
        ess=columns["ess"].copy(),
        r_eff=columns["r_eff"].copy(),
    )
    findings = (
        *draw_findings(swept),
        tails.poor_approximation(subject),
        tails.high_k(subject, heavy, k, pointwise.p),
        tails.dominant_draw(subject, dominated),
    )
    return assemble(
        subject,
        pointwise,
        findings,
        criterion="loo",
        mcse=swept.mcse(swept.influence),
        assumptions=(_efficiency_assumption(subject),),
    )


def _efficiency_assumption(subject: Subject) -> str:
    if subject.request.r_eff is not None:
        return "r_eff was given, not estimated."
    if subject.loglik.has_chains:
        return "r_eff was estimated from the chains."
    return "The draws were taken as independent (r_eff = 1), as the source has no chains."
