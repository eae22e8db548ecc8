"""Deciding whether a source's only variable is a log-likelihood, if its name does not say.

A posterior with one parameter has the same form as a log-likelihood, and scores without complaint.
"""

import re
from dataclasses import replace

import numpy as np

from heldout.core.types import Floats
from heldout.results.finding import Finding
from heldout.sources.loglik import LogLik
from heldout.sources.readers import choice

# PyMC and NumPyro call a log-likelihood after the observed variable. savez calls it arr_0.
_TELLING = re.compile(r"(y|obs|observed|observations?|ll|lik|like|likelihood)(_?obs)?|arr_0", re.I)
_PARAMETER = re.compile(
    r"(alpha|beta|gamma|delta|eta|theta|kappa|lambda|mu|nu|rho|sigma|tau|phi|psi|omega|[α-ω]"  # noqa: RUF001
    r"|(b_)?intercept|coef)s?([_.\d].*)?",
    re.IGNORECASE,
)
# Only the first columns are read, so that the check costs little on a large file.
_COLUMNS_SEEN = 256
# Normal log densities have a skewness of -2.8, and most parameters have one near 0.
_MOST_SKEWNESS = -0.25


def confirmed(loglik: LogLik, name: str, origin: str, *, from_sampler: bool) -> LogLik:
    """Return the variable if it is plainly a log-likelihood, and refuse it otherwise.

    `from_sampler` says that it has the form in which a sampler's library returns log-likelihoods.
    """
    if choice.resembles_usual(name) or choice.is_deviance(name):
        return loglik
    is_telling = _TELLING.fullmatch(name) is not None
    if not is_telling and (not from_sampler or _PARAMETER.fullmatch(name)):
        raise choice.unconfirmed([name], origin, "a parameter's draws would look the same")
    if not _could_be_log_densities(_some_values(loglik)):
        raise choice.unconfirmed([name], origin, "its values look like parameters or predictions")
    if is_telling:
        return loglik
    assumed = Finding(
        "assumed_variable",
        f"Nothing in {origin} marks {name!r} as a log-likelihood; it was taken as the only "
        f"candidate. Pass {choice.as_option(name)} to confirm.",
    )
    return replace(loglik, findings=(*loglik.findings, assumed))


def holds_observations(loglik: LogLik) -> bool:
    """Tell whether a matrix with named columns is a log-likelihood, and not parameters."""
    if any(_PARAMETER.fullmatch(name.strip("()")) for name in loglik.labels):
        return False
    values = _some_values(loglik)
    # The long tail of a few columns could be one low parameter.
    return bool((values <= 0).all()) or (loglik.n_obs >= 10 and _could_be_log_densities(values))


def _some_values(loglik: LogLik) -> Floats:
    values = np.asarray(loglik.fetch(slice(0, min(loglik.n_obs, _COLUMNS_SEEN))), dtype=np.float64)
    return values[np.isfinite(values)]


def _could_be_log_densities(values: Floats) -> bool:
    """Tell whether no value is positive, or there is the long lower tail of log densities."""
    if (values <= 0).all():
        return True
    are_counts = (values == np.round(values)).all()
    centred = values - values.mean()
    return not are_counts and bool(np.mean(centred**3) < _MOST_SKEWNESS * centred.std() ** 3)
