"""Saying exactly where a log-likelihood is not a number, and what to do about it."""

import numpy as np

from heldout.core.types import Array, Indices
from heldout.sources.loglik import LogLik
from heldout.support.errors import InputError
from heldout.support.wording import counted

_REMEDIES = {
    "NaN": "Find the step of the model that gives NaN for that draw, and sample again.",
    "+inf": (
        "A density that is infinite usually means a scale of 0 or a normaliser that underflowed; "
        "compute the log-likelihood on the log scale throughout."
    ),
    "-inf": (
        "A posterior draw cannot give the observed data zero probability, so this is usually "
        "underflow; compute the log-likelihood on the log scale throughout. LOO, WAIC and DIC are "
        "undefined here; only lppd accepts -inf."
    ),
}


def refusal(loglik: LogLik, problem: str) -> InputError:
    """Return an error about a log-likelihood, which names its file if it has one."""
    if loglik.origin:
        return InputError(f"{loglik.origin}: {problem}")
    return InputError(problem)


def check_finite(loglik: LogLik, values: Array, columns: Indices, *, zero_ok: bool) -> None:
    """Refuse the first NaN or infinite entry of `values`, which are these `columns` of `loglik`.

    With `zero_ok`, a log-likelihood of -inf is allowed.
    """
    invalid = ~(values < np.inf) if zero_ok else ~np.isfinite(values)
    if not invalid.any():
        return
    missing = np.isnan(values)
    empty = missing.all(axis=0)
    if empty.any():
        which = loglik.layout.listing(columns[empty])
        raise refusal(
            loglik,
            f"The log-likelihood is NaN (missing) in every draw of observation {which}. If that is "
            "padding or a missing response, pass drop_nan=True (--drop-nan) to leave such "
            "observations out.",
        )

    draw = int(invalid.any(axis=1).argmax())
    per_chain, first = loglik.n_draws // loglik.n_chains, loglik.layout.first_index
    chain, step = divmod(draw, per_chain)
    place = f"draw {step + first}"
    if loglik.has_chains:
        place = f"chain {chain + first}, {place}"
    counting = f"(counting from {first})"

    if loglik.has_chains and per_chain - step > 1 and missing[draw : (chain + 1) * per_chain].all():
        raise refusal(
            loglik,
            f"The log-likelihood of chain {chain + first} {counting} is NaN after {step:,} of "
            f"{counted(per_chain, 'draw')}, as when chains of unequal length are joined. Cut all "
            "chains to the length of the shortest, or leave that chain out.",
        )
    if len(columns) > 1 and missing[draw].all():
        which = "all observations" if len(columns) == loglik.n_obs else "every observation read"
        raise refusal(
            loglik,
            f"The log-likelihood is NaN at {place} {counting}, for {which}. Stan leaves such a row "
            f"when generated quantities fails. {_REMEDIES['NaN']}",
        )
    column = int(invalid[draw].argmax())
    value = "NaN" if missing[draw, column] else "+inf" if values[draw, column] > 0 else "-inf"
    (observation,) = loglik.layout.describe(columns[[column]])
    raise refusal(
        loglik,
        f"The log-likelihood is {value} at {place}, observation {observation} {counting}. "
        + _REMEDIES[value],
    )
