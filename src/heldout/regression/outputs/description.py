"""A fit in the words of a report: its model, its data and its coefficients."""

from collections.abc import Iterator, Mapping

import numpy as np

from heldout.core.types import Floats
from heldout.regression.predictive import censoring_of
from heldout.regression.priors import WIDTH
from heldout.regression.regression import Regression
from heldout.regression.terms import ETA
from heldout.results.description import Coefficient, Description, Fitted
from heldout.support.wording import counted, listing

# In other families the exponential of a coefficient describes only a part of the model.
_RATIOS = {
    ("bernoulli", "logit"): "odds ratio",
    ("binomial", "logit"): "odds ratio",
    ("poisson", "log"): "rate ratio",
    ("negbin", "log"): "rate ratio",
}
_IN_FULL = {
    "negbin": "negative binomial",
    "zip": "zero-inflated Poisson",
    "zinb": "zero-inflated negative binomial",
    "hurdle_poisson": "hurdle Poisson",
    "hurdle_negbin": "hurdle negative binomial",
    "betabinomial": "beta-binomial",
    "student": "Student t",
}


def described(regression: Regression, sampler: str, fitted: Fitted) -> Description:
    """Return the formula, the likelihood, a statement of each prior, and the sampler."""
    parameters, family = regression.parameters, regression.family
    priors, centred, joint = [], parameters.centred, parameters.jointly_given
    for one in (
        one for j, one in enumerate(parameters.all[: parameters.tilt.start]) if j not in joint
    ):
        text = one.prior.statement or f"{one.name} ~ {one.prior.description}"
        priors.append(f"{text} with the predictors at their means" if one.name in centred else text)
    if regression.sigma is not None:
        priors.append(f"sigma fixed at {regression.sigma}")
    name = _IN_FULL.get(family.name, family.name)
    return Description(
        formula=regression.formula,
        likelihood=f"the {name} family with the {family.link} link",
        # These come first, since a long list is cut short.
        priors=(*joint_priors(regression), *priors),
        sampler=sampler,
        fitted=fitted,
        censoring=_extent_of_censoring(regression),
    )


def fitted_by(
    regression: Regression,
    draws: Floats,
    r_hat: Mapping[str, float],
    ess: Mapping[str, float],
    *,
    approximate: bool,
) -> Fitted:
    """Summarise (chain, draw, parameter) draws, whose parameters are the keys of `r_hat`."""
    family, flat = regression.family, draws.reshape(-1, draws.shape[-1])
    ratio = _RATIOS.get((family.name, family.link), "")
    slopes = set(regression.predictors[ETA].design.names) - {"Intercept"} if ratio else set()
    with np.errstate(over="ignore", invalid="ignore"):
        moments = [flat.mean(0), flat.std(0, ddof=1), *np.quantile(flat, [0.025, 0.975], axis=0)]
    coefficients = tuple(
        Coefficient(name, mean, sd, low, high, r_hat[name], ess[name], name in slopes)
        for name, (mean, sd, low, high) in zip(r_hat, np.transpose(moments).tolist(), strict=True)
    )
    notes = list(_on_coefficients(regression))
    if approximate:
        notes.append("These are from a normal approximation, and not from the posterior itself.")
    chosen = regression.prior_sd is not None or regression.priors or regression.shrinkage
    return Fitted(
        data=tuple(_on_data(regression)),
        groupings=tuple(dict.fromkeys(term.groups.label for term in regression.group_terms)),
        coefficients=coefficients,
        default_priors=not chosen and regression.default_priors.width == WIDTH,
        ratio=ratio,
        notes=tuple(notes),
    )


def _on_data(regression: Regression) -> Iterator[str]:
    rows, response = regression.rows, regression.response
    n_rows, n_used = len(rows.table), int(np.count_nonzero(np.bincount(rows.used)))
    if n_used == n_rows:
        yield f"The table has {counted(n_rows, 'row')}, and none was left out."
    else:
        why = "a missing value" + " or a count of 0" * rows.repeats
        why += " or a weight of 0" * (regression.survey is not None)
        yield (
            f"Of the table's {n_rows:,} rows, {n_used:,} were used, and {n_rows - n_used:,} with "
            f"{why} left out."
        )
    if regression.imputer is not None and regression.imputer.n_missing:
        yield (
            f"We imputed {regression.imputer.describe(rows)}, taking them to be missing at random. "
            "The predictors were modelled jointly with the outcome, by a sequence of logistic and "
            "normal regressions, and the missing ones were integrated out of each row's likelihood "
            "(Kim 2011). Each row was scored given only its observed predictors."
        )
    if rows.repeats:
        yield f"With their counts, the rows stand for {counted(len(rows), 'observation')}."
    groups = {term.groups.label: term.shape[1] for term in regression.group_terms}
    for label, size in groups.items():
        yield f"The rows fall in {counted(size, 'group')} of {label}."
    yield from on_censoring(regression)
    yield from on_survey(regression)
    if (levels := response.levels) is not None:
        sizes = [
            f"{label} in {counted(int((regression.data.y == code).sum()), 'observation')}"
            for code, label in enumerate(levels.labels)
        ]
        yield f"The outcome, {response.label}, was {listing(sizes, most=12)}."


def on_censoring(regression: Regression) -> Iterator[str]:
    """Count the events, and the rows with each kind of censoring, if the response allows any."""
    if (events := regression.data.given.get("event")) is None:
        return
    n_left, n_right = (np.isinf(regression.data.given[end]).sum() for end in ("lower", "upper"))
    n_between = (events == 0).sum() - n_left - n_right
    kinds = {"on the right": n_right, "on the left": n_left, "to an interval": n_between}
    censored = [f"{n:,} censored {how}" for how, n in kinds.items() if n] or ["none censored"]
    yield f"There were {listing([counted(int(events.sum()), 'event'), *censored])}."


def on_survey(regression: Regression) -> Iterator[str]:
    """Say how the fit follows a survey's design, if it has one."""
    if (design := regression.survey) is not None:
        strata = f" in {design.n_strata:,} strata" * (design.n_strata > 1)
        yield (
            "The likelihood has the survey's weights, and the draws were rescaled to the sandwich "
            f"covariance of its {design.n_units:,} primary units{strata} (Williams and Savitsky "
            "2021)."
        )


def _extent_of_censoring(regression: Regression) -> tuple[float, ...] | None:
    if (censoring := censoring_of(regression.data)) is None:
        return None
    widths = 0 if censoring.intervals is None else np.diff(censoring.intervals, axis=0)
    return float(censoring.left.sum()), float(np.nansum(widths))


def _on_coefficients(regression: Regression) -> Iterator[str]:
    family, label = regression.family, regression.response.label
    if (levels := regression.response.levels) is not None:
        if family.categories == "ordered":
            yield f"A positive coefficient makes {label} higher."
        elif family.categories == "unordered":
            yield f"The coefficients are log odds against {label} being {levels.labels[0]}."
        else:
            yield f"The model is for the probability that {label} is {levels.labels[1]}."
    yield from _on_scales(regression)
    baselines = dict(pair for design in regression.designs for pair in design.baselines.items())
    if baselines:
        pairs = [f"{level} for {name}" for name, level in baselines.items()]
        verb = "level is" if len(pairs) == 1 else "levels are"
        yield f"The reference {verb} {listing(pairs, most=len(pairs))}."
    if any(len(term) > 1 for design in regression.designs for term in design.formula.terms):
        yield (
            "A variable in an interaction has its own coefficient where the others in it are at "
            "their reference level or 0; the interaction's coefficient is the change from there."
        )
    yield from on_fields(regression)
    if regression.group_terms:
        yield "Coefficients are conditional on the group effects, which are not listed."


def on_fields(regression: Regression) -> Iterator[str]:
    """Say what the parameters of each ar(), gp() and known covariance mean."""
    for term in regression.fields:
        if term is regression.predictors[ETA].serial:
            yield f"{term.name} correlates the residuals, whose SD is sigma. {term.meaning}"
        else:
            yield f"{term.name} adds {counted(term.size, 'correlated effect')}. {term.meaning}"
    for name in regression.specification.covariance:
        yield f"The effects of {name} have the covariance matrix that was given, times their SD²."


def _on_scales(regression: Regression) -> Iterator[str]:
    family = regression.family
    if family.categories == "unordered":
        return
    kinds = {one.name: one.kind for one in family.extras if one.name in regression.predictors}
    if family.link != "identity":
        yield f"Coefficients are on the {family.link} scale{', unless stated' * bool(kinds)}."
    for name, kind in kinds.items():
        scale = {"probability": f"logit of {name}", "degrees": f"log of ({name} - 1)"}
        yield f"Those that start with {name}_ are for the {scale.get(kind, f'log of {name}')}."
    if family.name == "weibull":
        yield "A positive one lengthens the time; a hazard ratio is exp(-shape x coefficient)."
    if any(formula.smooths for formula in regression.specification.formulas.values()):
        yield "A smooth's coefficient is only its straight part; its curve shows the whole effect."


def joint_priors(regression: Regression) -> Iterator[str]:
    """State what the priors of single parameters leave out."""
    parameters = regression.parameters
    if len(parameters.conditionals.dependent):
        yield f"coefficients ~ {_of_coefficients(regression)} (far rows are weighted down)"
    for covariance in parameters.joint_effects:
        term, sd = covariance.term, parameters.all[covariance.sds[0]].prior.description
        yield (
            f"SDs of {term.name} ~ {sd} with uniform correlations for its centred and scaled column"
            if term.has_constant and term.shape[0] == 2
            else f"principal SDs of {term.name} ~ about {sd} for its whitened columns, with no "
            "direction among the slopes favoured"
        )


def _of_coefficients(regression: Regression) -> str:
    if regression.shrinkage:
        return "shrunk after each column has lost its regression on any terms of lower order"
    phrase = "jointly normal with the correlations of Zellner's g-prior"
    if regression.family.categories == "unordered":
        phrase += " and no category favoured"
    if regression.parameters.raw[: regression.parameters.n_coefficients].any():
        phrase += ", conditioned on any slopes that have other priors"
    return phrase
