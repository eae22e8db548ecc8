"""A fit in the words of a methods paragraph."""

from heldout.regression.regression import Regression
from heldout.results.description import Description


def described(regression: Regression, sampler: str) -> Description:
    parameters, family = regression.parameters, regression.family
    priors, centred = [], parameters.centred
    for one in parameters.all:
        text = one.prior.description
        # The prior of a precision is a whole statement already.
        if "~" not in text:
            text = f"{one.name} ~ {text}"
        priors.append(f"{text} with the predictors at their means" if one.name in centred else text)
    if regression.sigma is not None:
        priors.append(f"sigma fixed at {regression.sigma}")
    return Description(
        formula=regression.formula,
        likelihood=f"the {family.name} family with the {family.link} link",
        priors=tuple(priors),
        sampler=sampler,
    )
