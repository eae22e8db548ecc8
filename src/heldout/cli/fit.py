"""The command `heldout fit`."""

import warnings
from dataclasses import replace
from typing import Any

import click

import heldout
from heldout.cli import options as shared
from heldout.cli.output import Printout, predictor, presents_result, with_sensitivity
from heldout.support.errors import HeldoutWarning, InputError

_FAMILIES = (
    "gaussian, student, poisson, negbin, zip, zinb, hurdle_poisson, hurdle_negbin, bernoulli, "
    "binomial, betabinomial, beta, gamma, lognormal, weibull, cumulative or categorical"
)


@click.command()
@click.argument("table")
@click.argument("formulas", metavar="FORMULA...", nargs=-1, required=True)
@click.option(
    "--family",
    multiple=True,
    default=["gaussian"],
    help=f"Once for all, or once per formula: {_FAMILIES}. [default: gaussian]",
)
@click.option(
    "--link",
    multiple=True,
    help="Once for all, or once per formula: logit, probit, cloglog, log or identity. [default: "
    "the family's own]",
)
@click.option("--counts", metavar="COLUMN", help="How often each row was seen.")
@click.option(
    "--prior-scale",
    type=float,
    default=1,
    help="Make the default priors this many times as wide. [default: 1]",
)
@click.option(
    "--prior-sd",
    type=float,
    help="N(0, S^2) on every raw coefficient. [default: weak, scaled to the data]",
)
@click.option("--shrinkage", is_flag=True, help="A horseshoe prior, for many predictors.")
@click.option("--sigma", metavar="NUMBER|COLUMN", help="A known residual SD.")
@click.option(
    "--method",
    type=click.Choice(["auto", "metropolis", "laplace"]),
    default="auto",
    show_default=True,
)
@click.option("--chains", type=int, default=4, show_default=True)
@click.option("--draws", type=int, default=1000, show_default=True, help="Kept from each chain.")
@click.option("--warmup", type=int, help="Steps of each chain that are not kept.")
@click.option("--summary", is_flag=True, help="Also print each fit's estimates and priors.")
@shared.table_options
@shared.criterion_option("loo", "waic", "dic", "aic", "aicc", "bic", "kfold", "lfo")
@shared.weights_option
@click.option("--by", metavar="COLUMN", help="Leave out whole groups.")
@click.option("--cluster", metavar="COLUMN", help="Allow for dependence within clusters.")
@click.option(
    "--conditional", is_flag=True, help="Score given the group effects, not integrated over them."
)
@click.option(
    "--repair/--no-repair",
    default=True,
    help="Recompute what importance sampling gets wrong. [default: repair]",
)
@click.option("--k", type=int, help="For kfold: the number of folds. [default: 10]")
@click.option("--stratify", metavar="COLUMN", help="For kfold: spread these evenly over the folds.")
@click.option("--folds", metavar="COLUMN", help="For kfold: use these folds.")
@click.option("--start", type=int, help="For lfo: the number of rows in the first fit.")
@click.option("--horizon", type=int, help="For lfo: the rows in each prediction. [default: 1]")
@shared.sensitivity_option
@shared.run_options
@presents_result
def fit(
    table: str, formulas: tuple[str, ...], family: tuple[str, ...], summary: bool, **given: Any
) -> Printout:
    """Fit regressions to a table, score them and rank them.

    TABLE is a text, xlsx, Parquet, Stata, SPSS or R file, or - for standard input. Each FORMULA is
    as in R, in quotes:

        heldout fit counts.csv "y ~ x" "y ~ x + I(x^2)" --family poisson
    """
    from heldout.comparison.criteria import criteria_table
    from heldout.regression.fitting import fit_all
    from heldout.report.kinds.criteria import set_beside
    from heldout.scoring.assembly import warn_if_unreliable
    from heldout.scoring.criteria.every import scores_by
    from heldout.scoring.options import Options

    if not all("~" in formula for formula in formulas):
        raise InputError(
            'Give the table first, and then each formula in quotes, as in: counts.csv "y ~ x"'
        )
    if given["cluster"] is not None and len(formulas) == 1:
        raise InputError("--cluster is for the differences between models. Give two formulas.")
    design, sensitivity = _design_options(given), given.pop("sensitivity")
    of_priors = ("prior_scale", "prior_sd", "shrinkage")
    sampling = {
        name: given.pop(name)
        for name in ("counts", *of_priors, "method", "chains", "draws", "warmup")
    }
    sampling["links"] = given.pop("link")
    sigma = _number_or_column(given.pop("sigma"))
    hints = shared.table_hints(given)
    fits = fit_all(
        table, formulas, family, sigma=sigma, hints=hints, seed=given["seed"], **sampling
    )
    models = dict(zip(_names(fits), fits, strict=True))
    criterion, weights, cluster = (given.pop(name) for name in ("criterion", "weights", "cluster"))
    given["seed"] = fits[0].seed

    result: Any
    if len(fits) > 1:
        result = heldout.compare(
            models, criterion=criterion, weights=weights, cluster=cluster, **design, **given
        )
        criteria = result.criteria if criterion == "loo" else _criteria(models, given)
        result = replace(result, other_criteria=criteria)
    else:
        scores = scores_by(criterion, fits[0], Options(**given, **design))
        result = warn_if_unreliable(scores.main)
        if criterion == "loo":
            criteria = criteria_table(dict.fromkeys(models, scores), [])
        else:
            criteria = _criteria(models, given)

    if sensitivity:
        checked = models if len(fits) > 1 else fits[0]
        result = with_sensitivity(result, checked, given | {"cluster": cluster})

    summaries = [str(one.summary()) for one in fits if summary or len(fits) == 1]
    preamble = [*summaries, str(set_beside(criteria, result))]
    return Printout(result, preamble, criteria, predictor(fits[0], result, given), models)


def _criteria(models: dict[str, Any], options: dict[str, Any]) -> Any:
    """Make the table of criteria to print beside a result. It shows its own doubts."""
    with warnings.catch_warnings(action="ignore", category=HeldoutWarning):
        return heldout.criteria(models, **options)


def _design_options(given: dict[str, Any]) -> dict[str, Any]:
    """Take out the options that belong to one criterion, and refuse those of another."""
    from heldout.scoring.options import OF_ONE_CRITERION, Options

    design = {name: v for name in OF_ONE_CRITERION if (v := given.pop(name, None)) is not None}
    Options(**design).check_criterion(given["criterion"])
    if "k" in design and "folds" in design:
        raise InputError("--folds settles the number of folds. Leave out --k.")
    if given["criterion"] == "lfo" and "start" not in design:
        raise InputError("--criterion lfo needs --start, the number of rows in the first fit.")
    return design


def _number_or_column(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _names(fits: list[Any]) -> list[str]:
    """Name each fit by its formula, with as much of its family and link as tells it apart."""
    names = []
    for one in fits:
        families = [other.family for other in fits if other.formula == one.formula]
        detail = one.family + f", {one.link}" * (families.count(one.family) > 1)
        names.append(one.formula if len(families) == 1 else f"{one.formula} [{detail}]")
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{name} is given twice. Give each model once.")
    return names
