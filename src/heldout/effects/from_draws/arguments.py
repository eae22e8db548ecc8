"""Reading and checking the arguments of `heldout.integrate`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from heldout.core.types import Array, Floats
from heldout.effects.from_draws.arrays import Arrays
from heldout.families.family import Family, Likelihood, Params, is_count
from heldout.labels.layout import Axis, Layout, Variable, as_coords, layout_of
from heldout.labels.observations import Observations
from heldout.labels.options import per_observation
from heldout.sources.blocks.dask_arrays import DaskColumns
from heldout.sources.blocks.grid import package_of
from heldout.support.errors import InputError
from heldout.support.wording import listing
from heldout.support.workers import current_dask_client

_SAMPLE_DIMS = ("chain", "draw")
# With the intercept, this makes the six effects a group that quadrature is used for.
_MOST_SLOPES = 5


@dataclass(frozen=True)
class UserLikelihood(Likelihood):
    """Nothing is known of the shape of a user's function, so several peaks are looked for."""

    function: Callable[..., ArrayLike]
    log_concave = False

    def kernel(self, y: Floats, eta: Floats, params: Params) -> Floats:
        values = np.array(self.function(y, eta, **params), dtype=np.float64)
        if values.shape != eta.shape:
            raise InputError(
                f"The family's function returned the shape {values.shape} for eta shaped "
                f"{eta.shape}. It must give the log-probability element by element, not a sum."
            )
        return values

    def constant(self, y: Floats, params: Params) -> Floats:
        return np.zeros(1)


def numeric(given: Any, name: str) -> Array:
    """Return the argument `name` as an array of numbers, with chains and draws first."""
    if np.ma.is_masked(given):
        raise InputError(f"{name} has masked values. Drop those observations or draws.")
    values = np.asarray(_samples_first(given))
    _check_numeric(values, name)
    return values


def linear_predictor(eta: Any, n_obs: int) -> tuple[Array, tuple[int, ...]]:
    """Return eta as (draws, obs or 1), and the shape of its chains and draws."""
    data = _samples_first(eta).data if _is_xarray(eta) else eta
    on_dask = package_of(data) == "dask"
    values = data if on_dask else numeric(data, "eta")
    _check_numeric(values, "eta")
    if values.ndim not in (2, 3) or values.shape[-1] not in (1, n_obs):
        raise InputError(
            f"eta is shaped {values.shape}, and y has {n_obs:,} values. Give eta as "
            "(chain, draw, obs) or (draw, obs)."
        )
    samples = values.shape[:-1]
    if not on_dask:
        return values.reshape(-1, values.shape[-1]), samples
    # Its chunks are read many times over, so they are computed once, on a cluster if there is one.
    matrix = DaskColumns.of(values, len(samples)).matrix
    return matrix.persist() if current_dask_client() else matrix.compute(), samples


def standard_deviations(sd: Any, samples: tuple[int, ...], slopes: Any) -> Floats:
    """Check that `sd` has a value for each of these (chain, draw) `samples`, and each effect."""
    values, wanted, effects = numeric(sd, "sd").astype(np.float64), samples, ""
    if slopes is not None:
        wanted += (1 + math.prod(np.shape(slopes)[1:]),)
        effects = ", for the intercept and each slope"
    if values.shape != wanted or values.size == 0:
        raise InputError(
            f"sd is shaped {values.shape}. Give one per draw of eta{effects}: {wanted}."
        )
    if not (np.isfinite(values) & (values >= 0)).all():
        raise InputError("sd must be finite and 0 or more in every draw. Give the SD, not its log.")
    return values


def design_of(slopes: Any, rows: Observations) -> Floats:
    """Return a column of ones, and then the predictors in the order of the observations."""
    if np.ndim(slopes) == 2 and package_of(slopes) in ("pandas", "polars"):
        columns = [slopes[name] for name in slopes.columns]
    else:
        columns = [slopes] if np.ndim(slopes) == 1 else list(np.transpose(slopes))
    values = [numeric(per_observation(column, rows, "slopes"), "slopes") for column in columns]
    design = np.column_stack([np.ones(rows.layout.n_obs), *values])
    if len(bad := np.flatnonzero(~np.isfinite(design).all(axis=1))):
        raise InputError(
            f"slopes is missing or infinite at observation {rows.layout.listing(bad)}. Drop or "
            "correct it."
        )
    if len(values) > _MOST_SLOPES:
        raise InputError(
            f"There are {len(values)} slopes, and at most {_MOST_SLOPES} can be integrated out. "
            "Put the effects of the others into eta."
        )
    return design


def covariance_roots(sds: Floats, corr: Any) -> Floats:
    """Return a root of the effects' covariance matrix at each draw."""
    *draws, size = sds.shape
    values = numeric(corr, "corr").astype(np.float64)
    if values.ndim == 0 or (size == 2 and list(values.shape) == draws):
        values = np.where(np.eye(size), 1.0, values[..., None, None])
    if list(values.shape) not in ([size, size], [*draws, size, size]):
        raise InputError(
            f"corr is shaped {values.shape}. Give a matrix per draw: {(*draws, size, size)}."
        )
    spectrum, axes = np.linalg.eigh(np.nan_to_num(values))
    unit_diagonal = np.allclose(np.diagonal(values, axis1=-2, axis2=-1), 1, atol=1e-4)
    if not (unit_diagonal and np.allclose(values, values.mT, atol=1e-4) and spectrum.min() > -1e-4):
        raise InputError(
            "corr must be a correlation matrix at every draw. For a Cholesky factor L, pass L L'."
        )
    roots = sds[..., None] * axes * np.sqrt(np.maximum(spectrum, 0))[..., None, :]
    return roots.reshape(-1, size, size)


def _by_draw(values: Array, shape: tuple[int, ...]) -> Array:
    """Reshape anything that broadcasts against eta to (draws or 1, obs or 1)."""
    values = values.reshape((1,) * (len(shape) - values.ndim) + values.shape)
    if values.size > values.shape[-1]:
        values = np.broadcast_to(values, (*shape[:-1], values.shape[-1]))
    return values.reshape(-1, values.shape[-1])


def parameter(given: Any, name: str, samples: tuple[int, ...], rows: Observations) -> Array:
    """Return a parameter of the family as (draws or 1, obs or 1)."""
    shape = (*samples, rows.layout.n_obs)
    values = _in_order_of_rows(given, name, rows)
    padded = (1,) * (len(shape) - values.ndim) + values.shape
    broadcasts = len(padded) == len(shape) and all(
        ours in (1, theirs) for ours, theirs in zip(padded, shape, strict=True)
    )
    per_draw = values.shape == shape[:-1]
    if per_draw and broadcasts and values.size > 1:
        raise InputError(
            f"{name}, shaped {values.shape}, could be per draw or per observation. Give it as many "
            "axes as eta, with length 1 where it does not vary."
        )
    if not (per_draw or broadcasts):
        raise InputError(
            f"{name} is shaped {values.shape}. Give one per draw, {shape[:-1]}, or a shape that "
            f"broadcasts against eta's, {shape}."
        )
    return _by_draw(values[..., None] if per_draw else values, shape)


def _in_order_of_rows(given: Any, name: str, rows: Observations) -> Array:
    """Return a parameter's values. A last axis that has labels goes by them."""
    values, n_obs = numeric(given, name), rows.layout.n_obs
    if values.shape[-1:] != (n_obs,):
        return values
    *_, axis = layout_of(_samples_first(given)).variables[0].axes
    if axis.coords is None or axis.name in _SAMPLE_DIMS:
        return values
    if values.ndim == 1:
        return per_observation(given, rows, name)
    positions = pd.Series(np.arange(n_obs), index=axis.coords)
    return values[..., per_observation(positions, rows, name)]


def check_family(likelihood: Likelihood, arrays: Arrays) -> None:
    """Refuse parameters that the family lacks or needs, and values outside its range."""
    admitted, requirement = np.isfinite(arrays.y), Family.requirement
    if isinstance(likelihood, Family):
        if likelihood.categories in ("ordered", "unordered"):
            raise InputError(
                f"A {likelihood.name} model's parameters depend on its categories. Give its "
                "log-probability as a function, or fit it with heldout.fit."
            )
        kinds = dict.fromkeys(likelihood.given, "count") | dict(likelihood.extras)
        if kinds.keys() != arrays.params.keys():
            raise InputError(
                f"The {likelihood.name} family takes {listing(list(kinds)) or 'no parameters'}, "
                f"but was given {listing(list(arrays.params)) or 'none'}."
            )
        for name, values in arrays.params.items():
            _check_range(name, values, kinds[name])
        first = {name: values[0] for name, values in arrays.params.items()}
        admitted, requirement = likelihood.admits(arrays.y, first), likelihood.requirement
    if not admitted.all():
        bad = np.flatnonzero(~admitted)
        raise InputError(
            f"Each y must be {requirement}, but observation {arrays.layout.listing(bad[:1])} is "
            f"{arrays.y[bad[0]]:g}. Correct it, or choose another family."
        )


def _check_range(name: str, values: Array, kind: str) -> None:
    low, high = values.min(), values.max()
    valid, rule = low > 0 and high < np.inf, "finite and above 0"
    if kind == "count":
        valid = len(values) == 1 and is_count(values).all()
        rule = "whole, and the same in every draw"
    elif kind == "probability":
        valid, rule = low >= 0 and high < 1, "from 0 to below 1"
    if not valid:
        raise InputError(f"{name} must be {rule}, but ranges from {low:g} to {high:g}.")


def observation_layout(eta: Any, n_obs: int) -> Layout:
    """Return an xarray's labels, so that compare can pair the observations."""
    dims = [dim for dim in (eta.dims if _is_xarray(eta) else ()) if dim not in _SAMPLE_DIMS]
    if len(dims) != 1 or dims[0] not in eta.coords or eta.sizes[dims[0]] != n_obs:
        return Layout.of_shape(n_obs)
    return Layout((Variable((Axis(n_obs, str(dims[0]), as_coords(eta[dims[0]].values)),)),))


def _is_xarray(given: Any) -> bool:
    return package_of(given) == "xarray"


def _samples_first(given: Any) -> Any:
    if not _is_xarray(given):
        return given
    return given.transpose(*(dim for dim in _SAMPLE_DIMS if dim in given.dims), ...)


def _check_numeric(values: Array, name: str) -> None:
    if values.dtype.kind not in "biuf":
        raise InputError(f"{name} must be an array of numbers.")
