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
    """Say what the priors of single parameters leave out, in phrases that can follow "has"."""
    parameters = regression.parameters
    if len(parameters.conditionals.dependent):
        yield _of_coefficients(regression)
    for covariance in parameters.joint_effects:
        sd = parameters.all[covariance.sds[0]].prior.description
        yield (
            f"a covariance of {covariance.term.name} that favours no direction once its columns "
            f"are whitened, with principal SDs of about {sd}"
        )


def _of_coefficients(regression: Regression) -> str:
    if regression.shrinkage:
        return (
            "shrinkage of each column after its regression on the constant and on any terms of "
            "lower order, with far rows weighted down"
        )
    phrase = "normal default priors that are correlated as in Zellner's g-prior"
    phrase += ", with far rows weighted down"
    if regression.family.categories == "unordered":
        phrase += " and no category favoured"
    if regression.parameters.raw[: regression.parameters.n_coefficients].any():
        phrase += ", and then conditioned on any slopes that have other priors"
    return phrase
