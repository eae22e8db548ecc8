"""The command `heldout fit`."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import click

import heldout
from heldout.cli import options as shared
from heldout.cli.brevity import condensed
from heldout.cli.named_formulas import check_distinct, model_names, split_name
from heldout.cli.output import Printout, predictor, presents_result, with_sensitivity
from heldout.cli.saving import check_folder, save_fits
from heldout.cli.validation import check_test_table, on_test_table, read_test_table
from heldout.support.errors import HeldoutWarning, InputError, concerning
from heldout.support.wording import listing

_FAMILIES = (
    "gaussian, student, poisson, negbin, zip, zinb, hurdle_poisson, hurdle_negbin, bernoulli, "
    "binomial, betabinomial, beta, gamma, lognormal, weibull, cumulative or categorical"
)


def _files_by_column(
    context: click.Context, parameter: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    files = {column: file for column, _, file in (one.partition("=") for one in given)}
    if len(files) < len(given) or not all(files.values()):
        raise click.BadParameter("give each column once, as in --covariance species=tree.csv")
    return files


@click.command()
@click.argument("table")
@click.argument("formulas", metavar="[NAME=]FORMULA...", nargs=-1, required=True)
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
@click.option("--impute", is_flag=True, help="Keep the rows that lack a predictor, by imputing it.")
@shared.survey_options("COLUMN")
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
@click.option(
    "--sigma", metavar="NUMBER|COLUMN", callback=shared.number_or_text, help="A known residual SD."
)
@click.option(
    "--covariance",
    multiple=True,
    metavar="COLUMN=FILE",
    callback=_files_by_column,
    help="A labelled matrix, such as a phylogeny's, that the effects of (1|COLUMN) follow.",
)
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
@click.option(
    "--contrast",
    multiple=True,
    metavar="COLUMN",
    help="Also estimate this predictor's effect, averaged over the models. It may be repeated.",
)
@click.option("--test", metavar="TABLE", help="Also validate the models on these other rows.")
@click.option("--verbose", is_flag=True, help="Also print AIC, BIC, DIC, WAIC and details.")
@click.option("--save", metavar="FOLDER", help="Save each fit there, as NAME.fit.")
@shared.table_options
@shared.criterion_option("loo", "waic", "dic", "aic", "aicc", "bic", "kfold", "lfo")
@shared.weights_option
@click.option("--by", metavar="COLUMN", help="Leave out whole groups.")
@shared.near_options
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
@shared.bayes_factors_option
@shared.run_options
@presents_result
def fit(
    table: str,
    formulas: tuple[str, ...],
    summary: bool,
    verbose: bool,
    save: str | None,
    contrast: tuple[str, ...],
    test: str | None,
    sensitivity: bool,
    bayes_factors: bool,
    **given: Any,
) -> Printout:
    """Fit regressions to a table, score them and rank them.

    TABLE is a text, xlsx, Parquet, Stata, SPSS or R file, or - for standard input. Each FORMULA is
    as in R, in quotes, and may have a name:

        heldout fit counts.csv "line=y ~ x" "hump=y ~ x + I(x^2)" --family poisson
    """
    from heldout.report.kinds.criteria import set_beside
    from heldout.scoring.dependence.places import column_in

    if given["cluster"] is not None and len(formulas) == 1:
        raise InputError("--cluster is for the differences between models. Give two formulas.")
    if bayes_factors and len(formulas) == 1:
        raise InputError("--bayes-factors sets models against each other. Give two formulas.")
    if save is not None:
        check_folder(save)
    if test is not None:
        check_test_table(test, table)
    survey = given["survey"] = shared.survey_in(given)
    if survey is not None and sensitivity:
        raise InputError("--sensitivity takes no account of a survey. Leave it out.")
    design = _design_options(given)
    # A saved fit keeps the columns that it would need to be scored in the same way again.
    labels = [given["by"], given["cluster"], design.get("stratify"), design.get("folds")]
    near = [*map(column_in, design.get("near", []))]
    keep = [column for column in (*labels, *near) if column is not None]

    hints = shared.table_hints(given)
    new_rows = None

    def check_requests(regressions: list[Any]) -> None:
        nonlocal new_rows
        _check_contrasts(regressions, contrast)
        for name in near:
            regressions[0].rows.column(name)
        if test is not None:
            columns = given["by"], given["cluster"], *(() if survey is None else survey.parts)
            new_rows = read_test_table(regressions, test, hints, *columns)

    models = _fitted(table, formulas, hints, given, check_requests)
    first = next(iter(models.values()))
    ranking = {name: given.pop(name) for name in ("criterion", "weights", "cluster")}
    given["seed"] = first.seed
    result, criteria, estimates = _scored(models, ranking, design, given)
    if sensitivity:
        checked = models if len(models) > 1 else first
        result = with_sensitivity(result, checked, given | {"cluster": ranking["cluster"]})

    further = [_contrast(models, x, result) for x in dict.fromkeys(contrast)]
    if bayes_factors:
        further.insert(0, heldout.bayes_factors(models, first.seed).beside(result))
    if new_rows is not None:
        chosen = result.best if len(models) > 1 else next(iter(models))
        with concerning(f"--test {test}"):
            further += on_test_table(
                models, chosen, *new_rows, by=given["by"], cluster=ranking["cluster"], survey=survey
            )

    appendix = [str(one.summary()) for one in models.values() if summary or len(models) == 1]
    if verbose:
        appendix.append(str(set_beside(criteria(), result)))
    return Printout(
        result,
        criteria=criteria,
        predict=predictor(first, result, given | design, estimates),
        fits=models,
        conclusion_first=True,
        condensed=condensed(result, verbose=verbose) if len(models) > 1 else None,
        further=further,
        appendix=appendix,
        save=lambda: () if save is None else save_fits(models, save, table, keep),
    )


def _fitted(
    table: str,
    arguments: tuple[str, ...],
    hints: dict[str, Any],
    given: dict[str, Any],
    before_sampling: Callable[[list[Any]], None],
) -> dict[str, Any]:
    """Take the options of the models and the sampler out of `given`, and return fits by name."""
    from heldout.regression.fitting import fit_all

    names, formulas = zip(*map(split_name, arguments), strict=True)
    check_distinct(names)
    own = ("counts", "prior_scale", "prior_sd", "shrinkage", "method", "chains", "draws", "warmup")
    fits = fit_all(
        table,
        formulas,
        given.pop("family"),
        links=given.pop("link"),
        sigma=given.pop("sigma"),
        survey=given.pop("survey"),
        covariance=given.pop("covariance"),
        missing="impute" if given.pop("impute") else "drop",
        hints=hints,
        before_sampling=before_sampling,
        seed=given["seed"],
        **{name: given.pop(name) for name in own},
    )
    return dict(zip(model_names(names, fits), fits, strict=True))


def _scored(
    models: dict[str, Any], ranking: dict[str, Any], design: dict[str, Any], options: dict[str, Any]
) -> tuple[Any, Callable[[], Any], Any]:
    """Return the ranking or one model's score, and a function that makes the table of criteria.

    Last come the LOO estimates of a single model, or None.
    """
    from heldout.comparison.criteria import criteria_table
    from heldout.results.comparison import PendingCriteria
    from heldout.scoring.assembly import warn_if_unreliable
    from heldout.scoring.criteria.every import scores_by
    from heldout.scoring.options import Options

    # LOO's pass over the draws gives the other criteria too. Any other criterion needs a new pass.
    by_loo = ranking["criterion"] == "loo" and "near" not in design
    afresh = cache(partial(_criteria, models, options))
    if len(models) > 1:
        result = heldout.compare(models, **ranking, **design, **options)
        if not by_loo:
            result = replace(result, other_criteria=PendingCriteria(list(models), afresh))
        return result, lambda: result.criteria, None
    (only,) = models.values()
    scores = scores_by(ranking["criterion"], only, Options(**options, **design))
    from_loo = cache(partial(criteria_table, dict.fromkeys(models, scores), []))
    return warn_if_unreliable(scores.main), from_loo if by_loo else afresh, scores.estimates


def _check_contrasts(regressions: list[Any], columns: tuple[str, ...]) -> None:
    from heldout.comparison.contrasts.predictor import predictors_in

    known = dict.fromkeys(name for one in regressions for name in predictors_in(one))
    for x in columns:
        if x not in known:
            choices = listing([repr(name) for name in known], "or")
            raise InputError(
                f"--contrast {x}: {x!r} is not a column that any formula has as a predictor. "
                + (f"Choose {choices}." if known else "Add it to one.")
            )


def _contrast(models: dict[str, Any], x: str, ranking: Any) -> Any:
    """Return the effect of x, averaged over several models by their weights in the ranking."""
    with concerning(f"--contrast {x}"):
        return heldout.contrast(models, x, weights=ranking if len(models) > 1 else None)


def _criteria(models: dict[str, Any], options: dict[str, Any]) -> Any:
    """Make the table of criteria to print beside a result. It shows its own doubts."""
    with warnings.catch_warnings(action="ignore", category=HeldoutWarning):
        return heldout.criteria(models, **options)


def _design_options(given: dict[str, Any]) -> dict[str, Any]:
    """Take out the options that belong to one criterion, and refuse those of another."""
    from heldout.scoring.dependence.places import radii_of
    from heldout.scoring.options import OF_SOME_CRITERIA, Options

    design = {name: v for name in OF_SOME_CRITERIA if (v := given.pop(name, None)) is not None}
    Options(**design).check_criterion(given["criterion"])
    if "near" in design and given["criterion"] == "loo":
        radii_of(design.get("radius"))
    if "k" in design and "folds" in design:
        raise InputError("--folds settles the number of folds. Leave out --k.")
    if given["criterion"] == "lfo" and "start" not in design:
        raise InputError("--criterion lfo needs --start, the number of rows in the first fit.")
    return design
