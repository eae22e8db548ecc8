"""A fit in the words of a methods paragraph."""

from collections.abc import Iterator

from heldout.regression.regression import Regression
from heldout.results.description import Description


def described(regression: Regression, sampler: str) -> Description:
    """Return the formula, the likelihood, a statement of each prior, and the sampler."""
    parameters, family = regression.parameters, regression.family
    priors, centred, joint = [], parameters.centred, parameters.jointly_given
    for one in (one for j, one in enumerate(parameters.all) if j not in joint):
        text = one.prior.statement or f"{one.name} ~ {one.prior.description}"
        priors.append(f"{text} with the predictors at their means" if one.name in centred else text)
    if regression.sigma is not None:
        priors.append(f"sigma fixed at {regression.sigma}")
    return Description(
        formula=regression.formula,
        likelihood=f"the {family.name} family with the {family.link} link",
        # These come first, since a long list is cut short.
        priors=(*joint_priors(regression), *priors),
        sampler=sampler,
    )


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
