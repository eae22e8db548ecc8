"""Refusing a Model whose parts do not fit together, before any work is done."""

from collections.abc import Callable, Collection, Iterable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from heldout.core.types import Floats
from heldout.support.errors import InputError, check_choice
from heldout.support.progress import working

# How many log-likelihood values are checked up front; scoring checks the rest.
_CHECKED_VALUES, _CHECKED_POINTS = 2**22, 8


def check_keywords(given: Iterable[str], known: Collection[str]) -> None:
    """Refuse a keyword that declares no capability, as Python would an unknown argument."""
    for name in given:
        if name not in known:
            raise TypeError(f"Model has no keyword {name!r}. It takes {', '.join(known)}.")


def checked_draws(draws: Any, n_obs: Any) -> Floats:
    """Return a copy of the draws, as (chain, draw, dim)."""
    if not isinstance(n_obs, Integral) or int(n_obs) < 1:
        raise InputError(f"n_obs must be the number of observations, not {n_obs!r}.")
    values = np.asarray(draws)
    if values.dtype.kind not in "iuf" or values.ndim != 3 or values.size == 0:
        raise InputError(
            f"draws must be numbers shaped (chain, draw, dim), not {values.dtype} shaped "
            f"{values.shape}. For a single chain pass draws[None], and for a single parameter "
            "draws[..., None]."
        )
    if values.shape[0] > values.shape[1]:
        raise InputError(
            f"draws is shaped {values.shape}, which has more chains than draws. The order is "
            "(chain, draw, dim)."
        )
    if len(bad := np.argwhere(~np.isfinite(values))):
        raise InputError(
            "draws is not finite at chain {}, draw {}, parameter {} (counting from 0). Sample "
            "again.".format(*bad[0])
        )
    return values.astype(np.float64)


def nonnegative(given: Any, n_obs: int, name: str) -> Floats:
    """Copy an array that must hold a finite number of 0 or more for each observation."""
    values = np.asarray(given)
    if values.dtype.kind not in "biuf" or values.shape != (n_obs,):
        raise InputError(
            f"{name} must be {n_obs:,} numbers, one per observation, not {values.dtype} shaped "
            f"{values.shape}."
        )
    if len(bad := np.flatnonzero(~((values >= 0) & (values < np.inf)))):
        raise InputError(
            f"{name} is {values[bad[0]]} at observation {bad[0]} (counting from 0). Each must be "
            "a finite number of 0 or more."
        )
    return values.astype(np.float64)


def checked_weights(given: Any, n_obs: int, *, dependent: bool) -> Floats | None:
    """Return the likelihood's weights, or None if they are all 1."""
    if given is None or ((weights := nonnegative(given, n_obs, "weights")) == 1).all():
        return None
    if dependent:
        raise InputError(
            "weights need terms that add up, and joint says that these do not. Leave one out."
        )
    return weights


@working("Checking the model")
def check_functions(model: Any) -> None:
    """Call each function that a new Model declares, at its own draws."""
    points, n_obs = model.flat_points, model.n_obs
    if model.measure is not None:
        check_choice("measure", model.measure, ("density", "mass"))
    if model.given is not None:
        check_choice("given", model.given, ("past", "others"))
    if model.y is not None and model.y.shape[:1] != (n_obs,):
        raise InputError(f"y is shaped {model.y.shape}, but n_obs is {n_obs:,}.")
    log_q = model.log_q
    if log_q is not None and (
        log_q.shape != model.points.shape[:2] or not np.isfinite(log_q).all()
    ):
        raise InputError(
            f"log_q must be a finite number for each draw, shaped {model.points.shape[:2]}; it is "
            f"shaped {log_q.shape}."
        )

    def check(name: str, call: Callable[[], Any], shape: tuple[int, ...], step: int = 1) -> None:
        try:
            values = np.asarray(call())
        except Exception as error:  # The model's own code may raise anything.
            raise InputError(
                f"{name} raised {type(error).__name__} at the model's own draws: {error}. It is "
                "called with many points at once, shaped (n, dim)."
            ) from error
        if values.shape != shape or values.dtype.kind not in "iuf":
            raise InputError(
                f"{name} returned {values.dtype} shaped {values.shape} where numbers shaped "
                f"{shape} were due: a value for each of {shape[0]:,} points"
                + (f" and {shape[1]:,} indices." if name == "log_lik" else ".")
            )
        if len(bad := np.argwhere(~np.isfinite(values))):
            chain, draw = divmod(int(bad[0, 0]) * step, model.points.shape[1])
            where = f", observation {bad[0, 1]}" if name == "log_lik" else ""
            value = str(values[tuple(bad[0])]).replace("nan", "NaN")
            raise InputError(
                f"{name} is {value} at the model's own chain {chain}, draw {draw}{where} (counting "
                "from 0). Check that the draws are on the unconstrained scale that it expects."
            )

    check("log_density", lambda: model.log_density(points), (len(points),))
    wide_step = -(-len(points) // _CHECKED_POINTS)
    few, everything = points[::wide_step], np.arange(n_obs)
    step = -(-len(points) * n_obs // _CHECKED_VALUES)
    if model.evaluation.terms_in_density:
        step = max(step, wide_step)
    some = points[::step]
    check("log_lik", lambda: model.log_lik(some, everything), (len(some), n_obs), step)
    # One index tells a function that ignores its indices from one that obeys them.
    check("log_lik", lambda: model.log_lik(few, everything[-1:]), (len(few), 1), wide_step)
    if (model.names is None) != (model.constrain is None):
        raise InputError("names and constrain go together. Give both, or neither.")
    if model.owners is not None and len(model.owners) != model.n_params:
        raise InputError(f"owners must have a name for each of {model.n_params:,} coordinates.")
    shapes = {
        "gradient": few.shape,
        "log_prior": (len(few),),
        "constrain": (len(few), len(model.names or ())),
    }
    for name, shape in shapes.items():
        function = getattr(model, name)
        if function is not None and not model.evaluation.compiled_on_demand:
            check(name, partial(function, few), shape, wide_step)
    if model.dependent:
        check("joint", lambda: model.joint(some, everything[:2]), (len(some),), step)
