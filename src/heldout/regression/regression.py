"""A regression before it is sampled: its formula, family and priors, learnt from some rows."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from heldout.core.survey import SurveyDesign
from heldout.core.types import Floats, Indices
from heldout.families.family import Family
from heldout.regression.assembly import Assembly, with_horseshoe, with_tilt
from heldout.regression.checks import check_effects, check_estimable
from heldout.regression.default_priors import learn_priors
from heldout.regression.fields.serial import Serial
from heldout.regression.fields.terms import FieldTerm
from heldout.regression.formula.design import FormulaDesign
from heldout.regression.formula.evaluation import Evaluator
from heldout.regression.formula.gaps import Gaps
from heldout.regression.formula.parsing import Expression
from heldout.regression.formula.response import Response
from heldout.regression.imputation.imputer import Completed, Imputer, keeping
from heldout.regression.imputation.likelihood import Completions, Incomplete, likelihood_of
from heldout.regression.imputation.mice import refuse_imputations
from heldout.regression.likelihood import Data
from heldout.regression.multilevel.terms import EffectTerm, GroupTerm, SmoothTerm
from heldout.regression.parameters import Parameters
from heldout.regression.posterior import Posterior
from heldout.regression.priors import DefaultPriors
from heldout.regression.reading import joined, similar_levels, uses_like
from heldout.regression.specification import Specification, advice_to_impute, is_positive
from heldout.regression.terms import ETA, LinearPredictor
from heldout.regression.weighting import WEIGHT
from heldout.results.finding import Finding
from heldout.sources.tables.new_rows import in_terms_of
from heldout.sources.tables.read import read_table
from heldout.sources.tables.request import Use
from heldout.sources.tables.rows import Rows
from heldout.support.errors import InputError
from heldout.support.wording import counted, listing


@dataclass(frozen=True, eq=False)
class Regression:
    """A formula and family, with the rows, design matrices and priors that they were given.

    It is never changed. `Fit(regression, settings)` samples it.
    """

    specification: Specification
    family: Family
    """Unlike the specification's, it knows the response's categories."""
    response: Response
    predictors: Mapping[str, LinearPredictor]
    rows: Rows
    y: Floats
    """The response is on its own scale here, and on the modelled one in `data`."""
    data: Data
    default_priors: DefaultPriors
    row_findings: tuple[Finding, ...]
    prior_sd: float | None = None
    priors: Mapping[str, Any] = field(default_factory=dict)
    shrinkage: bool = False
    survey: SurveyDesign | None = None
    imputer: Imputer | None = None
    """The model of the predictors, if the specification imputes those that are missing."""

    @classmethod
    def learn(
        cls,
        specification: Specification,
        rows: Rows,
        row_findings: tuple[Finding, ...] = (),
        *,
        shrinkage: bool = False,
        training: Indices | None = None,
    ) -> "Regression":
        """Learn the levels, the bases and the default priors from rows that it can use.

        If the positions of some `training` rows are given, only those place knots and set priors.
        """
        imputer = Imputer.learn(specification, rows) if specification.imputes else None
        filled = rows if imputer is None else imputer.filled(rows)
        placing = filled if training is None else replace(filled, used=rows.used[training])
        family, evaluator = specification.family, Evaluator(rows, {})
        response = Response.learn(specification.formulas[ETA].response, family, evaluator)
        if response.levels is not None:
            family = family.for_levels(response.levels.labels, response.levels.values)
        given = _given_parameters(specification, response, evaluator, observed=True)
        y, modelled, log_jacobian = response.observe(evaluator, family, given)

        formulas = dict(specification.formulas)
        prefixes = {name: f"{name}_" for name in formulas} | {ETA: ""}
        if family.categories == "unordered" and response.levels is not None:
            names = [ETA, *(extra.name for extra in family.extras)]
            formulas = dict.fromkeys(names, formulas[ETA])
            prefixes = {n: f"{c}_" for n, c in zip(names, response.levels.labels[1:], strict=True)}
        predictors, matrices = {}, {}
        for name, formula in formulas.items():
            learnt = LinearPredictor.learn(
                name,
                formula,
                filled,
                prefixes[name],
                shrinkage=shrinkage and name == ETA,
                training=placing,
                covariance=specification.covariance,
                has_residuals=name == ETA and family.normal_in_eta,
            )
            predictors[name], matrices[name] = learnt
        predictors[ETA].design.learnt |= evaluator.learnt

        check_effects(effects := [term for one in predictors.values() for term in one.effects])
        if (serial := predictors[ETA].serial) is not None:
            serial.check_residuals(rows, fitted=True)
        data = replace(
            _data(predictors, matrices, filled, given), y=modelled, log_jacobian=log_jacobian
        )
        seen = data if training is None else data.take(training)
        check_estimable(seen, family, response, effects)
        plain = cls(
            specification,
            family,
            response,
            predictors,
            rows,
            y,
            data,
            learn_priors(predictors, family, seen, data, shrinkage=shrinkage),
            row_findings,
            shrinkage=shrinkage,
            imputer=imputer,
        )
        return replace(plain, data=plain.with_completions(rows, data))

    @property
    def formula(self) -> str:
        return self.specification.text

    @property
    def sigma(self) -> float | str | None:
        return self.specification.sigma

    @property
    def trials(self) -> Floats | None:
        """Each row's number of trials, which models must share to be compared.

        For a continuous response it is 1, or 0 where the row is censored.
        """
        if self.family.measure == "density":
            return self.data.given.get("event", np.ones(len(self.rows)))
        return self.data.given.get("trials")

    @property
    def predictor_columns(self) -> tuple[str, ...]:
        """These are the columns that the response is predicted from."""
        return tuple(self.specification.columns(self.rows, response=False))

    @property
    def effects(self) -> list[EffectTerm]:
        return [term for predictor in self.predictors.values() for term in predictor.effects]

    @property
    def group_terms(self) -> list[GroupTerm]:
        return [term for term in self.effects if isinstance(term, GroupTerm)]

    @property
    def fields(self) -> list[FieldTerm]:
        """The terms ar() and gp()."""
        return [term for predictor in self.predictors.values() for term in predictor.fields]

    @cached_property
    def term_columns(self) -> dict[str, slice]:
        """This maps each term of eta to its columns in `data`. The intercept is no term."""
        return self.predictors[ETA].term_columns

    @cached_property
    def assembly(self) -> Assembly:
        return Assembly(self.predictors, self.family, self.default_priors)

    @cached_property
    def parameters(self) -> Parameters:
        """They have the default priors, but for `prior_sd`, `priors` and `shrinkage`."""
        parameters = self.assembly.parameters(self.prior_sd, self.priors)
        if isinstance(self.data, Incomplete):
            parameters = with_tilt(parameters, len(self.data.completions.tilt.root))
        if self.shrinkage:
            return with_horseshoe(parameters, len(self.rows), exempt=self.priors)
        return parameters

    @cached_property
    def posterior(self) -> Posterior:
        if (serial := self.predictors[ETA].serial) is not None:
            return Posterior(self.parameters, Serial(self.family, self.data, serial))
        likelihood = likelihood_of(self.family, self.data)
        return Posterior(self.parameters, likelihood, terms=tuple(self.term_columns.values()))

    @property
    def findings(self) -> tuple[Finding, ...]:
        similar = similar_levels(self.rows, self.columns())
        of_rows = (*self.row_findings, *self._imputed())
        return (*of_rows, *self.response.findings, *similar, *self._dropped_columns())

    @property
    def designs(self) -> list[FormulaDesign]:
        """The designs of all linear predictors and group terms."""
        fixed = [predictor.design for predictor in self.predictors.values()]
        return fixed + [term.design for term in self.group_terms]

    def _imputed(self) -> Iterator[Finding]:
        if self.imputer is None or not isinstance(self.data, Incomplete):
            return
        yield Finding(
            "imputed",
            f"Imputed {self.imputer.describe(self.rows)}. Such a row is scored given the "
            "predictors that it has. That assumes that whether a value is missing does not depend "
            "on the value itself, given the outcome and the other predictors.",
        )
        yield from self.data.findings

    def _dropped_columns(self) -> Iterator[Finding]:
        if names := list(dict.fromkeys(name for one in self.designs for name in one.dropped)):
            yield Finding(
                "dropped_columns",
                f"No row, or too few, has some combinations of levels, so {self.formula} was "
                f"fitted without {counted(len(names), 'column')}: {listing(names)}. That changes "
                "no fitted value, but those combinations cannot be predicted.",
            )

    def with_survey(self, design: SurveyDesign | None) -> "Regression":
        """Return the regression with its rows weighted by a survey's design, if there is one."""
        if design is None:
            return self
        if self.group_terms or self.fields or self.shrinkage:
            raise InputError(
                "A survey's model takes no group effects, ar(), gp() or shrinkage, since weights "
                "for the rows alone would bias their variances. Name the clusters as the survey's "
                "psu, which the standard errors then allow for."
            )
        data = replace(self.data, given=self.data.given | {WEIGHT: design.row_weights})
        imputer = self.imputer and replace(self.imputer, weights=design.row_weights)
        weighted = replace(self, survey=design, imputer=imputer)
        return replace(weighted, data=weighted.with_completions(self.rows, data))

    def with_priors(
        self, prior_sd: float | None = None, priors: Mapping[str, Any] | None = None
    ) -> "Regression":
        """Return the regression with these priors, as for `heldout.fit`, in place of its own."""
        if prior_sd is not None and not is_positive(prior_sd):
            raise InputError(f"prior_sd must be a finite number above 0, not {prior_sd!r}.")
        if priors is not None and not isinstance(priors, Mapping):
            raise InputError(
                "priors must be a dict by parameter name, as in {'x': scipy.stats.norm(0, 1)}."
            )
        named = {self.assembly.name_of(name): prior for name, prior in (priors or {}).items()}
        # A prior that cannot be used is refused now, and not when it is first needed.
        if named:
            self.assembly.parameters(prior_sd, named)
        return replace(self, prior_sd=prior_sd, priors=named)

    def columns(self, *, response: bool = True) -> list[str]:
        """Return the columns in use. Without the `response`, those that give its trials remain."""
        if response or self.response.failures is None:
            return self.specification.columns(self.rows, response=response)
        known = [name for name in self.columns() if name not in self.response.unknown]
        return list(dict.fromkeys([*known, *self.specification.columns(self.rows, response=False)]))

    def gaps(self, rows: Rows, *, observed: bool) -> Gaps:
        """Mark, for each column in use, the new rows that are lost because its value is missing."""
        learnt = {key: value for design in self.designs for key, value in design.learnt.items()}
        gaps = self.specification.gaps(Evaluator(rows, learnt), response=observed)
        for name in set(self.columns(response=observed)) - gaps.keys():
            gaps[name] = rows.column(name).isna().to_numpy()
        return gaps

    def read(
        self,
        source: Any,
        *,
        observed: bool,
        ignored: Collection[str] = (),
        **hints: Any,
    ) -> pd.DataFrame:
        """Read new rows, and give their labels the types and spellings of the fitted ones.

        They need a response only if they are to be `observed`. `hints` are as for `read_table`.
        """
        return read_for_all([self], source, observed=observed, ignored=ignored, **hints)[0]

    def predictors_of(self, rows: Rows, *, observed: bool = False) -> Data:
        """Return other rows without their response. Groups that were not fitted come last."""
        for name, lost in (gaps := self.gaps(rows, observed=False)).items():
            if lost.any():
                rule = f"Column {name!r} needs a value in every row"
                advice = advice_to_impute([self.specification], rows.table, gaps)
                rows.refuse(lost, rule, rows.values(name), f"Fill or drop those rows.{advice}")
        evaluator = Evaluator(rows, self.predictors[ETA].design.learnt)
        given = _given_parameters(self.specification, self.response, evaluator, observed=observed)
        filled = self.filled(rows)
        matrices = {name: one.matrix(filled) for name, one in self.predictors.items()}
        data = _data(self.predictors, matrices, filled, given)
        # Where the fitted rows needed finer quadrature, coarse nodes would give lumpy predictions.
        is_sharp = isinstance(self.data, Incomplete) and self.data.fineness.any()
        return self.with_completions(rows, data, np.full(len(rows), int(is_sharp)))

    def filled(self, rows: Rows) -> Rows:
        """Return rows with one completion of any missing predictors."""
        if self.imputer is None:
            return rows
        filled = self.imputer.filled(rows)
        if filled is rows or all(design.estimable(filled).all() for design in self.designs):
            return filled
        return self.imputer.filled(rows, self.completions_of(rows, np.zeros(len(rows), np.intp)))

    def completions_of(self, rows: Rows, fineness: Indices) -> Completed:
        """Return the completions of rows with gaps, less any in a cell that cannot be predicted."""
        assert self.imputer is not None
        completed = self.imputer.completed(rows, fineness)
        estimable = [design.estimable(completed.rows) for design in self.designs]
        return keeping(completed, np.all(estimable, axis=0), rows)

    def with_completions(self, rows: Rows, data: Data, fineness: Indices | None = None) -> Data:
        """Return the `data` of these rows with their completions, if any row lacks a predictor."""
        if self.imputer is None or not self.imputer.lacking(rows).any():
            return data
        fineness = np.zeros(len(rows), dtype=np.intp) if fineness is None else fineness
        copies, owners, log_weights, statistics = self.completions_of(rows, fineness)
        varying = (term for term in self.effects if isinstance(term, GroupTerm | SmoothTerm))
        completions = Completions(
            owners,
            log_weights,
            statistics,
            self.imputer.tilt,
            matrices={name: one.matrix(copies) for name, one in self.predictors.items()},
            offsets={name: one.design.offset(copies) for name, one in self.predictors.items()},
            loadings={term.name: term.on(copies)[1] for term in varying},
        )
        return Incomplete.of(data, completions, fineness)

    def observations_of(self, rows: Rows) -> tuple[Data, Floats]:
        """Return other rows, and their response on its own scale."""
        data = self.predictors_of(rows, observed=True)
        if (serial := self.predictors[ETA].serial) is not None:
            serial.check_residuals(rows, fitted=False)
        evaluator = Evaluator(rows, self.predictors[ETA].design.learnt)
        y, modelled, log_jacobian = self.response.observe(evaluator, self.family, data.given)
        return replace(data, y=modelled, log_jacobian=log_jacobian), y


def _data(
    predictors: Mapping[str, LinearPredictor],
    matrices: dict[str, Floats],
    rows: Rows,
    given: dict[str, Floats],
) -> Data:
    """Return the rows as numbers, with no response yet."""
    effects = {term.name: term.on(rows) for one in predictors.values() for term in one.effects}
    terms = [term for one in predictors.values() for term in (*one.effects, one.serial) if term]
    return Data(
        matrices,
        offsets={name: one.design.offset(rows) for name, one in predictors.items()},
        groups={name: codes for name, (codes, _) in effects.items()},
        loadings={name: loadings for name, (_, loadings) in effects.items()},
        given=given,
        y=np.full(len(rows), np.nan),
        log_jacobian=np.zeros(len(rows)),
        places={term.name: term.places(rows) for term in terms if term.correlation is not None},
    )


def _given_parameters(
    specification: Specification, response: Response, evaluator: Evaluator, *, observed: bool
) -> dict[str, Floats]:
    """Return the family's parameters that the table or the user fixes, with a value per row."""
    family, sigma, rows, given = specification.family, specification.sigma, evaluator.rows, {}
    if "trials" in family.given:
        given["trials"] = response.trials(evaluator, observed=observed)
    if response.status is not None and observed:
        lower, upper = given["lower"], given["upper"] = response.status.bounds(evaluator)
        given["event"] = (lower == upper).astype(np.float64)
    if isinstance(sigma, str):
        values = given[family.residual_sd] = evaluator.numbers(Expression.of_column(sigma))
        if (values <= 0).any():
            rule = f"Column {sigma!r} gives sigma, so it must be above 0"
            rows.refuse(values <= 0, rule, values, "Correct or drop that row.")
    elif sigma is not None:
        given[family.residual_sd] = np.full(len(rows), float(sigma))
    return given


def read_for_all(
    regressions: Sequence[Regression],
    source: Any,
    *,
    observed: bool,
    ignored: Collection[str] = (),
    **hints: Any,
) -> list[pd.DataFrame]:
    """Read new rows once, and return them as `Regression.read` would for each regression."""
    each, counts = [], {}
    for one in regressions:
        needed = [name for name in one.columns(response=observed) if name not in ignored]
        each.append(uses_like(one.rows, needed, one.specification.formulas.values()))
        if observed and one.rows.counts_column:
            counts[one.rows.counts_column] = Use.QUANTITY
    table = read_table(source, {**joined(each), **counts}, **{"keep_totals": not observed, **hints})
    if observed:
        refuse_imputations(table)
    else:
        for one in regressions:
            one.response.require_trials(Rows.of(table))
    return [in_terms_of(one.rows, table, uses) for one, uses in zip(regressions, each, strict=True)]
