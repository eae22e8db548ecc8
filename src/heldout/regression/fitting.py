"""Fitting formulas to a table."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import cycle
from typing import Any

from heldout.labels.survey import Survey, checked_survey
from heldout.regression.fields.relatedness import labelled_matrices
from heldout.regression.fit import Fit
from heldout.regression.formula.evaluation import Evaluator
from heldout.regression.formula.gaps import merged
from heldout.regression.imputation.fitted_rows import check_complete_rows
from heldout.regression.imputation.mice import read_original, stacked_copies
from heldout.regression.reading import (
    column_of_counts,
    complete_rows,
    repeated,
    surveyed,
    uses_in_all,
    uses_of_survey,
)
from heldout.regression.refitting import widened
from heldout.regression.regression import Regression
from heldout.regression.samplers.settings import Settings
from heldout.regression.specification import (
    Specification,
    advice_to_impute,
    formulas_in,
    is_positive,
)
from heldout.sources.tables.rows import Rows
from heldout.support.errors import InputError, check_choice, concerning, warn
from heldout.support.progress import working
from heldout.support.wording import counted


@working("Fitting")
def fit(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    link: str | None = None,
    counts: Any = None,
    missing: str = "drop",
    survey: Survey | None = None,
    prior_scale: float = 1,
    prior_sd: float | None = None,
    priors: Mapping[str, Any] | None = None,
    shrinkage: bool = False,
    sigma: float | str | None = None,
    covariance: Mapping[str, Any] | None = None,
    sheet: str | None = None,
    method: str = "auto",
    chains: int = 4,
    draws: int = 1000,
    warmup: int | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a Bayesian regression to a table.

    Args:
        formula: as in R, such as "y ~ x + I(x^2) + offset(log(t)) + (1 + x|site) + s(z)". Other
            parameters of the family may have formulas after it, as in "y ~ x; sigma ~ x". The
            terms ar(time, group) and gp(east, north) correlate rows in time and in space.
        data: a file, a pandas or Polars frame, or a dict of columns. It may hold the imputations of
            R's mice, in its long format or as a list of tables.
        family: gaussian, student, poisson, negbin, zip, zinb, hurdle_poisson, hurdle_negbin,
            bernoulli, binomial, betabinomial, beta, gamma, lognormal, weibull, cumulative or
            categorical.
        link: "probit", "cloglog", "log" or "identity", in place of the family's own.
        counts: how often each row was seen, as a column's name or a number for each row.
        survey: the design by which the rows were sampled. It weights the likelihood and gives the
            draws its sandwich covariance, and scores then follow it.
        missing: "drop" leaves out the rows that lack a value in a column in use. "impute" keeps
            those that lack only predictors, and scores each given the predictors that it has.
        prior_scale: makes the default priors, which are weak and scaled to the data, this many
            times as wide.
        prior_sd: puts normal(0, prior_sd) on every raw coefficient, the intercept included.
        priors: SciPy distributions by parameter name, such as {"x": scipy.stats.norm(0, 1)}.
        shrinkage: puts a regularised horseshoe on the slopes that `priors` does not name. It suits
            many predictors of which few matter, even more of them than there are rows.
        sigma: a known residual SD, as a number or a column's name.
        covariance: for related groups, a dict such as {"species": matrix}, which the effects of
            (1|species) then follow. A matrix is a pandas frame or a file, labelled by the groups.
        sheet: the sheet of a workbook, or the data frame of an R workspace. By default it is the
            one that has the formula's columns.
        method: "auto", "metropolis" or "laplace".
        chains: how many to run.
        draws: kept from each chain.
        warmup: steps of each chain that are not kept.
        seed: the same seed gives the same draws. Without one, `Fit.seed` records the one used.
        progress: whether to show it. By default a slow fit does, in a terminal or a notebook.

    >>> counts = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 2, 2, 6, 9, 14]}
    >>> model = fit("y ~ x", counts, family="poisson", seed=1)
    >>> round(float(model.draws["x"].mean()), 1)
    0.5
    """
    settings = Settings.of(
        method=method, chains=chains, draws=draws, warmup=warmup, seed=seed, progress=progress
    )
    if not isinstance(formula, str):
        raise InputError("The formula comes first and is text, as in fit('y ~ x', data).")
    check_choice("missing", missing, ("drop", "impute"))
    remark = "It can be compared only with models of the same rows."
    (regression,) = learn_all(
        data,
        [(formula, family, link)],
        sigma,
        counts,
        remark,
        shrinkage,
        covariance,
        survey,
        missing,
        sheet=sheet,
    )
    fitted = Fit(_scaled(regression, prior_scale).with_priors(prior_sd, priors), settings)
    if doubts := [finding.message for finding in fitted.findings if finding.casts_doubt]:
        warn(" ".join(doubts))
    return fitted


@working("Fitting")
def fit_all(
    data: Any,
    formulas: Sequence[str],
    families: str | Sequence[str] = "gaussian",
    *,
    links: Sequence[str | None] = (),
    counts: Any = None,
    missing: str = "drop",
    survey: Survey | None = None,
    sigma: float | str | None = None,
    covariance: Mapping[str, Any] | None = None,
    prior_scale: float = 1,
    prior_sd: float | None = None,
    shrinkage: bool = False,
    hints: Mapping[str, Any] | None = None,
    before_sampling: Callable[[list[Regression]], None] | None = None,
    **options: Any,
) -> list[Fit]:
    """Fit each formula to the rows that are complete for all of them.

    `families` and `links` are one for all, or one per formula. The options are those of the
    sampler, and all fits record the same seed. It issues no warning: each fit's findings say what
    there is to say. `hints` override the guesses of the table's reader. `before_sampling` lets a
    caller refuse the models without waiting for their draws.
    """
    settings = Settings.of(**options)
    families = [families] if isinstance(families, str) else list(families)
    for given, one, several in ((families, "family", "families"), (links, "link", "links")):
        if len(given) not in (0, 1, len(formulas)):
            raise InputError(
                f"There are {len(given)} {several} for {counted(len(formulas), 'formula')}. Give "
                f"one {one} for all, or one for each."
            )
    models = list(zip(formulas, cycle(families or ["gaussian"]), cycle(links or [None])))
    whose = (
        "The model is fitted to the" if len(formulas) == 1 else "Every model is fitted to the same"
    )
    learnt = learn_all(
        data,
        models,
        sigma,
        counts,
        f"{whose} other rows.",
        shrinkage,
        covariance,
        survey,
        missing,
        **(hints or {}),
    )
    if before_sampling is not None:
        before_sampling(learnt)
    fits = []
    for regression in [_scaled(one, prior_scale).with_priors(prior_sd) for one in learnt]:
        with concerning(regression.formula):
            fits.append(Fit(regression, settings))
    return fits


def _scaled(regression: Regression, prior_scale: float) -> Regression:
    if not is_positive(prior_scale):
        raise InputError(f"prior_scale must be a finite number above 0, not {prior_scale!r}.")
    return widened(regression, float(prior_scale))


def learn_all(
    data: Any,
    models: Sequence[tuple[str, str, str | None]],
    sigma: Any,
    counts: Any,
    remark: str,
    shrinkage: bool,
    covariance: Mapping[str, Any] | None = None,
    survey: Survey | None = None,
    missing: str | None = None,
    **hints: Any,
) -> list[Regression]:
    """Learn each (formula, family, link) from the same rows. `remark` follows any dropped.

    `missing` is as for `fit`, or None if the caller offers no imputation.
    """
    naming: Any = concerning if len(models) > 1 else nullcontext
    formulas, specifications, regressions = [], [], []
    for text, _, _ in models:
        with naming(text):
            formulas += formulas_in(text, ["."])
    if survey is not None and checked_survey(survey) and counts is not None:
        raise InputError("Give counts or survey, not both. Multiply the weights by the counts.")
    of_survey, design = uses_of_survey(survey), None
    uses = uses_in_all(formulas, sigma, counts)
    table, of_mice = read_original(data, {**of_survey, **uses}, **hints)
    everything = Rows.of(table)
    imputes = missing == "impute" or bool(of_mice)
    gaps = {counts: everything.column(counts).isna().to_numpy()} if isinstance(counts, str) else {}
    # No dot stands for the counts, or for a column of the survey's design.
    names = [name for name in everything.names if name not in (*gaps, *of_survey)]
    matrices = labelled_matrices(covariance)
    for text, family, link in models:
        with naming(text):
            specification = Specification.of(text, everything, names, family, link, sigma)
            specifications.append(replace(specification.with_covariance(matrices), imputes=imputes))
            specifications[-1].check_sides(everything)
            gaps = merged([gaps, specifications[-1].gaps(Evaluator(everything, {}))])
    for name in matrices:
        if not any(name in one.covariance for one in specifications):
            raise InputError(
                f"covariance names {name!r}, but no formula has effects for that grouping. Add "
                f"(1|{name}), or correct the name."
            )
    advice = advice_to_impute(specifications, table, gaps) if missing else ""
    rows, findings = complete_rows(table, gaps, remark + advice)
    if (outcome := next(iter(uses), "")) in table:
        findings = (*stacked_copies(table, outcome), *findings)
    findings = (*of_mice, *findings)
    if survey is not None:
        rows, design = surveyed(rows, survey)
    if counts is not None:
        rows = repeated(rows, counts)
        table.attrs["counts"] = counts if isinstance(counts, str) else column_of_counts(rows, gaps)
    for specification in specifications:
        with naming(specification.text):
            learnt = Regression.learn(specification, rows, findings, shrinkage=shrinkage)
            regressions.append(learnt.with_survey(design))
            check_complete_rows(regressions[-1])
            specification.check_trials(regressions[-1].response, rows)
    return regressions
