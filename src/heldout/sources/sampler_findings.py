"""What a sampler's output says against its own draws.

A divergent transition shows that a Hamiltonian sampler may have missed a region, and an
approximation's draws are not from the posterior at all.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from heldout.results.finding import Finding
from heldout.sources.loglik import LogLik
from heldout.support.errors import InputError

DIVERGENCE_FLAG = re.compile(
    r"(?:\W*sample_stats\W+)?"
    r"(?:(?:is_|n_)?diverg(?:ent|ing|ed)|has_divergence|numerical_error)_*[]')]*",
    re.IGNORECASE,
)
"""The name of the flag of each draw, alone or as a flattened table of ArviZ writes it.

Stan has `divergent__`, and once had `n_divergent__`; stanli `divergent`; PyMC and NumPyro
`diverging`; BlackJAX `is_divergent`; TensorFlow Probability `has_divergence`; and Turing
`numerical_error`. PyMC's `divergences` is a running total, and no flag.
"""
STEP_SIZE = re.compile(r"step_?size_*")

_CODES = ("divergences", "few_divergences")
_TOLERATED_SHARE = 0.001


def approximation_finding(method: str | None = None) -> Finding:
    return Finding(
        "approximate_posterior",
        f"The draws come from an approximation{f' ({method})' if method else ''} and cannot be "
        "corrected, so the figures describe the approximation, not the posterior. Confirm them "
        "with MCMC.",
    )


def divergence_finding(diverging: ArrayLike) -> Finding | None:
    """Return a finding if any draw after warm-up is flagged. The flags may have any shape.

    A lone divergence, or up to one in a thousand draws, only gives advice. More cast doubt.
    """
    return finding_of_divergences(count_divergent(diverging), np.size(diverging))


def count_divergent(diverging: ArrayLike) -> int:
    """Count the flags that are set. Fractions are the draws of a parameter with a flag's name."""
    flags = np.asarray(diverging)
    if flags.dtype.kind not in "biuf":
        return int(np.isin(np.char.lower(flags.astype(str)), ("true", "1", "1.0")).sum())
    if flags.dtype.kind == "f" and (flags % 1 > 0).any():
        return 0
    return int(np.count_nonzero(flags > 0))


def divergence_flag(names: Collection[object]) -> str | None:
    """Return the name of the flag of divergences. Stan's own comes before any parameter's."""
    found = [name for name in names if isinstance(name, str) and DIVERGENCE_FLAG.fullmatch(name)]
    return max(found, key=lambda name: name.endswith("__"), default=None)


def flags_in(output: Mapping[Any, Any]) -> ArrayLike | None:
    """Return the flags among a sampler's arrays, or in the `sample_stats` that those include."""
    for holder in (output.get("sample_stats"), output):
        if isinstance(holder, Mapping) and (name := divergence_flag(holder)):
            return holder[name]
    return None


def n_warm_up(step_sizes: ArrayLike) -> int:
    """Count the warm-up at the start of one chain: the draws before its step size settles.

    A step size that is jittered never settles, and shows nothing.
    """
    sizes = np.asarray(step_sizes)
    if len(sizes) <= 3 or sizes[-1] != sizes[-2] or len(set(sizes[:3].tolist())) < 3:
        return 0
    return int(np.flatnonzero(sizes != sizes[-1])[-1]) + 1


def refuse_warm_up(step_sizes: ArrayLike, origin: str) -> None:
    if count := n_warm_up(step_sizes):
        raise InputError(
            f"{origin} still holds warm-up: the step size changes during the first {count:,} "
            "draws. Drop the warm-up of each chain, or give Stan's own CSV files."
        )


def with_flags(loglik: LogLik, diverging: ArrayLike) -> LogLik:
    """Record the divergences of a run. Its log-likelihood may have been thinned since."""
    return with_divergences(loglik, count_divergent(diverging), np.size(diverging))


def with_divergences(loglik: LogLik, n_divergent: int, n_draws: int | None = None) -> LogLik:
    """Record how many of the draws diverged, in place of what was said about a part of them."""
    findings = tuple(finding for finding in loglik.findings if finding.code not in _CODES)
    if finding := finding_of_divergences(n_divergent, n_draws or loglik.n_draws):
        findings = (*findings, finding)
    return replace(loglik, n_divergent=n_divergent, findings=findings)


def finding_of_divergences(n_divergent: int, n_draws: int, advice: str = "") -> Finding | None:
    """`advice` replaces the remedies that suit other libraries' samplers."""
    if n_divergent == 0:
        return None
    seen = f"{n_divergent:,} of {n_draws:,} draws ended in a divergence"
    remedy = "a higher target_accept (adapt_delta in Stan)"
    if n_divergent <= max(1, _TOLERATED_SHARE * n_draws):
        check = "" if advice else f"; sample with {remedy} to be sure"
        return Finding("few_divergences", f"{seen}. So few seldom matter{check}.")
    advice = advice or (
        f"Sample again with {remedy}, or reparameterise, as with non-centred group effects"
    )
    return Finding(
        "divergences", f"{seen}, so the sampler may have missed part of the posterior. {advice}."
    )
