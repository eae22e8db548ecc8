"""LOO from a sample of the observations, for costly likelihoods (Magnusson et al. 2020)."""

import math
from dataclasses import replace
from numbers import Integral
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.totals import Design, Sampled, standard_error, subsampling_error
from heldout.core.types import Floats, Indices
from heldout.results.finding import Finding
from heldout.results.score import NUMERIC_COLUMNS, Pointwise, Score
from heldout.scoring.assembly import delivered, require_pointwise
from heldout.scoring.loo import loo_score
from heldout.scoring.request import Options, Request
from heldout.scoring.subject import Subject, prepare
from heldout.scoring.sweep import sweep
from heldout.support.errors import InputError
from heldout.support.seeds import settled_seed

FEWEST_SAMPLED = 10
_SURROGATE_PAIRS = 8
_PIECE = 2**16


def loo_subsample(
    source: Any,
    size: int = 400,
    *,
    surrogate: ArrayLike | None = None,
    previous: Score | None = None,
    **options: Unpack[Options],
) -> Score:
    """Estimate LOO from a cheap surrogate for all observations and PSIS for a sample of them.

    `subsampling_se` is the error that the sampling adds. The sample depends only on the labels and
    the seed, which is 0 by default, so models share it and a larger one contains a smaller.

    Args:
        source: as for `loo`.
        size: how many observations to score in full.
        surrogate: a cheap guess at each observation's elpd, such as its log-likelihood at the
            posterior mean. A `Model` supplies its own; without any, the error is far larger.
        previous: an earlier result for this source, whose sample is enlarged and not recomputed.
        **options: those of `loo`, but for `by` and `counts`.
    """
    return delivered(subsampled_score(source, Request.of(options), size, surrogate, previous))


def subsampled_score(
    source: Any,
    request: Request,
    size: int,
    surrogate: ArrayLike | None = None,
    previous: Score | None = None,
) -> Score:
    if request.by is not None or request.counts is not None or request.drop_nan:
        raise InputError("A subsample takes none of by, counts and drop_nan. Leave them out.")
    whole = require_pointwise(prepare(source, request))
    layout = whole.loglik.layout
    if not isinstance(size, Integral) or not FEWEST_SAMPLED <= size <= layout.n_obs:
        raise InputError(
            f"The subsample's size must be from {FEWEST_SAMPLED} to the number of observations "
            f"({layout.n_obs:,}), not {size!r}."
        )
    seed = settled_seed(request.seed or (0 if previous is None else previous.seed))
    order = np.random.default_rng(seed).permutation(np.argsort(layout.labels, kind="stable"))
    sample, earlier = np.sort(order[:size]), _earlier_sample(previous, order[:size], layout.n_obs)
    fresh = np.setdiff1d(sample, earlier)
    guesses = _surrogate(whole, surrogate, previous)
    part = loo_score(sweep(replace(whole, request=replace(request, seed=seed)).only(fresh), "loo"))

    columns: dict[str, Any] = {name: np.full(layout.n_obs, np.nan) for name in NUMERIC_COLUMNS}
    columns["reliable"] = np.ones(layout.n_obs, dtype=bool)
    columns["method"] = np.full(layout.n_obs, "surrogate", dtype=object)
    for name, values in columns.items():
        values[fresh] = getattr(part.pointwise, name)
        if previous is not None:
            values[earlier] = getattr(previous.pointwise, name)[earlier]
    # The rest take the sample's mean correction, so that the values sum to the estimate.
    rest = np.setdiff1d(order, sample)
    columns["elpd"][rest] = guesses[rest] + (columns["elpd"] - guesses)[sample].mean()
    columns["p"][rest] = columns["p"][sample].mean()
    columns["lppd"][rest] = columns["elpd"][rest] + columns["p"][rest]

    findings = [
        replace(finding, observations=tuple(fresh[list(finding.observations)].tolist()))
        for finding in part.findings
    ]
    mcse = part.mcse
    if previous is not None:
        findings += [finding for finding in previous.findings if finding.observations]
        mcse += previous.mcse * len(earlier) / layout.n_obs
    message = (
        f"Only {size:,} of {layout.n_obs:,} observations were scored in full, so Pareto k is known "
        "for those alone, and a rare outlier among the rest would go unseen."
    )
    sampled = Sampled(sample, guesses[sample])
    return Score.summing(
        replace(Pointwise.of(layout, **columns), surrogate=guesses),
        criterion="loo",
        se=standard_error(columns["elpd"], Design(sampled=sampled)),
        subsampling_se=subsampling_error(columns["elpd"], sampled),
        mcse=mcse * layout.n_obs / size,
        assumptions=part.assumptions,
        findings=(*findings, Finding("subsampled", message)),
        **whole.attributes() | {"seed": seed},
    )


def _earlier_sample(previous: Score | None, sample: Indices, n_obs: int) -> Indices:
    if previous is None:
        return sample[:0]
    if previous.pointwise.surrogate is None or previous.n_obs != n_obs:
        raise InputError("previous must be a result of loo_subsample for this same source.")
    earlier = np.flatnonzero(previous.pointwise.method != "surrogate")
    if len(earlier) >= len(sample) or not np.isin(earlier, sample).all():
        raise InputError(
            f"To enlarge a sample of {len(earlier):,}, pass a larger size and the same seed."
        )
    return earlier


def _surrogate(whole: Subject, given: ArrayLike | None, previous: Score | None) -> Floats:
    if given is not None:
        return whole.per_unit(given, "surrogate") + whole.log_jacobian()
    if previous is not None and previous.pointwise.surrogate is not None:
        return previous.pointwise.surrogate
    if (model := whole.model) is None:
        return whole.log_jacobian()
    # Draws and their mirror images give the mean and variance from very few evaluations.
    centre, points = model.posterior_mean(), model.flat_points
    some = points[:: math.ceil(len(points) / _SURROGATE_PAIRS)]
    probes = np.vstack([centre, some, 2 * centre - some])
    guesses = []
    for piece in np.array_split(np.arange(model.n_obs), math.ceil(model.n_obs / _PIECE)):
        with np.errstate(all="ignore"):
            values = model.log_lik(probes, piece)
            guess = values[1:].mean(axis=0) - values[1:].var(axis=0) / 2
        guesses.append(np.where(np.isfinite(guess), guess, values[1]))
    return np.concatenate(guesses) + whole.log_jacobian()
