"""Ranking models by their marginal likelihoods."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from heldout.comparison.bayes_factors.evidence import Marginal, checked_model
from heldout.comparison.bayes_factors.widths import WIDTHS, Widths
from heldout.comparison.entries import attributed, named_sources
from heldout.core.logspace import softmax
from heldout.core.types import Floats
from heldout.models.model import Model
from heldout.results.comparison import Entry
from heldout.results.evidence import STRONG, BayesFactor, BayesFactors
from heldout.results.finding import Finding
from heldout.results.lineup import lined_up
from heldout.results.score import Pointwise, Score
from heldout.scoring.assembly import assemble
from heldout.scoring.options import Options
from heldout.scoring.prepare import prepare
from heldout.support.errors import InputError, check_choice, concerning, warn_quoting
from heldout.support.progress import tracking, working
from heldout.support.seeds import settled_seed
from heldout.support.wording import listing


@working("Computing Bayes factors")
def bayes_factors(
    models: Any, seed: int | None = None, *, log_jacobian: Mapping[str, ArrayLike] | None = None
) -> BayesFactors:
    """Rank models by their marginal likelihoods, and show how that depends on the priors' widths.

    Each model is set against the best. The priors of the parameters that only one of the two has
    are then stretched, from a quarter to four times their width; if both have the same, those of
    all. A model is "worse" only if the factor against it stays above 10 throughout.

    This asks which model, with its priors, made the data more probable. To ask which will predict
    better, use `compare`.

    Args:
        models: a dict of models by name, each as for `evidence`. They must be of the same data.
        seed: the same seed gives the same result.
        log_jacobian: as for `evidence`, in a dict by the names of the models that need one.

    >>> import heldout as ho
    >>> counts = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 2, 2, 6, 9, 14]}
    >>> fits = [ho.fit(f, counts, family="poisson", prior_sd=1, seed=1) for f in ("y ~ 1", "y ~ x")]
    >>> factors = ho.bayes_factors(fits, seed=1)
    >>> factors.best, factors["y ~ 1"].verdict
    ('y ~ x', 'worse')
    """
    sources, seed = named_sources(models), settled_seed(seed)
    if len(sources) < 2:
        raise InputError("A Bayes factor needs two models or more. For one, use evidence.")
    if not isinstance(jacobians := {} if log_jacobian is None else log_jacobian, Mapping):
        raise InputError('log_jacobian must be a dict by model, such as {"logged": -np.log(y)}.')
    for name in jacobians:
        check_choice("Each key of log_jacobian", name, sources)
    checked, outcomes = {}, {}
    for name, source in sources.items():
        with concerning(f"Model {name!r}"):
            checked[name] = checked_model(source)
            outcomes[name] = _outcomes(checked[name], jacobians.get(name))
    entries, caveats = lined_up(outcomes)
    _check_same_weights(entries, checked)

    marginals = {}
    with tracking("Marginal likelihoods", len(checked), None) as advance:
        for place, (name, model) in enumerate(checked.items()):
            with concerning(f"Model {name!r}"):
                # With one seed for all, their errors would not be independent.
                marginals[name] = Marginal.of(model, seed + place, jacobians.get(name))
            advance(1)
    entries = [
        replace(one, score=replace(one.score, findings=marginals[one.name].evidence.findings))
        for one in entries
    ]
    doubted = {one.name for one in entries if one.contender(entries).in_doubt}
    rows = tuple(_ranked(marginals, doubted, seed))
    findings = (*_findings(rows), *caveats)
    result = BayesFactors(models=rows, widths=tuple(WIDTHS.tolist()), seed=seed, findings=findings)
    serious = [one for one in findings if one.casts_doubt or one.code == "mixed_measures"]
    if serious:
        lead = "may mislead" if result.reliable else "are not reliable"
        warn_quoting(f"These Bayes factors {lead}.", (f"[{f.code}] {f.message}" for f in serious))
    return result


def _outcomes(model: Model, log_jacobian: ArrayLike | None) -> Score:
    """Return a stand-in score, by which `lined_up` can check that the models share their data."""
    data = prepare(model, Options(log_jacobian=log_jacobian))
    terms = model.log_lik(model.flat_points[-1:], np.arange(model.n_obs))[0] + data.log_jacobian()
    pointwise = Pointwise.of(data.layout, "lppd", elpd=terms)
    # Terms given the past and terms given all the others come from the same joint density.
    return assemble(data, pointwise, (), criterion="lppd", given=None)


def _check_same_weights(entries: list[Entry], models: Mapping[str, Model]) -> None:
    first, *others = entries
    ours, *theirs = (
        one.aligned(models[one.name].weight_of(np.arange(one.score.n_obs))) for one in entries
    )
    for other, weights in zip(others, theirs, strict=True):
        if not np.allclose(ours, weights):
            raise InputError(
                f"Models {first.name!r} and {other.name!r} cannot be compared: Their likelihoods "
                "weight the observations differently, and so are of different data."
            )


def _ranked(
    marginals: Mapping[str, Marginal], doubted: set[str], seed: int
) -> Iterator[BayesFactor]:
    """Yield each model's row, the best first. The `doubted` models have unreliable estimates."""
    names = sorted(marginals, key=lambda name: -marginals[name].evidence.log_marginal)
    widths = {name: Widths(marginals[name], seed) for name in names}
    best, leader = names[0], marginals[names[0]].evidence

    @cache
    def gains(name: str, tested: tuple[str, ...] | None) -> Floats:
        return widths[name].gains(tested)

    probabilities = softmax(np.array([marginals[name].evidence.log_marginal for name in names]))
    for name, probability in zip(names, probabilities.tolist(), strict=True):
        own = marginals[name].evidence
        log_bf, mcse = own.log_marginal - leader.log_marginal, math.hypot(own.mcse, leader.mcse)
        ours, theirs = _differing(widths[name].names, widths[best].names)
        if name == best:
            mcse, by_width, verdict = 0.0, 0 * WIDTHS, "best"
        else:
            by_width = log_bf + gains(name, ours) - gains(best, theirs)
            verdict = "worse" if by_width.max() + 2 * mcse < -math.log(STRONG) else "unclear"
            verdict = "unreliable" if doubted & {name, best} else verdict
        yield BayesFactor(
            name=name,
            evidence=own,
            log_bf=log_bf,
            mcse=mcse,
            probability=probability,
            log_bf_by_width=tuple(by_width.tolist()),
            tested=(*(ours or ()), *(theirs or ())),
            verdict=verdict,
        )


def _differing(*models: list[str]) -> list[tuple[str, ...] | None]:
    """Return the parameters that only each of two models has, or None where names do not tell."""
    first, second = map(set, models)
    if not (first and second and first != second):
        return [None, None]
    return [tuple(name for name in own if name not in first & second) for own in models]


def _findings(rows: tuple[BayesFactor, ...]) -> Iterator[Finding]:
    """Yield the models' findings, with a note that all of them share given once."""
    first, *others = (row.evidence.findings for row in rows)
    shared = [one for one in first if all(one in own for own in others)]
    yield from shared
    for row in rows:
        yield from attributed(row.name, (one for one in row.evidence.findings if one not in shared))
    if unknown := [repr(row.name) for row in rows if math.isnan(row.log_bf_range[0])]:
        yield Finding(
            "width_unknown",
            f"The factor of {listing(unknown)} could not be computed at every width of the priors, "
            "so it cannot be called worse. Fit the models again under the priors that you want to "
            "try. A Model of a centred hierarchy needs log_prior=, names= and constrain=.",
        )
