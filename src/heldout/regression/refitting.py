"""The variants of a regression that scores fit: with wider priors, or learnt from fewer rows."""

from dataclasses import replace

import numpy as np

from heldout.core.triangles import triangle_of
from heldout.core.types import Floats, Indices
from heldout.regression.default_priors import RULE, learn_priors
from heldout.regression.formula.knots import places_knots
from heldout.regression.likelihood import EVERY
from heldout.regression.regression import Regression
from heldout.regression.terms import ETA
from heldout.support.errors import InputError

WIDENING = 4.0
"""This leaves a sixteenth of a normal prior's pull, and yet a proper posterior to sample."""
# A share of a direction's sum of squares that is this near 1 is all of it.
_ALL = 1 - 1e-8
# A prior this much wider costs 0.4 of elpd for a coefficient that no data inform, and otherwise
# next to nothing. Random folds seldom change a prior by as much.
_ALIKE = 1.5
# A mean linear predictor needs no more draws, and a smaller gain in elpd is not reported.
_SOME_DRAWS, _NOTICED_GAIN = 100, 2


def widened(regression: Regression, factor: float = WIDENING) -> Regression:
    """Return the regression with wider default priors. Its points mean the same as before."""
    defaults = regression.default_priors
    return replace(regression, default_priors=replace(defaults, width=factor * defaults.width))


def log_widening(regression: Regression, points: Floats) -> Floats:
    """Return the log ratio of the wider prior to the regression's own, up to a constant."""
    wider, own = (one.parameters.log_prior(points) for one in (widened(regression), regression))
    return wider - own


def informs_alone(regression: Regression, sets: Indices) -> bool:
    """Say whether the rows of one set are all that inform some combination of coefficients.

    `sets` numbers each row's set. Priors of the user's, or a horseshoe, are there for such cases.
    """
    if regression.prior_sd is not None or regression.shrinkage:
        return False
    for matrix in regression.data.matrices.values():
        # Forming Q itself takes several times as long for a tall table.
        basis = matrix @ np.linalg.inv(triangle_of(matrix))
        # The leverages add up to the number of columns, so few sets have a whole unit of them.
        for one in np.flatnonzero(np.bincount(sets, np.vecdot(basis, basis)) > _ALL):
            own = basis[sets == one]
            if np.linalg.eigvalsh(own.T @ own)[-1] > _ALL:
                return True
    return False


def is_overshrunk(regression: Regression, points: Floats) -> bool:
    """Say whether the horseshoe hides effects that the data show, given (n, dim) posterior draws.

    That happens where columns are nearly collinear and their difference matters. The gain from
    freeing all the coefficients is estimated by a score test at the mean linear predictor, and must
    exceed the penalty of the corrected AIC (Hurvich and Tsai 1989) by the least that is noticed.
    """
    data, matrix = regression.data, regression.data.matrices[ETA]
    n_rows, n_columns = matrix.shape
    if not regression.shrinkage or n_columns + 1 >= n_rows:
        return False
    values = regression.posterior.parameters.values(points[:: max(len(points) // _SOME_DRAWS, 1)])
    y, eta, params = data.terms(values, EVERY)
    typical = {name: one.mean(axis=0) if one.ndim > 1 else one for name, one in params.items()}
    slopes = regression.family.slope(y, eta.mean(axis=0), typical)
    # The outer product of the rows' scores is their variance in any family, overdispersed or not.
    scores = slopes[:, None] * matrix / np.linalg.norm(matrix, axis=0).clip(min=1e-300)
    statistic = (scores @ np.linalg.lstsq(scores, np.ones(n_rows))[0]).sum()
    penalty = n_columns * n_rows / (n_rows - n_columns - 1)
    return bool(statistic / 2 - penalty > _NOTICED_GAIN)


def without_shrinkage(regression: Regression) -> Regression | None:
    """Return the regression with the plain default priors, or None if its columns are collinear."""
    try:
        plain = Regression.learn(regression.specification, regression.rows, regression.row_findings)
        plain = widened(plain, regression.default_priors.width / plain.default_priors.width)
        return plain.with_priors(regression.prior_sd, regression.priors)
    except InputError:
        return None


def can_relearn(regression: Regression) -> bool:
    """Say whether its priors follow today's rule. A fit that was saved under another keeps them."""
    return regression.default_priors.rule == RULE


def has_knots(regression: Regression) -> bool:
    """Say whether the rows have placed the knots of some spline."""
    return any(map(places_knots, regression.specification.formulas.values()))


def relearnt(regression: Regression, training: Indices, n_rows: int) -> Regression:
    """Return the regression of the first `n_rows`, with the knots and priors of `training` rows."""
    rows, first = regression.rows, np.arange(n_rows)
    learnt = Regression.learn(
        regression.specification, rows, shrinkage=regression.shrinkage, training=training
    ).with_survey(regression.survey)
    return replace(
        learnt.with_priors(regression.prior_sd, regression.priors),
        rows=replace(rows, used=rows.used[first]),
        y=learnt.y[first],
        # It is only scored, for which the weights in its data are all that it needs.
        survey=None,
        data=learnt.data.take(first),
        default_priors=replace(learnt.default_priors, width=regression.default_priors.width),
    )


def priors_differ(regression: Regression, training: Indices) -> bool:
    """Say whether these rows alone would give default priors unlike the regression's own."""
    whole, data = regression.default_priors, regression.data
    # Rows that are all alike set no scale, so that the whole table's must serve.
    if np.ptp(data.y[training] - data.offsets[ETA][training]) == 0:
        return False
    own = learn_priors(
        regression.predictors,
        regression.family,
        data.take(training),
        data,
        shrinkage=regression.shrinkage,
    )
    ratios = [own.extras[name][1] / unit for name, (_, unit) in whole.extras.items()]
    for name, (scale, root, _) in whole.effects.items():
        other = own.effects[name]
        ratios += list(np.linalg.svdvals(np.linalg.solve(scale * root, other.scale * other.root)))
    if regression.prior_sd is None:
        ratios += list(np.linalg.svdvals(own.root @ np.linalg.inv(whole.root)))
        ratios.append(1 + np.linalg.norm(own.root @ (own.means - whole.means)) / whole.width)
    return bool((np.abs(np.log(ratios)) > np.log(_ALIKE)).any())
