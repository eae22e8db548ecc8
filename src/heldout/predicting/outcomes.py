"""The observed data, and where their predictive draws come from."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.labels.matching import has_coordinates
from heldout.labels.observations import differing
from heldout.labels.options import per_observation
from heldout.labels.pairing import pair
from heldout.models.capabilities import NewRows
from heldout.models.model import Model, model_of
from heldout.scoring.prepare import Prepared
from heldout.sources.blocks.joining import picked
from heldout.sources.loglik import LogLik
from heldout.sources.paths import names_files
from heldout.sources.predictive import is_whole_run, read_predictive
from heldout.sources.read import Var, read
from heldout.support.errors import InputError, concerning

_NAMES_LOG_LIK = re.compile(r"log[_.]?(lik|prob)", re.IGNORECASE)
HOLDS_LOG_LIK = "These are the log-likelihood's values. Pass draws of the response itself."


class PredictiveDraws(NamedTuple):
    """Simulated outcomes, with their exact mean and CDF if known, each as (draw, observation)."""

    draws: Floats
    expected: Floats | None = None
    cdf: tuple[Floats, Floats] | None = None
    """It holds P(Y < y) and P(Y <= y)."""
    risks: Floats | None = None
    """For a time to an event, the probability that it comes by a set time."""

    @property
    def event_probabilities(self) -> Floats:
        """The `risks`, or for a binary outcome the probability of a 1, exact or as 0s and 1s."""
        if self.risks is not None:
            return self.risks
        return self.draws if self.expected is None else self.expected


Simulate = Callable[[Floats, Indices, np.random.Generator], PredictiveDraws]

SimulateFrom = Callable[[Model | NewRows, Floats, Indices, np.random.Generator], PredictiveDraws]


def simulated(
    model: Model | NewRows,
    points: Floats,
    rows: Indices,
    rng: np.random.Generator,
    *,
    has_mean: bool,
    time: float | None,
    only_risks: bool = False,
) -> PredictiveDraws:
    """Predict these rows at each point. With a `time`, give the risks of an event by then too.

    With `only_risks`, exact probabilities of the event stand in for the draws, if there are any.
    """
    predictive, exact = model.predictive, model.event_risk
    assert predictive is not None
    risks = None if time is None or exact is None else exact(points, rows, time)
    if only_risks and risks is not None:
        return PredictiveDraws(risks)
    expected = predictive.expected(points, rows) if has_mean else None
    if only_risks and time is None and expected is not None:
        return PredictiveDraws(expected)
    draws = predictive.simulate(points, rows, rng)
    if time is not None and risks is None:
        risks = (draws <= time).astype(float)
    return PredictiveDraws(draws, expected, predictive.cdf(points, rows), risks)


def stored(replicates: LogLik, rows: Indices, rng: object = None, **_: bool) -> PredictiveDraws:
    """Read draws that were made before. `rng` is ignored, so this can stand for a simulator."""
    draws = np.asarray(replicates.fetch(rows), dtype=np.float64)
    if len(bad := np.argwhere(~np.isfinite(draws))):
        draw, column = bad[0]
        raise InputError(
            f"The predictive draws hold {draws[draw, column]} at observation "
            f"{replicates.layout.listing(rows[[column]])}, draw {draw} (counting from 0 over all "
            "chains). Every draw must be a finite number."
        )
    return PredictiveDraws(draws)


def predictive_draws(source: Any, var: Var) -> LogLik:
    """Read a user's draws of the response, and never the log-likelihood that `read` looks for."""
    if (own := read_predictive(source, var)) is not None:
        return own
    in_files = names_files(source) and not str(source).endswith(".npy")
    if not (in_files or model_of(source) or is_whole_run(source)):
        flags = isinstance(source, np.ndarray) and source.dtype == bool
        drawn = read(source.view(np.uint8) if flags else source)
        if not any(_NAMES_LOG_LIK.match(one.name or "") for one in drawn.layout.variables):
            return drawn
    raise InputError(
        "It holds no posterior predictive draws that can be told from its other values. Pass an "
        "array, an ArviZ object with log_likelihood and posterior_predictive groups, or a named "
        'variable, as in heldout.read(files, var="y_rep").'
    )


def observed(given: Any, data: Prepared, *, own_draws: bool) -> Floats:
    """Return the observed outcomes as floats: `given`, or else the source's own.

    With `own_draws` the source makes the predictions, so `given` must equal its own outcomes.
    """
    if given is None and data.loglik.y is None:
        raise InputError("This source does not hold the observed data. Pass them as y=.")
    own = data.loglik.y
    if given is not None:
        given = per_observation(given, data.observations, "y", known=data.observations.y)
    values: Any = np.ma.asarray(own if given is None else given[data.kept])
    if values.dtype.kind not in "biuf" or values.ndim > 1:
        raise InputError("y must be one number for each observation.")
    y = values.astype(np.float64).filled(np.nan)
    if len(bad := np.flatnonzero(~np.isfinite(y))):
        raise InputError(
            f"y is missing or infinite at observation {data.layout.listing(bad)}. Give "
            "the values that the model was fitted to."
        )
    if own_draws and (wrong := differing(y, own)) is not None and len(bad := np.flatnonzero(wrong)):
        raise InputError(
            f"y differs from the source's own response at observation "
            f"{data.layout.listing(bad)}. Leave y out."
        )
    return y


def replicates_of(source: Any, y_rep: Any, data: Prepared) -> LogLik:
    """Return `y_rep`, or the source's own predictive draws, in the log-likelihood's order."""
    loglik = data.loglik
    if y_rep is None:
        replicates = read_predictive(source, data.options.var)
        if replicates is None:
            raise InputError(
                "This source holds no posterior predictive draws. Pass them as y_rep=, shaped "
                "like the log-likelihood; or pass a heldout.fit, an adapted model in which each "
                "observation is one number with a distribution of its own, or an ArviZ object that "
                "has a posterior_predictive group."
            )
    else:
        with concerning("y_rep"):
            replicates = predictive_draws(y_rep, data.options.var)
    fetch, kept = replicates.fetch, _columns_of(replicates, data)[data.kept]
    if np.array_equal(fetch(kept[:1]), first := loglik.fetch(slice(0, 1))) and np.ptp(first):
        raise InputError(f"y_rep: {HOLDS_LOG_LIK}")
    return replace(replicates, fetch=picked(fetch, kept), layout=loglik.layout)


def _columns_of(replicates: LogLik, data: Prepared) -> Indices:
    """Find the column of the predictive draws that belongs to each of the source's observations."""
    loglik, layout = data.loglik, data.observations.layout
    both_chained = replicates.has_chains and loglik.has_chains
    if (replicates.n_draws, replicates.n_obs) != (loglik.n_draws, layout.n_obs) or (
        both_chained and replicates.n_chains != loglik.n_chains
    ):
        raise InputError(
            f"y_rep has {replicates.n_chains:,} x {replicates.n_draws // replicates.n_chains:,} "
            f"draws of {replicates.n_obs:,} observations, and the log-likelihood "
            f"{loglik.n_chains:,} x {loglik.n_draws // loglik.n_chains:,} of {layout.n_obs:,}. "
            "Predict every observation from every draw, in the same order."
        )
    ours, theirs = (one.variables[0] for one in (layout, replicates.layout))
    grids = len(ours.axes) == len(theirs.axes) > 1
    if not (grids or has_coordinates(replicates.layout)):
        return np.arange(layout.n_obs)
    with concerning("The log-likelihood and y_rep cannot be paired"):
        return pair(data.observations, replicates.observations).order
