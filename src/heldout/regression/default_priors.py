"""The default priors of a regression: plain numbers, which are learnt from its rows.

They are priors on the linear predictor as a function, so they do not depend on how its columns are
coded. That of the coefficients is Zellner's (1986) g-prior, with far rows weighted down.
"""

import math
from collections.abc import Mapping

import numpy as np

from heldout.core.types import Floats, Indices
from heldout.families.family import Family
from heldout.regression.centring import independent_columns
from heldout.regression.formula.marginality import lower_columns
from heldout.regression.likelihood import Data
from heldout.regression.moments import moment_root
from heldout.regression.multilevel.terms import EffectTerm, SmoothTerm
from heldout.regression.priors import WIDTH, DefaultPriors, EffectPrior, centre_of, law_of
from heldout.regression.terms import ETA, LinearPredictor

RULE = 2
"""Raise this when the priors change, so that refits of saved fits keep to those they stored."""
# A smooth's SD is the size of its smoothest curve. Tighter ones need an SD far above the data's.
_SMOOTH_UNIT = 4.0
# Piironen and Vehtari (2017) expect five coefficients to matter in their examples.
_RELEVANT = 5


def learn_priors(
    predictors: Mapping[str, LinearPredictor],
    family: Family,
    data: Data,
    whole: Data,
    *,
    shrinkage: bool,
) -> DefaultPriors:
    """Return weak priors that are scaled to `data`, which may be only some rows of the `whole`.

    Where those lack a level, and so cannot scale its column, the predictors of all rows are used.
    """
    sizes, extras = scales_of(predictors, family, data)
    designs = (*data.matrices.values(), *data.loadings.values())
    if len(data) < len(whole) and not all(independent_columns(one).all() for one in designs):
        data = whole
    if family.categories == "unordered":
        sizes = dict.fromkeys(sizes, sizes[ETA])
    means, roots, effects = [], [], {}
    order: list[int] = []
    for name, predictor in predictors.items():
        (centre, scale), centring = sizes[name], predictor.centring
        has_constant = bool(centring.constant.any())
        if shrinkage and name == ETA:
            root, own = _for_shrinkage(data.matrices[name], predictor)
        else:
            root = moment_root(data.matrices[name], has_constant=has_constant)
            own = np.arange(len(root))
        order += (len(order) + own).tolist()
        means.append(centre * centring.constant)
        # With nothing to absorb the response's level, the slopes must be able to.
        roots.append(root / (scale if has_constant else math.hypot(scale, centre)))
        for term in predictor.effects:
            # A known covariance matrix has a scale of its own, which the SD multiplies.
            unit = 1 if term.correlation is None else math.sqrt(term.correlation.variance)
            effects[term.name] = _of_effects(term, data.loadings[term.name], scale / unit)
    if family.categories == "unordered" and not shrinkage:
        root = np.kron(_contrasts_root(len(roots)), roots[0]).astype(np.float64)
    else:
        root = np.zeros((len(order), len(order)))
        for block, end in zip(roots, np.cumsum(list(map(len, roots))), strict=True):
            root[end - len(block) : end, end - len(block) : end] = block
    fields = (term for predictor in predictors.values() for term in predictor.fields)
    decays = {term.decay: term.default_prior for term in fields}
    return DefaultPriors(
        RULE,
        WIDTH,
        np.concatenate(means),
        root,
        np.array(order),
        extras,
        effects,
        _RELEVANT,
        decays,
    )


def scales_of(
    predictors: Mapping[str, LinearPredictor], family: Family, data: Data
) -> tuple[dict[str, tuple[float, float]], dict[str, tuple[str, float]]]:
    """Return each linear predictor's centre and scale, and each other parameter's law and unit."""
    y, offset, given = data.y, data.offsets[ETA], data.given
    scale = family.scale(y, offset, given)
    # Under a log link the noise keeps the response's units, while eta has none.
    noise = scale if family.in_response_units or family.on_log_scale else float(y.std() or 1)
    sizes, extras = {ETA: (family.centre(y, offset, given), scale)}, {}
    for extra in family.extras:
        if extra.name in predictors:
            sizes[extra.name] = centre_of(extra, noise), 1.0
        elif extra.name not in given:
            extras[extra.name] = law_of(extra, noise)
    return sizes, extras


def _for_shrinkage(matrix: Floats, predictor: LinearPredictor) -> tuple[Floats, Indices]:
    """Return a root that keeps the slopes apart, as a horseshoe needs, and its triangular order.

    Whitening would spread each effect over all columns. So a column only loses its regression on
    the constant and on terms of lower order, such as x for x^2, and is then scaled to an SD of 1.
    """
    constant, lower = predictor.centring.constant, lower_columns(predictor.design)
    slopes, has_constant = constant == 0, bool(constant.any())
    ones = np.ones((len(matrix), int(has_constant)))
    sds, regressions = 1 / np.where(slopes, 1, np.abs(constant)), np.zeros((len(lower),) * 2)
    for j in np.flatnonzero(slopes):
        columns = np.r_[lower[j][slopes[lower[j]]], j]
        # The levels of a factor that stands in for the intercept are of lower order too.
        if not slopes[lower[j]].all():
            columns = np.r_[np.flatnonzero(~slopes)[1:], columns]
        kept = independent_columns(np.hstack([ones, matrix[:, columns]]))[ones.shape[1] :]
        columns = columns[kept] if kept[-1] else columns[-1:]
        root = moment_root(np.hstack([ones, matrix[:, columns]]), has_constant=has_constant)
        fitted = np.linalg.solve(root[:-1, :-1], root[:-1, -1])
        sds[j], regressions[columns[:-1], j] = root[-1, -1], fitted[ones.shape[1] :]
        regressions[:, j] += fitted[0] * constant if has_constant else 0
    order = np.lexsort(([len(own) for own in lower], slopes))
    square, root = np.ix_(order, order), np.empty_like(regressions)
    root[square] = np.linalg.inv(np.eye(len(order)) - np.triu(regressions[square]))
    return sds[:, None] * root, order


def _contrasts_root(n_contrasts: int) -> Floats:
    """Return the precision's root for log odds against one category, whichever that is.

    Each category has coefficients of its own with variance 1/2, so contrasts have correlation 1/2.
    """
    return np.linalg.cholesky(np.linalg.inv((np.eye(n_contrasts) + 1) / 2)).T


def _of_effects(term: EffectTerm, loadings: Floats, scale: float) -> EffectPrior:
    if isinstance(term, SmoothTerm):
        return EffectPrior(_SMOOTH_UNIT * scale, np.eye(term.size), joint=False)
    if term.correlations:
        root = moment_root(loadings, has_constant=term.has_constant)
        if term.has_constant:
            # Turn the whitened columns so that the last is the constant, whatever the coding. Its
            # partial correlations are then independent of the slopes' under the prior.
            constant = root @ np.linalg.lstsq(loadings, np.ones(len(loadings)))[0]
            turn = np.linalg.qr(constant[:, None], mode="complete").Q
            root = turn.T[::-1] @ root
        return EffectPrior(scale, term.basis @ np.linalg.inv(root), joint=True)
    # Independent effects are tied to their own columns, as they would be in separate terms.
    columns = (loadings @ np.linalg.inv(term.basis)).T
    sizes = [moment_root(column[:, None], has_constant=False)[0, 0] for column in columns]
    return EffectPrior(scale, np.diag(1 / np.array(sizes)), joint=False)
