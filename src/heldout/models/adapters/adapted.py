"""What the adapters share: a compiled model gives all observations at once, for some points."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from heldout.core.types import Array, Floats, Indices
from heldout.models.model import Model
from heldout.results.layout import Layout
from heldout.sources.loglik import LogLik
from heldout.sources.spill import Spill
from heldout.support.errors import InputError
from heldout.support.wording import listing

_BATCH_VALUES = 2**22


class Adapted(Model):
    def __init__(self, *, layout: Layout, **parts: Any) -> None:
        super().__init__(n_obs=layout.n_obs, **parts)
        self.layout = layout

    def to_loglik(self) -> LogLik:
        """Evaluate each draw once, not once for every block of observations."""
        everything = np.arange(self.n_obs)
        with Spill(self.n_obs).filling() as spill:
            for points in batches(self.flat_points, self.n_obs):
                spill.add_band([self.log_lik(points, everything)])
        return replace(super().to_loglik(), fetch=spill)


def batch_size(width: int) -> int:
    """How many points to evaluate at once, when each yields `width` values."""
    return max(_BATCH_VALUES // width, 1)


def batches(points: Floats, width: int) -> Iterator[Floats]:
    size = batch_size(width)
    return (points[start : start + size] for start in range(0, len(points), size))


def in_batches(evaluate: Callable[[Floats], Array], points: Floats, width: int) -> Floats:
    return np.concatenate([evaluate(batch) for batch in batches(points, width)], dtype=np.float64)


def omitted_mask(kept: Indices, n_obs: int) -> Floats:
    mask = np.ones(n_obs)
    mask[kept] = 0
    return mask


def chosen_variables(observed: Sequence[str], var: str | Sequence[str] | None) -> list[str]:
    if not observed:
        raise InputError(
            "The model has no observed variable, so nothing to predict. Pass the data as it was "
            "passed for sampling; a likelihood added as a potential or factor needs heldout.Model."
        )
    names = list(observed) if var is None else [var] if isinstance(var, str) else list(var)
    if (var is None and len(names) > 1) or not names or not set(names) <= set(observed):
        raise InputError(
            f"The model observes {listing([repr(name) for name in observed], most=20)}. Choose "
            "with var=; a list of names joins them as separate observations."
        )
    return list(dict.fromkeys(names))


def observed_data(values: Sequence[Array], layout: Layout) -> Array | None:
    """A value per observation, or a row for those of a multivariate distribution."""
    sizes = [variable.n_obs for variable in layout.variables]
    if any(part.size % size for part, size in zip(values, sizes, strict=True)):
        return None
    rows = [part.reshape(size, -1) for part, size in zip(values, sizes, strict=True)]
    if len({part.shape[1] for part in rows}) > 1:
        return None
    y = np.concatenate(rows)
    return y[:, 0] if y.shape[1] == 1 else y


def common_measure(discrete: Sequence[bool]) -> str | None:
    return "mass" if all(discrete) else None if any(discrete) else "density"


def discrete_parameter(name: str) -> InputError:
    if (whole := name.removesuffix("_unobserved")) != name:
        return InputError(
            f"The missing values of {whole!r} were imputed, and discrete draws cannot be moved. "
            "Drop those rows and sample again, or score the pointwise log-likelihood itself."
        )
    return InputError(
        f"The parameter {name!r} is discrete, so its draws cannot be moved. Marginalise it, or "
        "score the pointwise log-likelihood itself, which needs no model."
    )
