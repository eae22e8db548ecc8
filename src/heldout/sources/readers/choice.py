"""Which of a source's variables is the log-likelihood."""

import difflib
import re
import shlex
from collections.abc import Collection
from dataclasses import replace

from heldout.sources.blocks.joining import Derived
from heldout.sources.loglik import LogLik, Names
from heldout.support.errors import InputError
from heldout.support.wording import listing

_USUAL = re.compile(r"log[_. ]?lik(e|elihood)?", re.IGNORECASE)
_WITH_PRIOR = frozenset({"lp__", "lp", "logjoint", "logprior", "lprior", "log_p__", "log_prior"})
OTHER_GROUPS = ("posterior", "prior", "log_prior", "sample_stats", "warmup", "predictions")
"""ArviZ's groups that hold draws of something else have names that start like these."""

_HOW_TO_SAVE = {
    "stan": "In Stan, fill `vector[N] log_lik` in generated quantities; lp__ includes the prior "
    "and is no substitute.",
    "arviz": "In PyMC call pm.compute_log_likelihood(idata); in Bambi, "
    "model.compute_log_likelihood(idata); for NumPyro, az.from_numpyro(mcmc, log_likelihood=True).",
    "bugs": "In JAGS, define log_lik[i] <- logdensity.norm(y[i], mu[i], tau), or your own "
    "distribution's, and monitor log_lik.",
    "any": "Save log_lik[i] in Stan or JAGS, monitor logProb_y in NIMBLE, or call "
    "pointwise_loglikelihoods in Turing.",
}


def is_usual(name: str) -> bool:
    """Tell whether this is what people call a log-likelihood: log_lik, logLik, log_likelihood..."""
    return _USUAL.fullmatch(name) is not None


def resembles_usual(name: str) -> bool:
    """Tell whether a usual name is part of this one, as in log_lik_test."""
    return _USUAL.search(name) is not None


def is_deviance(name: str) -> bool:
    return name.lower() == "deviance"


def on_log_scale(loglik: LogLik, name: str) -> LogLik:
    """Convert BUGS's deviance, which is -2 times the log-likelihood, in whatever format."""
    fetch = Derived(loglik.fetch, factor=-0.5)
    return replace(loglik, fetch=fetch) if is_deviance(name) else loglik


def check_scale_known(names: Collection[str], origin: str) -> None:
    """Refuse a variable called deviance where a log-likelihood belongs.

    xarray keeps the name through -deviance / 2, so it may or may not have been converted.
    """
    if any(map(is_deviance, names)):
        raise InputError(
            f"The log-likelihood in {origin} is called 'deviance', so its scale is unknown. Give "
            "-deviance / 2 under another name."
        )


def as_option(name: str) -> str:
    """Write the option that chooses this variable, for Python and for the command line."""
    return f"var={name[:60]!r} (--var {shlex.quote(name[:60])})"


def quoted(names: Collection[str], conjunction: str = "and") -> str:
    return listing([repr(name[:60]) for name in names], conjunction, most=12)


def check_named(names: Names, available: Collection[str], origin: str) -> None:
    if len(names) > 1 and any(map(is_deviance, names)):
        raise InputError(f"The deviance in {origin} cannot be joined to others. Leave it out.")
    for name in names:
        if name not in available:
            nearest = difflib.get_close_matches(name, list(available)[:1000], n=1)
            raise InputError(
                f"{origin} has no variable {name!r}. It has {quoted(available) or 'none'}."
                + "".join(f" Did you mean {match!r}?" for match in nearest)
            )


def check_without_prior(names: Collection[str], origin: str) -> None:
    """Refuse variables such as lp__, which are the log posterior or the log prior."""
    for name in names:
        if name.rpartition("$")[2] in _WITH_PRIOR:
            raise InputError(
                f"{name} in {origin} includes the prior, so it is not a log-likelihood. "
                "Save the log-likelihood of each observation and name that."
            )


def choose(names: Names, available: Collection[str], origin: str, *, mixed: bool = True) -> Names:
    """Return the variables that the user named, or else the only candidate.

    If `mixed`, parameters may be among those available, and a usual name picks the log-likelihood.
    """
    if names:
        check_named(names, available, origin)
        return names
    if not available:
        raise InputError(f"{origin} holds no variables. Give one with the log-likelihood.")
    likely = [name for name in available if resembles_usual(name)]
    if mixed and len(likely) == 1 and is_usual(likely[0]):
        return (likely[0],)
    if len(available) > 1:
        raise several(available, origin)
    check_without_prior(available, origin)
    return tuple(available)


def several(candidates: Collection[str], origin: str) -> InputError:
    return InputError(
        f"{origin} has several variables that could be the log-likelihood: {quoted(candidates)}. "
        "Name one with var= (--var), or several to join them as separate observations."
    )


def unconfirmed(candidates: Collection[str], origin: str, reason: str) -> InputError:
    """Return the error that asks the user whether one of these is the log-likelihood."""
    *_, last = candidates
    which = f"it is {last[:60]!r}" if len(candidates) == 1 else f"it is {quoted(candidates, 'or')}"
    return InputError(
        f"{origin} has no pointwise log-likelihood called log_lik, and {reason}. If {which}, pass "
        f"{'' if len(candidates) == 1 else 'its name, as in '}{as_option(last)}."
    )


def none_found(origin: str, present: Collection[str], sampler: str) -> InputError:
    found = f" It has {quoted(present)}; if one of those is it, name it with var= (--var)."
    return InputError(
        f"{origin} has no pointwise log-likelihood.{found if present else ''} "
        + _HOW_TO_SAVE[sampler]
    )
