"""Differences, ratios and slopes on the response's scale, for one fit or an average of several."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from heldout.comparison.averaging import weights_by_name
from heldout.comparison.compare import compare
from heldout.comparison.contrasts.averages import Averager
from heldout.comparison.contrasts.predictor import Change, Predictor, predictors_in
from heldout.comparison.contrasts.subsets import columns_in, subsets_of
from heldout.comparison.entries import named_sources
from heldout.core.types import Floats
from heldout.regression.fit import Fit
from heldout.regression.means import Quantity
from heldout.results.comparison import Comparison
from heldout.results.contrast import GROUPS, Contrast, Effect
from heldout.results.finding import Finding
from heldout.support.errors import InputError, check_choice, concerning, warn_quoting
from heldout.support.progress import working
from heldout.support.wording import counted, listing

_TAILS = (0.025, 0.975)


@working("Computing the contrast")
def contrast(
    fits: Any,
    x: str,
    by: str | Sequence[str] | None = None,
    at: Any = None,
    ratio: bool = False,
    *,
    groups: str | None = None,
    horizon: float | None = None,
    weights: Comparison | Mapping[str, float] | None = None,
) -> Contrast:
    """Estimate the effect of a predictor on the response's own scale.

    Every fitted row is predicted with `x` changed and its other columns as they were, and the
    predictions are averaged. Each level is set against the first, and a number gets its slope per
    unit. What is compared is the mean; for a binary, binomial, ordinal or categorical response, it
    is the probability of each outcome.

    Args:
        fits: the result of `heldout.fit`; or a dict of several, for the model-averaged contrast.
        x: a column that the formula uses as a predictor.
        by: a column, or several. The rows with each of its values are averaged separately.
        at: two values of `x`, for the change from the first to the second.
        ratio: divide the two averages instead of subtracting them. For a slope, give the factor
            per unit.
        groups: "held" keeps each row's fitted group effects. "averaged" integrates them over
            their distribution, for the population of groups. By default they are held, unless
            each group has its own effect of `x` and `by` does not name the groups.
        horizon: for survival times, compare the probability of surviving beyond this time.
        weights: for several fits, a comparison of them or weights by name. By default they are
            compared, and get their stacking weights.

    >>> import heldout as ho
    >>> table = {"arm": ["a", "b"] * 50, "y": [2, 6] * 50}
    >>> model = ho.fit("y ~ arm", table, family="poisson", seed=1)
    >>> round(float(ho.contrast(model, "arm").to_pandas().loc["b vs a", "estimate"]))
    4
    """
    named = _named(fits)
    if groups is not None:
        check_choice("groups", groups, GROUPS)
    columns = columns_in(by)
    predictors = _predictors(named, x)
    changes = _changes(list(predictors.values()), at)
    quantities = _quantities(named, horizon)
    subsets, memberships = subsets_of({n: named[n].regression for n in predictors}, columns)
    shares, findings = _weights(named, weights)
    findings += _of_models_without(x, {n: shares[n] for n in shares if n not in predictors})
    groups = groups or _usual_groups(list(predictors.values()), columns)

    averagers = {
        name: Averager(
            predictor,
            quantities[name],
            named[name].true_points(),
            memberships[name],
            averaged=groups == "averaged",
        )
        for name, predictor in predictors.items()
        if shares[name] > 0
    }
    quantity = next(iter(quantities.values()))
    effects = []
    for change in changes:
        # In a model without x, changing it does nothing.
        draws = dict.fromkeys(shares, np.zeros((len(quantity.parts), 1, len(subsets))))
        for name, averager in averagers.items():
            with _about(name, named):
                draws[name], n_left_out = averager.effect(change, ratio=ratio)
            findings += _of_change(averager.predictor, change, n_left_out)
        for j, subset in enumerate(subsets):
            for k, category in enumerate(quantity.parts):
                parts = [(shares[name], one[k, :, j]) for name, one in draws.items()]
                effects.append(Effect(change.label, subset, category, *_summary(parts, ratio)))
    if np.isnan([effect.estimate for effect in effects]).all():
        raise InputError(
            f"No fitted row can be predicted with another value of {x}, since those combinations "
            "of levels never occur. Fit a model without that interaction."
        )
    for name in averagers:
        findings += _of_fit(named[name], horizon)

    result = Contrast(
        x=x,
        by=columns,
        quantity=quantity.name,
        ratio=bool(ratio),
        groups=groups if any(named[name].regression.group_terms for name in averagers) else None,
        n_obs=next(iter(named.values())).n_obs,
        models=shares,
        effects=tuple(effects),
        findings=tuple(dict.fromkeys(findings)),
        weighted=next(iter(named.values())).survey is not None,
    )
    if doubts := [finding.message for finding in result.findings if finding.casts_doubt]:
        warn_quoting(f"The contrast of {x} is not reliable.", doubts)
    return result


def _named(fits: Any) -> dict[str, Fit]:
    named = named_sources(fits) if isinstance(fits, Mapping | list | tuple) else {"": fits}
    for fit in named.values():
        if not isinstance(fit, Fit):
            raise InputError(
                "A contrast needs the result of heldout.fit, or a dict of them, not an object of "
                f"type {type(fit).__name__}. Open a saved fit with heldout.load."
            )
    return {name or fit.formula: fit for name, fit in named.items()}


def _about(name: str, fits: Mapping[str, Fit]) -> AbstractContextManager[None]:
    """Name the model in any error, if there are several."""
    return concerning(f"Model {name!r}") if len(fits) > 1 else nullcontext()


def _predictors(fits: Mapping[str, Fit], x: Any) -> dict[str, Predictor]:
    """Return x as each fit uses it. Fits without it are left out."""
    known = {name: predictors_in(fit.regression) for name, fit in fits.items()}
    if isinstance(x, str) and (using := [name for name in fits if x in known[name]]):
        for name, fit in fits.items():
            if name not in using and x in fit.predictors:
                raise InputError(
                    f"{name!r} uses {x}, but not as a predictor, so it has no contrast to be "
                    "averaged. Leave that model out."
                )
        return {name: Predictor(fits[name].regression, x) for name in using}
    choices = [repr(one) for one in dict.fromkeys(one for own in known.values() for one in own)]
    remedy = f"Choose {listing(choices, 'or')}." if choices else "There is none: add one."
    if isinstance(x, str) and any(x in fit.predictors for fit in fits.values()):
        remedy += " For the effects of groups, see the fit's group_effects()."
    whose = "any of these models" if len(fits) > 1 else next(iter(fits.values())).formula
    raise InputError(f"{x!r} is not a column that is a predictor in {whose}. {remedy}")


def _changes(predictors: list[Predictor], at: Any) -> list[Change]:
    # A model that takes x as a number can predict at the levels of one that takes it as a factor.
    leader = next((one for one in predictors if one.levels is not None), predictors[0])
    changes = leader.usual_changes() if at is None else [leader.change_between(at)]
    for predictor in predictors:
        for change in changes:
            predictor.check(change)
    return changes


def _quantities(fits: Mapping[str, Fit], horizon: float | None) -> dict[str, Quantity]:
    """Return what each fit compares, which must be the same thing in the same rows."""
    quantities: dict[str, Quantity] = {}
    first = next(iter(fits))
    for name, fit in fits.items():
        with _about(name, fits):
            own = Quantity.to_contrast(fit.regression.family, fit.regression.response, horizon)
        shared = quantities.setdefault(first, own)
        if (own.name, list(own.parts)) != (shared.name, list(shared.parts)):
            raise InputError(
                f"{first!r} gives the {shared.name} and {name!r} the {own.name}, which cannot be "
                "averaged. Pass models of the same response, with any categories in one order."
            )
        if not np.array_equal(np.sort(fit.regression.y), np.sort(fits[first].regression.y)):
            raise InputError(
                f"{first!r} and {name!r} were fitted to different rows, so their contrasts cannot "
                "be averaged. Fit both to the rows that are complete for every model."
            )
        if not np.allclose(_sorted_weights(fit), _sorted_weights(fits[first]), rtol=1e-6):
            raise InputError(
                f"{first!r} and {name!r} have different survey weights, so their contrasts are "
                "for different populations. Fit both with the same survey=."
            )
        quantities[name] = own
    return quantities


def _sorted_weights(fit: Fit) -> Floats:
    return np.ones(fit.n_obs) if fit.survey is None else np.sort(fit.survey.row_weights)


def _weights(fits: Mapping[str, Fit], weights: Any) -> tuple[dict[str, float], list[Finding]]:
    """Return each fit's weight, and any reasons to doubt the weights."""
    if weights is None:
        weights = compare(fits) if len(fits) > 1 else dict.fromkeys(fits, 1.0)
    shares = weights_by_name(weights, fits)
    total = sum(shares[name] for name in fits)
    findings = []
    if isinstance(weights, Comparison):
        findings = [*weights.findings, *(f for row in weights.models for f in row.score.findings)]
    doubts = [Finding(one.code, one.message) for one in findings if one.casts_doubt]
    return {name: float(shares[name] / total) for name in fits}, doubts


def _of_models_without(x: str, shares: Mapping[str, float]) -> Iterator[Finding]:
    """Say when the models without x have enough weight to put no effect in the interval."""
    if (total := sum(shares.values())) >= _TAILS[0]:
        names = listing([repr(name) for name, share in shares.items() if share > 0], most=4)
        yield Finding(
            "averaged_with_none",
            f"Models without {x} ({names}) have {total:.0%} of the weight, which pulls the "
            "estimate towards no effect and can stretch the interval to it. For the size of the "
            f"effect, average only models that have {x}.",
        )


def _usual_groups(predictors: list[Predictor], by: tuple[str, ...]) -> str:
    """Average over groups whose effects of x differ.

    With those effects held, the interval would be for the fitted groups alone, and would leave out
    that other groups could have been sampled.
    """
    groupings = [names for one in predictors for names in one.varies_between]
    names_groups = any(names and names <= set(by) for names in groupings)
    return "averaged" if groupings and not names_groups else "held"


def _summary(parts: list[tuple[float, Floats]], ratio: bool) -> tuple[float, float, float, float]:
    """Return the estimate, interval and P(> 0) of a mixture of models' draws, given with weights.

    The draws of a ratio are logarithms. The estimate is the weighted mean of the models' medians:
    a median, since a mean of exp(eta) can rest on a single draw.
    """
    draws = np.concatenate([own for _, own in parts])
    if np.isnan(draws).any():
        return np.nan, np.nan, np.nan, np.nan
    weights = np.concatenate([np.full(len(own), share / len(own)) for share, own in parts])
    ends = np.quantile(draws, _TAILS, weights=weights, method="inverted_cdf")
    values = np.array([sum(share * np.median(own) for share, own in parts), *ends])
    with np.errstate(over="ignore"):
        estimate, low, high = (np.exp(values) if ratio else values).tolist()
    return estimate, low, high, min(float(weights[draws > 0].sum()), 1.0)


def _of_change(predictor: Predictor, change: Change, n_left_out: int) -> Iterator[Finding]:
    if outside := predictor.beyond_the_data(change):
        yield Finding(
            "extrapolation",
            f"{outside}, so this contrast is an extrapolation: it rests on the formula's shape "
            "where there are no data. Choose values of at= within that range.",
        )
    if n_left_out:
        yield Finding(
            "partial_average",
            f"The contrast {change.label!r} leaves out {counted(n_left_out, 'row')} that "
            f"{predictor.regression.formula} cannot predict with {predictor.name} changed, as "
            "when a combination of levels never occurs. Use by= to see which rows remain.",
        )


def _of_fit(fit: Fit, horizon: float | None) -> Iterator[Finding]:
    relevant = (one for one in fit.findings if one.casts_doubt or one.code == "few_units")
    yield from (Finding(one.code, one.message) for one in relevant)
    shortest, longest = fit.regression.y.min(), fit.regression.y.max()
    if horizon is not None and not shortest <= horizon <= longest:
        yield Finding(
            "extrapolation",
            f"The horizon {horizon:g} is outside the times in the data, {shortest:g} to "
            f"{longest:g}, so this contrast is an extrapolation. Choose a horizon between those, "
            "in the same unit.",
        )
    if horizon is None and fit.censoring is not None and fit.censoring.right.any():
        yield Finding(
            "beyond_follow_up",
            "Some times are censored, so the mean time rests on the family's tail beyond the "
            "follow-up. For the chance of surviving a time within it, pass horizon=.",
        )
