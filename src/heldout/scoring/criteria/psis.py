"""Importance weights for any log ratios."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.logspace import log_mean_exp, log_sum_exp
from heldout.core.pareto import k_threshold
from heldout.core.smoothing import smooth_rows, tiles
from heldout.core.types import Floats
from heldout.support.errors import InputError, check_choice, warn
from heldout.support.progress import working


@dataclass(frozen=True, eq=False)
class ImportanceWeights:
    """Normalised importance weights, with their diagnostics."""

    log_weights: Floats
    """Shaped like the log ratios. The weights sum to 1 over the draws."""
    pareto_k: Any
    """One for each column, or a number for a single column. The same holds for `ess`."""
    ess: Any
    k_threshold: float

    @property
    def reliable(self) -> bool:
        return bool(np.all(self.pareto_k <= self.k_threshold))


@working("Smoothing the weights")
def psis(
    log_ratios: ArrayLike, *, r_eff: ArrayLike = 1.0, method: str = "psis"
) -> ImportanceWeights:
    """Stabilise importance ratios, and say whether they can be trusted.

    Args:
        log_ratios: shaped (draw,), (draw, column) or (chain, draw, *column). -inf is no weight.
        r_eff: the relative efficiency of the draws, one number or one per column.
        method: "psis" smooths the tail (Vehtari et al. 2024), "tis" truncates the ratios at
            sqrt(S) times their mean (Ionides 2008), and "is" only normalises them. `pareto_k`
            describes the raw ratios in every case.
    """
    check_choice("method", method, ("psis", "tis", "is"))
    values: Any = np.ma.asarray(log_ratios)
    if values.dtype.kind not in "iuf" or values.ndim == 0 or values.size == 0:
        raise InputError("log_ratios must be an array of numbers, with the draws first.")
    columns_shape = values.shape[1 if values.ndim < 3 else 2 :]
    ratios = values.astype(np.float64).filled(np.nan).reshape(-1, math.prod(columns_shape))
    _check(ratios)
    efficiency = np.asarray(r_eff)
    if (
        efficiency.dtype.kind not in "iuf"
        or efficiency.size not in (1, ratios.shape[1])
        or not np.all((efficiency > 0) & (efficiency < np.inf))
    ):
        raise InputError("r_eff must be one positive number, or one for each column.")
    efficiency = np.broadcast_to(efficiency.ravel(), ratios.shape[1])

    log_weights, pareto_k = np.empty_like(ratios), np.empty(ratios.shape[1])
    for tile in tiles(*ratios.T.shape):
        rows = np.ascontiguousarray(ratios.T[tile])
        log_weights.T[tile], pareto_k[tile], _ = smooth_rows(rows, efficiency[tile])
    if method != "psis":
        cap = log_mean_exp(ratios) + math.log(len(ratios)) / 2 if method == "tis" else np.inf
        log_weights = np.minimum(ratios, cap)
        log_weights -= log_sum_exp(log_weights)

    threshold = k_threshold(len(ratios))
    ess = efficiency / np.exp(2 * log_weights).sum(axis=0)
    if (pareto_k > threshold).any():
        warn(
            f"Pareto k is above {threshold:.2f} for {(pareto_k > threshold).sum():,} of "
            f"{len(pareto_k):,} columns, at worst {pareto_k.max():.2f}. Estimates from those "
            "weights are not reliable; draw from a proposal nearer the target."
        )
    return ImportanceWeights(
        log_weights.reshape(values.shape),
        pareto_k.reshape(columns_shape)[()],
        ess.reshape(columns_shape)[()],
        threshold,
    )


def _check(ratios: Floats) -> None:
    if len(invalid := np.argwhere(~(ratios < np.inf))):
        draw, column = invalid[0]
        raise InputError(
            f"The log ratio at draw {draw}, column {column} (counting from 0) is "
            f"{ratios[draw, column]}. Each must be a number or -inf."
        )
    if len(empty := np.flatnonzero(ratios.max(axis=0) == -np.inf)):
        raise InputError(f"Every log ratio of column {empty[0]} is -inf, so no draw has weight.")
