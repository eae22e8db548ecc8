"""Recognising data that were reduced to single numbers before the model saw them."""

import re
from collections.abc import Collection, Iterable

import numpy as np

from heldout.core.types import Array

_LOGARITHM = re.compile("log|softplus|gammaln|lgamma", re.IGNORECASE)
_IN_ANY_FORMULA = (0, 0.5, 1, 2)


def holds_total(
    constants: Iterable[Array],
    operations: Iterable[str],
    parameter_lengths: Collection[int],
    *,
    y: Array | None,
    n_obs: int,
) -> bool:
    """Tell whether a term that was written by hand holds a total of some observations.

    A normalising constant holds their number, and a Jacobian or a likelihood in sufficient
    statistics holds a sum of their values. Such a term would otherwise pass for a prior.

    Args:
        constants: the term's fixed numbers. An array counts by its sum, as of totals by group.
        operations: the names of the functions that it calls.
        parameter_lengths: the lengths of the parameters that it reads.
        y: the observed values, if they are known.
        n_obs: the number of observations.
    """
    totals = [] if y is None else _sums(y[np.isfinite(y)].astype(np.float64))
    # A round count is a likely weight of a plain penalty too, and a prior of an effect for each
    # observation has a normalising constant of its own.
    if any(map(_LOGARITHM.search, operations)) and n_obs not in parameter_lengths:
        totals.append(n_obs)
    telling = [abs(total) for total in totals if not np.isclose(abs(total), _IN_ANY_FORMULA).any()]
    with np.errstate(invalid="ignore"):
        held = np.abs([np.sum(constant, dtype=np.float64) for constant in constants])
    return bool(np.isclose(held[:, None], telling, rtol=1e-4).any())


def looks_computed(
    constants: Iterable[Array], operations: Iterable[str], parameter_lengths: Collection[int]
) -> bool:
    """Tell whether a term's single numbers look computed from data, and not typed into a prior.

    Such a number has more digits than anyone types, or is a count in a term with a logarithm.
    """
    singles = np.abs([one.flat[0] for one in constants if one.size == 1], dtype=np.float64)
    singles = singles[np.isfinite(singles) & (singles > 0)]
    counts = singles[(singles % 1 == 0) & (singles > 2) & ~np.isin(singles, [*parameter_lengths])]
    if len(counts) and any(map(_LOGARITHM.search, operations)):
        return True
    # A typed number may have been inverted, squared or logged, and pi may have gone into it.
    with np.errstate(over="ignore"):
        forms = np.array([singles, singles**2, np.exp(singles), np.exp(2 * singles)])
    forms = np.concatenate([forms, forms / np.pi, forms * np.pi])
    return not all(any(map(_is_typed, [*each, *(1 / each)])) for each in forms.T)


def _is_typed(number: float) -> bool:
    return bool(0 < number < np.inf and abs(float(f"{number:.3g}") / number - 1) < 2e-7)


def _sums(y: Array) -> list[float]:
    return [y.sum(), np.square(y).sum(), np.square(y - y.mean()).sum(), np.log(y[y > 0]).sum()]
