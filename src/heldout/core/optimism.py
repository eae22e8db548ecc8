"""How much the highest of many scores is flattered by having been chosen as the highest."""

import math

import numpy as np

from heldout.core.types import Floats

# The result then has a Monte Carlo error of a few percent of the models' standard errors.
_N_REPLICATES = 4000
# Among models that predict alike, cross-validated terms are correlated, and their total has about
# twice the variance that se_diff states (Sivula et al. 2025).
_UNDERSTATEMENT = math.sqrt(2)


def winners_optimism(gaps: Floats, differences: Floats, errors: Floats) -> float:
    """Return the expected error of the winner's elpd, beyond the error that all the models share.

    It is a parametric bootstrap: the differences get normal noise with their own errors and
    correlations, and the noise of whichever model then wins is averaged. A model far behind never
    wins, and near copies count as one.

    Args:
        gaps: each model's pointwise differences from the best, as (observation, model).
        differences: their totals.
        errors: the standard errors of those totals.
    """
    root = np.linalg.qr(gaps - gaps.mean(axis=0), mode="r")
    lengths = np.linalg.norm(root, axis=0)
    root *= _UNDERSTATEMENT * errors / np.where(lengths > 0, lengths, 1)
    # The seed is fixed, so that a ranking always reads the same.
    noise = np.random.default_rng(0).standard_normal((_N_REPLICATES // 2, len(root))) @ root
    noise = np.concatenate([noise, -noise])
    winners = (differences + noise).argmax(axis=1)
    return float(noise[np.arange(len(noise)), winners].mean())
