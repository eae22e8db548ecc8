"""Which parameters a model's `log_prior` reads, and so which priors a power of it can check."""

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.models.capabilities import UnscaledPriors
from heldout.models.model import Model
from heldout.results.finding import Finding
from heldout.support.errors import InputError
from heldout.support.wording import listing

# So many points are evaluated at once.
_AT_ONCE = 256


def log_prior_at(model: Model, points: Floats) -> Floats:
    assert model.log_prior is not None
    values = np.asarray(model.log_prior(points), dtype=np.float64)
    if not np.isfinite(values).all():
        raise InputError("log_prior is not finite at every draw. Check the model's prior.")
    return values


def read_by_prior(model: Model) -> Indices:
    """Return the coordinates that `log_prior` depends on.

    Ranges of coordinates are moved together, and halved while that changes the prior. So thousands
    of group effects, which it does not read, cost only a few evaluations.
    """
    point, other = model.flat_points[0], model.flat_points.mean(axis=0)
    unmoved, found = log_prior_at(model, point[None]), []
    waiting = [np.arange(model.n_params)]
    while waiting:
        ranges, waiting = waiting[:_AT_ONCE], waiting[_AT_ONCE:]
        moved = np.tile(point, (len(ranges), 1))
        for row, own in zip(moved, ranges, strict=True):
            row[own] = other[own]
        for own, change in zip(ranges, log_prior_at(model, moved) - unmoved, strict=True):
            if abs(change) > 1e-9 and len(own) == 1:
                found.append(own[0])
            elif abs(change) > 1e-9:
                waiting += np.array_split(own, 2)
    return np.sort(np.array(found, dtype=np.intp))


def parameter_names(model: Model) -> tuple[str, ...]:
    return model.names or tuple(f"theta[{j}]" for j in range(model.n_params))


def unscaled_finding(model: Model) -> Finding | None:
    """Name the parameters whose prior no power of `log_prior` changes, if there are any."""
    effects, flat = model.unscaled_priors() if model.unscaled_priors else _unread(model)
    sentences = []
    if effects:
        sentences.append(
            f"The distribution of {listing(effects)} was taken to be part of the model, like that "
            "of group effects, and was not scaled."
        )
    if flat:
        sentences.append(
            f"The prior that was scaled is flat in {listing(flat)}, so this check cannot see "
            "whether any bounds there matter."
        )
    return Finding("unscaled_priors", " ".join(sentences)) if sentences else None


def _unread(model: Model) -> UnscaledPriors:
    """Name the parameters that are computed only from coordinates that the prior does not read."""
    point, other = model.flat_points[0], model.flat_points.mean(axis=0)
    is_read = np.isin(np.arange(model.n_params), read_by_prior(model))
    points = np.array([point, np.where(is_read, other, point), np.where(is_read, point, other)])
    values = np.asarray(model.constrain(points)) if model.constrain else points
    with_read, with_unread = ~np.isclose(values[1:], values[0], rtol=1e-12, atol=0)
    names = np.array(parameter_names(model))[with_unread & ~with_read]
    return UnscaledPriors(effects=(), flat=tuple(names.tolist()))
