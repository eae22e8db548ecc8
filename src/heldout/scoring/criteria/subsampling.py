"""LOO from a sample of the observations, for costly likelihoods (Magnusson et al. 2020)."""

import math
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.totals import SamplingDesign, Subsample, standard_error, subsampling_error
from heldout.core.types import Floats, Indices
from heldout.labels.layout import Layout
from heldout.models.model import Model
from heldout.results.finding import Finding
from heldout.results.score import NUMERIC_COLUMNS, Pointwise, Score
from heldout.scoring.assembly import warn_if_unreliable
from heldout.scoring.criteria.loo import repair_from_model, to_score
from heldout.scoring.default_prior import checking_default_prior
from heldout.scoring.options import Options
from heldout.scoring.prepare import Prepared, prepare
from heldout.scoring.smoothing import psis_loo
from heldout.support.errors import InputError
from heldout.support.progress import working
from heldout.support.seeds import settled_seed
from heldout.support.wording import counted

# With fewer, the subsampling SE would itself be off by a quarter or more.
FEWEST_SAMPLED = 10
# A model's surrogate uses this many draws and their mirror images, about 3% of 4,000 at most.
_FEWEST_PAIRS, _MOST_PAIRS = 8, 64
# It is computed for this many observations at a time, which takes at most 16 MB.
_PIECE = 2**14
_HIGHEST_PENALTY = 1
"""A surrogate with a larger WAIC penalty is doubted. The usual 0.4 is too tight for few draws."""
_NO_PENALTY = 1e-12
"""The least penalty. It is above 0, so that p can be shared in proportion even if none is known."""
_OTHER_SOURCE = "previous must be a result of loo_subsample for this same source and options."


@working("LOO of a subsample")
def loo_subsample(
    source: Any,
    size: int = 400,
    *,
    surrogate: ArrayLike | None = None,
    previous: Score | None = None,
    **options: Any,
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
    checked = Options.of(options, sources=[source])
    score = subsampled_score(source, checked, size, surrogate, previous)
    on_same_sample = partial(subsampled_score, options=replace(checked, seed=score.seed), size=size)
    return warn_if_unreliable(checking_default_prior(score, source, on_same_sample))


def subsampled_score(
    source: Any,
    options: Options,
    size: int,
    surrogate: ArrayLike | None = None,
    previous: Score | None = None,
) -> Score:
    """Compute `loo_subsample` from checked options, without its warning."""
    options.refuse(("by", "counts", "drop_nan"), "A subsample")
    whole = prepare(source, options)
    layout = whole.loglik.layout
    if not isinstance(size, Integral) or not FEWEST_SAMPLED <= size <= layout.n_obs:
        raise InputError(
            f"The subsample's size must be from {FEWEST_SAMPLED} to the number of observations "
            f"({layout.n_obs:,}), not {size!r}."
        )
    seed = settled_seed(options.seed or (0 if previous is None else previous.seed))
    order = np.random.default_rng(seed).permutation(np.argsort(layout.labels, kind="stable"))
    sample, earlier = np.sort(order[:size]), _earlier_sample(previous, order[:size], layout.n_obs)
    fresh = np.setdiff1d(sample, earlier)
    seeded = replace(whole, options=replace(options, seed=seed))
    if previous is not None:
        _check_same_source(previous, seeded, earlier[:1])
    guesses, penalties = _surrogates(whole, surrogate, previous)
    part = to_score(repair_from_model(psis_loo(seeded.only(fresh))), subsample=True)

    columns: dict[str, Any] = {name: np.full(layout.n_obs, np.nan) for name in NUMERIC_COLUMNS}
    columns["reliable"] = penalties <= _HIGHEST_PENALTY
    columns["method"] = np.full(layout.n_obs, "surrogate", dtype=object)
    for name, values in columns.items():
        values[fresh] = getattr(part.pointwise, name)
        if previous is not None:
            values[earlier] = getattr(previous.pointwise, name)[earlier]
    # The rest take the sample's mean correction, so that the values sum to the estimate.
    rest = np.setdiff1d(order, sample)
    columns["elpd"][rest] = guesses[rest] + (columns["elpd"] - guesses)[sample].mean()
    # p is skewed, so its correction is a factor.
    p_guesses = penalties * (columns["p"][sample].sum() / penalties[sample].sum())
    columns["p"][rest] = p_guesses[rest]
    columns["lppd"][rest] = columns["elpd"][rest] + columns["p"][rest]

    findings = [
        replace(finding, observations=tuple(fresh[list(finding.observations)].tolist()))
        for finding in part.findings
    ]
    mcse = part.mcse
    if previous is not None:
        findings += [f for f in previous.findings if f.observations and f.code != "high_p_waic"]
        mcse += previous.mcse * len(earlier) / layout.n_obs
    if len(missed := rest[~columns["reliable"][rest]]):
        findings.append(_influential(layout, missed))
    p_error = subsampling_error(columns["p"], Subsample(sample, p_guesses[sample]))
    message = (
        f"Only {size:,} of {layout.n_obs:,} observations were scored in full, so Pareto k is known "
        "for those alone, and a rare outlier among the rest may go unseen. The subsampling SE of "
        f"p_loo is about {p_error:.2g}."
    )
    sampled = Subsample(sample, guesses[sample])
    return Score.summing(
        Pointwise.of(layout, surrogate=guesses, **columns),
        criterion="loo",
        se=standard_error(columns["elpd"], SamplingDesign(sampled=sampled)),
        subsampling_se=subsampling_error(columns["elpd"], sampled),
        mcse=mcse * layout.n_obs / size,
        assumptions=part.assumptions,
        findings=(*findings, Finding("subsampled", message)),
        **whole.attributes() | {"seed": seed},
    )


def _influential(layout: Layout, missed: Indices) -> Finding:
    return Finding(
        "high_p_waic",
        f"The subsample lacks {counted(len(missed), 'influential observation')} "
        f"({layout.listing(missed)}), with a WAIC penalty above {_HIGHEST_PENALTY}. The cheap "
        "guess fails there, so elpd is probably too high and its subsampling SE too small. Use loo "
        "on all the observations.",
        tuple(missed.tolist()),
    )


def _earlier_sample(previous: Score | None, sample: Indices, n_obs: int) -> Indices:
    """Return the observations that `previous` scored in full. They must lie within `sample`."""
    if previous is None:
        return sample[:0]
    if previous.pointwise.surrogate is None or previous.n_obs != n_obs:
        raise InputError(_OTHER_SOURCE)
    earlier = np.flatnonzero(previous.pointwise.method != "surrogate")
    if len(earlier) >= len(sample) or not np.isin(earlier, sample).all():
        raise InputError(
            f"To enlarge a sample of {len(earlier):,}, pass a larger size and the same seed."
        )
    return earlier


def _check_same_source(previous: Score, whole: Prepared, one: Indices) -> None:
    """Refuse a `previous` result of another model, by scoring one of its observations again."""
    again = to_score(psis_loo(whole.only(one))).pointwise
    if not np.allclose(again.lppd, previous.pointwise.lppd[one], rtol=1e-9, atol=1e-12):
        raise InputError(_OTHER_SOURCE)


def _surrogates(
    whole: Prepared, given: ArrayLike | None, previous: Score | None
) -> tuple[Floats, Floats]:
    """Return cheap guesses at each observation's elpd, and at its WAIC penalty."""
    elpd, p = whole.log_jacobian(), np.full(whole.loglik.n_obs, _NO_PENALTY)
    if given is not None:
        return elpd + whole.per_unit(given, "surrogate"), p
    if whole.model is not None:
        mean, variance = _moments(whole.model)
        penalty = variance * whole.model.weight_of(np.arange(len(p)))
        elpd, p = elpd + mean + variance / 2 - penalty, np.maximum(penalty, _NO_PENALTY)
    kept = None if previous is None else previous.pointwise.surrogate
    return elpd if kept is None else kept, p


def _moments(model: Model) -> Floats:
    """Estimate the mean and variance of each log-likelihood term, from very few evaluations."""
    centre, points = model.posterior_mean(), model.flat_points
    # Draws and their mirror images; more parameters need more of them.
    n_pairs = min(max(3 * points.shape[1], _FEWEST_PAIRS), _MOST_PAIRS)
    some = points[:: math.ceil(len(points) / n_pairs)]
    probes = np.vstack([some, 2 * centre - some])
    parts = []
    for piece in np.array_split(np.arange(model.n_obs), math.ceil(model.n_obs / _PIECE)):
        with np.errstate(all="ignore"):
            values = model.log_lik(probes, piece)
            moments = np.array([values.mean(axis=0), values.var(axis=0)])
        # A mirror image may lie where the model is undefined, but a draw does not.
        at_a_draw = values[0], np.zeros(len(piece))
        parts.append(np.where(np.isfinite(moments).all(axis=0), moments, at_a_draw))
    return np.hstack(parts)
