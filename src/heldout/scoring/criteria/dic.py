"""The deviance information criterion, in its classic and variance forms."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.smoothing import posterior_weights
from heldout.core.totals import total
from heldout.core.types import Floats
from heldout.results.finding import Finding
from heldout.results.score import Pointwise, Score
from heldout.scoring.assembly import assemble, warn_if_unreliable
from heldout.scoring.default_prior import checking_default_prior
from heldout.scoring.findings.draws import draw_findings
from heldout.scoring.integration.plan import for_whole_groups
from heldout.scoring.one_pass import DrawSummary, summarise_draws
from heldout.scoring.options import Options
from heldout.scoring.prepare import Prepared, prepare
from heldout.scoring.validity import refusal
from heldout.support.errors import InputError, check_choice
from heldout.support.progress import working

_ASSUMPTIONS = {
    "classic": "Classic DIC: pD is the mean deviance less the deviance at the posterior mean.",
    "variance": "Variance DIC: pD is half the variance of the deviance.",
}


@working("DIC")
def dic(
    source: Any,
    *,
    at_mean: ArrayLike | None = None,
    variant: str | None = None,
    **options: Any,
) -> Score:
    """Compute the deviance information criterion, with `loo`'s options. `ic` is the usual DIC.

    Args:
        source: as for `loo`. A deviance or total log-likelihood is enough for the variance form.
        at_mean: the pointwise log-likelihood at the posterior mean. A `Model` supplies its own.
        variant: "classic" (Spiegelhalter et al. 2002) or "variance" (Gelman et al. 2004). By
            default classic wherever the log-likelihood at the mean is known.
    """
    if variant is not None:
        check_choice("variant", variant, _ASSUMPTIONS)
    checked = Options.of(options, sources=[source])

    def scorer(source: Any, at_mean: ArrayLike | None = None) -> Score:
        data = prepare(source, checked, total_ok=True)
        if at_mean is None:
            return integrated_dic(data, variant)
        return dic_score(summarise_draws(data, "waic"), at_mean, variant)

    return warn_if_unreliable(checking_default_prior(scorer(source, at_mean), source, scorer))


def integrated_dic(data: Prepared, variant: str | None = None) -> Score:
    """Compute DIC. If whole groups are scored, the model's effects for them are integrated out."""
    marginal, findings = for_whole_groups(data)
    return dic_score(summarise_draws(marginal, "waic"), None, variant, findings)


def dic_score(
    summary: DrawSummary,
    at_mean: ArrayLike | None = None,
    variant: str | None = None,
    findings: Sequence[Finding | None] = (),
) -> Score:
    """Compute DIC from a pass over the draws, as `dic` describes, and add these `findings`."""
    n_params = summary.data.loglik.n_params
    # One number for at_mean is a joint term, and so asks for the marginal DIC.
    if at_mean is None or np.size(at_mean) > 1:
        summary = summary.in_sample
    data, loglik = summary.data, summary.data.loglik
    if data.removed is not None:
        raise refusal(loglik, "DIC's penalty does not hold for a weighted likelihood. Use LOO.")
    if at_mean is None and data.source.at_mean is not None:
        at_mean = data.source.at_mean()
    if variant is None:
        variant = "variance" if at_mean is None and data.model is None else "classic"
    if loglik.dependent:
        summary = replace(summary, totals=_joint_totals(data))

    weights = posterior_weights(loglik.log_correction, loglik.n_draws)
    mean = float(weights @ summary.totals)
    deviations = summary.totals - mean
    columns: dict[str, Any] = {"lppd": summary.columns["lppd"].copy()}
    with np.errstate(over="ignore", invalid="ignore"):
        squares = weights * np.square(deviations) / (1 - weights @ weights)
        if variant == "variance":
            penalty = 2 * float(squares.sum())
            influence = weights * (deviations + squares.sum()) - squares
        else:
            plug_in = _plug_in(data, at_mean)
            penalty = 2 * (total(plug_in, data.counts) - mean)
            influence = 2 * weights * deviations
            if not loglik.dependent:
                columns["p"] = 2 * (plug_in - summary.columns["mean"])
                columns["elpd"] = plug_in - columns["p"]
        # One draw gives over half of the deviance's variance, or that variance overflows.
        dominated = not squares.max() <= 0.5 * squares.sum()

    method = "total" if loglik.only_total else "dic"
    findings = (
        *findings,
        *draw_findings(summary),
        _NEGATIVE_PD if penalty < 0 else None,
        _DOMINANT_DRAW if dominated else None,
    )
    return assemble(
        data,
        Pointwise.of(loglik.layout, method, counts=data.counts, **columns),
        findings,
        criterion="dic",
        variant=variant,
        n_params=n_params,
        elpd=mean - penalty / 2,
        p=penalty,
        lppd=math.nan if loglik.only_total else total(columns["lppd"], data.counts),
        mcse=summary.mcse(influence),
        assumptions=(_ASSUMPTIONS[variant],),
    )


def _joint_totals(data: Prepared) -> Floats:
    """Return the joint log-likelihood at each draw, for terms that do not add up to it."""
    loglik = data.loglik
    if loglik.joint is None or data.counts is not None:
        raise refusal(
            loglik,
            "Each term of this log-likelihood is conditional on the other observations, so their "
            "sum is no deviance, and the source has no joint term to use. Use LOO.",
        )
    return loglik.joint(np.arange(loglik.n_obs)) + data.log_jacobian().sum()


def _plug_in(data: Prepared, at_mean: ArrayLike | None) -> Floats:
    """Return each unit's term at the posterior mean, or their total if they are dependent."""
    model, log_jacobian = data.model, data.log_jacobian()
    if at_mean is not None:
        if data.loglik.dependent or data.loglik.only_total:
            if np.size(at_mean) != 1 or not np.isfinite(at_mean).all():
                raise InputError(
                    "This source has only a joint log-likelihood to add up, so at_mean must be one "
                    "number: that of all observations at the posterior mean."
                )
            return np.ravel(at_mean) + log_jacobian.sum()
        if np.ndim(at_mean) == 0 and data.observations.layout.n_obs > 1:
            raise InputError(
                "at_mean is one number. Give the log-likelihood of each observation at the "
                "posterior mean."
            )
        return data.per_unit(at_mean, "at_mean") + log_jacobian
    if model is None:
        raise InputError(
            "The classic DIC needs at_mean, the pointwise log-likelihood at the posterior mean."
        )
    centre, everything = model.posterior_mean()[None], np.arange(model.n_obs)
    if model.dependent:
        return model.joint(centre, everything) + log_jacobian.sum()
    return data.per_unit(model.log_lik(centre, everything)[0], "at_mean") + log_jacobian


_NEGATIVE_PD = Finding(
    "negative_pd",
    "pD is negative: the posterior mean fits the data worse than a typical draw does, as when the "
    "posterior has several modes or a strong skew. DIC means nothing here; use LOO.",
)
_DOMINANT_DRAW = Finding(
    "dominant_draw",
    "A single draw makes up most of the variance of the deviance. Look for a divergence, a "
    "numerical fault or warm-up at that draw, and sample again.",
)
