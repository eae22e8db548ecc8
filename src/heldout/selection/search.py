"""Choosing among many predictors, by a projection-predictive search that is cross-validated."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

from heldout.core.totals import standard_error
from heldout.core.verdicts import SMALL_DIFFERENCE
from heldout.regression.fit import Fit
from heldout.regression.fitting import learn_all
from heldout.regression.refitting import is_overshrunk, without_shrinkage
from heldout.regression.regression import Regression
from heldout.regression.samplers.settings import Settings
from heldout.results.finding import Finding
from heldout.results.search import SearchPath, SearchStep
from heldout.scoring.assembly import warn_of_doubts
from heldout.scoring.criteria.loo import loo_score
from heldout.scoring.default_prior import checking_default_prior
from heldout.scoring.options import Options
from heldout.selection.candidates import Candidates
from heldout.selection.findings import search_findings
from heldout.selection.forward import forward, stand_ins
from heldout.selection.multilevel import projector_for
from heldout.selection.projection import Projector, check_family, check_projectable
from heldout.selection.reference import Reference
from heldout.selection.submodel import Submodels
from heldout.selection.suggestion import suggested_size
from heldout.selection.validation import SearchTask, Validation
from heldout.support.errors import InputError
from heldout.support.progress import working
from heldout.support.running import Running
from heldout.support.seeds import settled_seed

# These defaults are given in the docstring of `search`.
_USUAL_STEPS = 20
_USUAL_FOLDS = 10
_USUAL_DRAWS = 500
# The order of the terms rests on a mean, for which this many draws are enough.
_SEARCHED_DRAWS = 500
# With fewer, the default folds would be empty.
_FEWEST_ROWS = _USUAL_FOLDS


@working("Searching")
def search(
    reference: str | Fit,
    data: Any = None,
    *,
    family: str | None = None,
    keep: str | Iterable[str] | None = None,
    max_size: int | None = None,
    k: int = _USUAL_FOLDS,
    draws: int | None = None,
    sheet: str | None = None,
    seed: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> SearchPath:
    """Find the few terms that predict about as well as all of them together.

    A reference with every term is fitted first. Terms then enter one at a time, by how close they
    bring a submodel to the reference's predictions (Piironen, Paasiniemi and Vehtari 2020). All of
    that is repeated in each fold, so the elpd is not flattered by the choosing.

    Args:
        reference: a formula with all the candidate terms, such as "y ~ .", which is fitted with
            the shrinkage prior unless that hides real effects. Or a `Fit`, and then no data or
            family are given.
        data: a table, as for `heldout.fit`.
        family: gaussian (the default), student, bernoulli, binomial, poisson, negbin or gamma.
        keep: terms that every submodel has. They count towards its size.
        max_size: the most terms in a submodel; by default 20 besides those that are kept.
        k: the number of folds.
        draws: kept from each of the reference's four chains; by default 500.
        sheet: as for `heldout.fit`.
        seed: of the folds and the draws. By default it is that of a `Fit`, or a fresh one.
        executor: runs the folds, for example a Dask client or a pool of processes.
        progress: whether to show it. By default long work does, in a terminal or a notebook.

    >>> import numpy as np
    >>> a, b, c, noise = np.random.default_rng(1).normal(size=(4, 60))
    >>> search("y ~ .", {"a": a, "b": b, "c": c, "y": 2 * b + noise}, k=3, seed=1).formula
    'y ~ b'
    """
    if isinstance(reference, Fit):
        if not (data is None and family is None and draws is None and sheet is None):
            raise InputError(
                "A fitted reference has its own data, family and draws. Leave those out."
            )
    elif not isinstance(reference, str) or data is None:
        raise InputError(
            "search takes a formula and a table, as in search('y ~ .', data), or the result of "
            "heldout.fit."
        )
    running = Running(executor=executor, progress=progress)
    if isinstance(reference, str):
        regression = reference_regression(reference, data, family or "gaussian", {"sheet": sheet})
        fit = None
    else:
        regression, fit = reference.regression, reference
        seed = fit.seed if seed is None else seed
    return search_among(
        regression, fit, running, keep=keep, max_size=max_size, k=k, draws=draws, seed=seed
    )


def reference_regression(
    formula: str, data: Any, family: str, hints: Mapping[str, Any]
) -> Regression:
    """Learn the formula with the shrinkage prior. `hints` are for the reader of the table."""
    check_family(family)
    remark = "Every submodel is fitted to the same other rows."
    models = [(formula, family, None)]
    return learn_all(data, models, None, None, remark, shrinkage=True, **hints)[0]


def search_among(
    regression: Regression,
    fit: Fit | None,
    running: Running,
    *,
    keep: str | Iterable[str] | None,
    max_size: int | None,
    k: int,
    draws: int | None,
    seed: int | None,
) -> SearchPath:
    """Search a regression's terms. Without a `fit`, it is sampled once the options are checked."""
    check_projectable(regression)
    candidates, n_rows = Candidates.of(regression), len(regression.rows)
    seed = settled_seed(seed)
    kept = candidates.kept(keep)
    max_size = _settled_size(max_size, len(kept), len(candidates.terms))
    _check_folds(k, n_rows)
    draws = _USUAL_DRAWS if draws is None else draws
    settings = Settings.of(draws=draws, seed=seed, progress=running.progress)
    is_given, fit = fit is not None, fit or Fit(regression, settings)
    reference, projector = _prepared(fit, seed)
    overshrunk = is_overshrunk(regression, reference.points)
    if overshrunk and not is_given and (plain := without_shrinkage(regression)):
        regression, fit = plain, Fit(plain, settings)
        reference, projector = _prepared(fit, seed)

    order, fits = forward(projector, candidates, kept, max_size)
    validation = SearchTask(reference, candidates, kept, max_size).cross_validate(k, seed, running)
    steps = tuple(
        _step(size, candidates.formula(order[:size]), validation, projector.loss_bound(submodel))
        for size, submodel in enumerate(fits, len(kept))
    )
    path = SearchPath(
        order=order,
        steps=steps,
        suggested_size=suggested_size(steps),
        terms=tuple(candidates.terms),
        fold_orders=tuple(fold.order for fold in validation.folds),
        reference_formula=regression.formula,
        reference_elpd=float(validation.reference.pointwise.sum()),
        reference_se=standard_error(validation.reference.pointwise),
        shrinkage=regression.shrinkage,
        family=regression.family.name,
        n_obs=n_rows,
        seed=seed,
        submodels=Submodels(regression, reference, candidates, len(fit.points)),
    )
    chosen = path.suggested
    substitutes = {
        term: stand_ins(projector, candidates, chosen, term) for term in chosen[len(kept) :]
    }
    absorbed = _absorbed(reference, candidates, chosen)
    findings = search_findings(path, validation, substitutes, absorbed, overshrunk=overshrunk)
    path = replace(path, findings=(*fit.findings, *_of_default_prior(fit, running), *findings))
    warn_of_doubts(path.findings, "This search is not reliable.")
    return path


def _of_default_prior(fit: Fit, running: Running) -> list[Finding]:
    """Return a finding if the default priors move the reference's elpd, and so every submodel's.

    A horseshoe that is too tight has been replaced or doubted already.
    """
    if fit.regression.shrinkage:
        return []
    scorer = partial(loo_score, options=Options(repair=False, threads=running.threads))
    score = scorer(fit)
    added = checking_default_prior(score, fit, scorer).findings[len(score.findings) :]
    return [replace(one, message=f"The reference, with all terms: {one.message}") for one in added]


def _prepared(fit: Fit, seed: int) -> tuple[Reference, Projector]:
    """Return a fit as a reference, and a projector of enough of its draws to order the terms."""
    reference = Reference.of(fit, seed)
    thinning = math.ceil(len(reference.points) / _SEARCHED_DRAWS)
    return reference, projector_for(replace(reference, points=reference.points[::thinning]))


def _absorbed(reference: Reference, candidates: Candidates, chosen: Sequence[str]) -> list[str]:
    """Return the terms with clear effects that are left out because group effects replace them."""
    if reference.group_model is None:
        return []
    left = (term for term in candidates.terms.values() if term.label not in chosen)
    return [
        term.label
        for term in left
        if len(term.columns) and reference.evidence_for(term.columns) > SMALL_DIFFERENCE
    ]


def _step(size: int, formula: str, validation: Validation, loss_bound: float) -> SearchStep:
    estimate = validation.by_size[size]
    elpd, se = float(estimate.pointwise.sum()), standard_error(estimate.pointwise)
    return SearchStep(size, formula, elpd, se, *estimate.minus(validation.reference), loss_bound)


def _settled_size(max_size: int | None, n_kept: int, n_terms: int) -> int:
    """Return the largest size to search to, from the user's `max_size` or the default."""
    if n_terms == n_kept:
        raise InputError(
            "There are no terms to choose among. Give the formula all the candidates, as in "
            "y ~ ., and keep only some."
        )
    if max_size is None:
        return min(n_kept + _USUAL_STEPS, n_terms)
    if isinstance(max_size, bool) or not isinstance(max_size, Integral) or max_size <= n_kept:
        kept = ", since kept terms count too" * (n_kept > 0)
        raise InputError(
            f"max_size must be a whole number of {n_kept + 1} or more{kept}, not {max_size!r}."
        )
    return min(int(max_size), n_terms)


def _check_folds(k: int, n_rows: int) -> None:
    if n_rows < _FEWEST_ROWS:
        raise InputError(
            f"A search needs {_FEWEST_ROWS} complete rows or more, and there are {n_rows}. Leave "
            "out any columns with many missing values."
        )
    if not isinstance(k, Integral) or not 2 <= k <= n_rows:
        raise InputError(f"k must be a whole number of folds from 2 to {n_rows:,}, not {k!r}.")
