"""A regression with its posterior draws, as a `Model`."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from heldout.core.samplers.chains import Chains
from heldout.core.smoothing import smooth
from heldout.core.types import Array, Floats, Indices
from heldout.labels.observations import Observations
from heldout.models.capabilities import (
    DefaultPrior,
    Evaluation,
    Maximum,
    NewRows,
    Relearning,
)
from heldout.models.diverged import Diverged
from heldout.models.lags import holds_lag
from heldout.models.model import Model
from heldout.regression import refitting
from heldout.regression.fields.declaring import approximate_fields, declared_by, term_work
from heldout.regression.fields.serial import Serial
from heldout.regression.imputation.refinement import refined, sampled
from heldout.regression.level_integrator import LevelIntegrator
from heldout.regression.means import Quantity, RowMeans
from heldout.regression.multilevel.marginal import effects_per_group
from heldout.regression.multilevel.peaks import hidden_peak
from heldout.regression.new_rows import rows_to_predict, rows_to_score
from heldout.regression.outputs.description import described, fitted_by
from heldout.regression.outputs.export import to_arviz
from heldout.regression.outputs.presentation import Presentation
from heldout.regression.outputs.storage import Sampled, write_fit
from heldout.regression.outputs.summary import FitSummary, moments
from heldout.regression.posterior import Remembering
from heldout.regression.predictive import PredictiveDistribution
from heldout.regression.regression import Regression
from heldout.regression.samplers.convergence import divergences, missed_modes, mixing, unconverged
from heldout.regression.samplers.maximum import maximum_of
from heldout.regression.samplers.sampling import Refit
from heldout.regression.samplers.settings import Settings
from heldout.regression.survey import design_findings, to_sandwich
from heldout.regression.validation_rows import new_rows_of
from heldout.regression.weighting import WEIGHT
from heldout.regression.whole_prior import whole_prior
from heldout.results.description import sampled_by
from heldout.sources.loglik import LogLik
from heldout.sources.tables.rows import Rows
from heldout.support.errors import InputError
from heldout.support.files import PathLike
from heldout.support.progress import working
from heldout.support.seeds import settled_seed
from heldout.support.wording import plain


class Fit(Model):
    """A fit is a regression with its posterior draws. `heldout.fit` makes one.

    Attributes:
        formula, family, link, method, seed: as given to `heldout.fit`; a seed is always recorded.
        regression: the model that was sampled.
        sampler: the one that `method` led to.
        acceptance: the share of its proposals that were accepted.
        divergences: the number of draws whose Hamiltonian trajectory diverged.
        r_hat, ess: rank-normalised split R-hat and bulk effective sample size, by parameter.
        findings: rows that were left out, lookalike labels, and chains that have not converged.
    """

    def __init__(
        self, regression: Regression, settings: Settings, chains: Chains | None = None
    ) -> None:
        """Sample the regression, unless its `chains` are given. Findings replace any warning."""
        if chains is None:
            regression, chains = sampled(regression, settings)
        posterior, family = regression.posterior, regression.family
        parameters, self._shown = posterior.parameters, Presentation(posterior.parameters, family)
        self._settings, self._chains = settings, chains._replace(points=np.empty(0), log_q=None)
        self.regression, self.formula, self.family = regression, regression.formula, family.name
        self.link, self.method, self.sampler = family.link, settings.method, chains.sampler.value
        self.acceptance, self.divergences = chains.acceptance, chains.divergences
        terms = Remembering(posterior)
        self._predictive = PredictiveDistribution(
            posterior, regression.response, settings.seed, terms
        )
        self.bounded, self.censoring = self._predictive.bounded, self._predictive.censoring
        self.predictors = regression.predictor_columns
        self._rescaled = to_sandwich(regression, chains.points)
        names, shown = self._shown.names, self._shown.values(self._rescaled(chains.points))
        r_hats, sizes = mixing(shown)
        self.r_hat: dict[str, float] = dict(zip(names, r_hats.tolist(), strict=True))
        self.ess: dict[str, float] = dict(zip(names, sizes.tolist(), strict=True))
        n_points = chains.evaluations if settings.method == "auto" else 10_000
        # A gradient at a few points costs several times what a value among thousands does.
        n_points *= 5 if chains.sampler.follows_trajectories else 1
        n_columns = sum(columns.cost for columns in regression.data.columns.values())
        n_columns += 8 * len(regression.effects) + 40 * term_work(posterior)
        differ = partial(refitting.priors_differ, regression)
        relearning = Relearning(self._relearnt, refitting.has_knots(regression), differ)
        is_lagged = holds_lag(regression.y, map(regression.rows.values, self.predictors))
        of_outcome = {*regression.columns()} - {*self.predictors}
        others = [name for name in regression.rows.names if name not in of_outcome]
        declared: dict[str, Any] = {"given": "past" if is_lagged else None}
        # Declaring an integrator would say that correlated residuals can be integrated too.
        declared |= declared_by(posterior) or {"integrator": partial(LevelIntegrator.of, posterior)}
        super().__init__(
            draws=chains.points,
            n_obs=len(regression.rows),
            log_density=posterior.log_density,
            log_lik=terms,
            gradient=posterior.gradient,
            log_prior=parameters.log_prior,
            **whole_prior(parameters),
            names=names,
            constrain=self._shown.values,
            refit=Refit(posterior, chains, settings),
            log_q=chains.log_q,
            weights=regression.data.given.get(WEIGHT),
            survey=regression.survey,
            y=regression.y,
            trials=regression.trials,
            measure=family.measure,
            name=regression.formula,
            description=described(
                regression,
                sampled_by(chains.sampler.in_a_sentence, chains.points.shape),
                fitted_by(
                    regression, shown, self.r_hat, self.ess, approximate=chains.log_q is not None
                ),
            ),
            layout=regression.rows.layout(),
            column=regression.rows.values,
            whole_table=_whole_table(regression.rows),
            other_columns=None if regression.rows.repeats else others,
            predictive=self,
            apart=self._apart if isinstance(posterior.likelihood, Serial) else None,
            new_data=self,
            new_rows=self._new_rows,
            event_risk=None if regression.response.status is None else self._predictive.event_risk,
            default_prior=DefaultPrior(
                refitting.WIDENING,
                self._widened,
                partial(refitting.log_widening, regression),
                partial(refitting.informs_alone, regression),
                self._unshrunk,
            ),
            relearning=relearning if refitting.can_relearn(regression) else None,
            maximum=self._maximum,
            **declared,
            known_modes=chains.modes,
            hidden_peaks=family.discounts_outliers and effects_per_group(posterior) > 0,
            evaluation=Evaluation(
                built_in=True,
                thread_safe=True,
                term_work=(1 + n_columns / 40) * posterior.likelihood.cost,
                sampler_points=n_points,
            ),
            seed=settings.seed,
            findings=(
                *regression.findings,
                *design_findings(regression),
                unconverged(self.formula, self.method, self.r_hat, self.ess),
                missed_modes(self.formula, self.method, chains),
                hidden_peak(self.formula, posterior, np.concatenate(chains.points)),
                divergences(self.formula, chains),
                *approximate_fields(posterior, chains.points),
            ),
        )
        terms.draws = self.flat_points

    @property
    def settings(self) -> Settings:
        """These are the options with which it was sampled."""
        return self._settings

    @property
    def draws(self) -> dict[str, Floats]:
        """Each parameter's draws are (chain, draw), and coefficients are on their raw scale."""
        shown = self._shown.values(self._rescaled(self.points))
        return {name: shown[..., j] for j, name in enumerate(self._shown.names)}

    @working("Summarising the fit")
    def summary(self) -> FitSummary:
        """Return each parameter's posterior, diagnostics and prior, and any group effects."""
        regression, priors = self.regression, self._shown.priors
        table = moments(self.draws.items()).assign(r_hat=self.r_hat, ess=self.ess, prior=priors)
        effects = moments((f"{slot}[{level}]", draws) for slot, level, draws in self._effects())
        log_ratios = self._log_correction()
        return FitSummary(
            regression=regression,
            n_chains=self.points.shape[0],
            n_draws=self.points.shape[1],
            sampler=self.sampler,
            acceptance=self.acceptance,
            seed=self.seed,
            parameters=table,
            group_effects=effects if regression.group_terms else None,
            pareto_k=None if log_ratios is None else smooth(log_ratios).pareto_k,
            findings=self.findings,
        )

    @working("Predicting")
    def predict(
        self, new_data: Any = None, *, sheet: str | None = None, seed: int | None = None
    ) -> Floats:
        """Return posterior predictive draws as (chain, draw, row), on the response's own scale.

        Args:
            new_data: a table of predictors, which may have gaps if the fit imputes them; by default
                the fitted rows.
                A group that was not fitted gets new effects at each draw, and a
                `NewGroupsWarning` says how many there are. Any column of counts is ignored.
            sheet: as for `heldout.fit`.
            seed: by default the fit's own.
        """
        # The 1 keeps these numbers apart from those that made the draws.
        rng = np.random.default_rng([settled_seed(self.seed if seed is None else seed), 1])
        data = rows_to_predict(self.regression, new_data, sheet)
        draws = self._predictive.predict(self.true_points(), data, rng)
        return draws.reshape(*self.points.shape[:2], -1)

    @working("Predicting")
    def predict_mean(
        self, new_data: Any = None, *, category: Any = None, sheet: str | None = None
    ) -> Floats:
        """Return draws of the mean response, with no noise, as (chain, draw, row).

        It is the mean of what `predict` draws: of y for a model of log(y), of the successes in a
        row's trials, of the values of ordered categories, and of an uncensored survival time.

        Args:
            new_data: as for `predict`. The effects of a group that was not fitted are averaged
                over their distribution, and a gp() is drawn at new sites. A predictor beyond its
                fitted range gives a warning.
            category: a category of the response, to get its probability instead.
            sheet: as for `heldout.fit`.
        """
        regression = self.regression
        quantity = Quantity.mean(regression.family, regression.response, category)
        data = rows_to_predict(regression, new_data, sheet, check_range=True)
        means = RowMeans(regression, quantity, self.true_points()).of_all(data)
        return means.reshape(*self.points.shape[:2], -1)

    def true_points(self, seed: int | None = None) -> Floats:
        """Return `flat_points`, or new posterior draws if those are an approximation's.

        Under a survey they are rescaled to its sandwich covariance, as `draws` are.
        """
        if self.log_q is None or self.refit is None:
            return self._rescaled(self.flat_points)
        draws = self.refit(np.arange(self.n_obs), (self.seed or 0) if seed is None else seed)
        if isinstance(draws, Diverged):
            raise InputError(
                f"The sampler of {self.formula}'s true posterior diverged. Give tighter priors."
            )
        return self._rescaled(draws.reshape(self.flat_points.shape))

    @working("Reading the new rows")
    def log_lik_of(self, new_data: Any, *, sheet: str | None = None) -> LogLik:
        """Return a separate table's log-likelihood given the fitted rows, for `heldout.lppd`.

        If the fit had a column of counts, this table's column of that name repeats its rows too.
        Findings say how many of its groups are new.
        """
        regression = self.regression
        table = regression.read(new_data, observed=True, sheet=sheet)
        rows, findings = rows_to_score(regression, table)
        data, y = regression.observations_of(rows)
        data, of_gaps = refined(regression, rows, data, self.flat_points)
        return replace(
            self._predictive.log_lik_of(self.to_loglik(), self.flat_points, data),
            layout=rows.layout(),
            y=y,
            trials=None,
            column=rows.values,
            findings=(*(one for one in self.findings if one.casts_doubt), *findings, *of_gaps),
        )

    def expected(self, points: Floats, indices: Indices) -> Floats:
        """Return the mean of these rows' responses at (n, dim) points, as (n, len(indices))."""
        return self._predictive.expected(points, np.asarray(indices))

    def simulate(self, points: Floats, indices: Indices, rng: np.random.Generator) -> Floats:
        """Draw a new response for these rows at each point, as (n, len(indices))."""
        return self._predictive.simulate(points, np.asarray(indices), rng)

    def cdf(self, points: Floats, indices: Indices) -> tuple[Floats, Floats]:
        """Return P(Y < y) and P(Y <= y) for these rows at each point."""
        return self._predictive.cdf(points, np.asarray(indices))

    @working("Collecting the effects")
    def group_effects(self) -> dict[str, Floats]:
        """Return each group's effects as (chain, draw).

        Where each group of one grouping has a single effect, the keys are the groups' names.
        Otherwise they are as in the summary: `site[north]` for an intercept, `x|site[north]` for a
        slope.
        """
        if not (terms := self.regression.group_terms):
            raise InputError(f"{self.formula} has no group effects, such as (1|group).")
        single = sum(len(term.slots) for term in terms) == 1
        return {
            level if single else f"{slot}[{level}]": draws.reshape(self.points.shape[:2])
            for slot, level, draws in self._effects()
        }

    @working("Saving the fit")
    def save(self, path: PathLike, *, keep: str | Sequence[str] = ()) -> None:
        """Write the fit to a file for `heldout.load` or the command.

        Of the table, the file holds the fitted rows of the columns that the model uses.

        Args:
            path: the file to write.
            keep: other columns to store, such as one that `by=` is to name later.
        """
        chains = self._chains._replace(points=self.points, log_q=self.log_q)
        names = [keep] if isinstance(keep, str) else list(keep)
        write_fit(path, Sampled(self.regression, self._settings, chains), names)

    @working("Exporting the fit")
    def to_arviz(self) -> Any:
        """Return the draws, the data and the whole log-likelihood as ArviZ's own object."""
        effects = self.group_effects() if self.regression.group_terms else {}
        return to_arviz(self, self.regression.response.label, effects)

    def column(self, name: str) -> Array:
        """Return a column of the table, on the rows that were fitted."""
        return self.regression.rows.values(name)

    def posterior_mean(self) -> Floats:
        """Return the point at the means of the reported coefficients, SDs and effects."""
        return self._shown.mean_point(self.flat_points, self.draw_weights())

    def maximum_log_lik(self) -> Floats:
        """Return terms, one per observation, that sum to the log-likelihood at its maximum.

        For a maximum at a boundary or at infinity, as under separation, they are the limit.
        """
        if (maximum := self._maximum()).terms is None:
            raise InputError(maximum.obstacle)
        return maximum.terms.copy()

    def __repr__(self) -> str:
        return f"Fit({plain(self.formula)!r}, family={self.family!r}, n_obs={self.n_obs})"

    def _effects(self) -> Iterator[tuple[str, str, Floats]]:
        for term in self.regression.group_terms:
            yield from self._predictive.group_effects(self.flat_points, term)

    def _apart(self, labels: Indices) -> "Fit":
        other, posterior = copy.copy(self), self.regression.posterior
        assert isinstance(posterior.likelihood, Serial)
        posterior = replace(posterior, likelihood=replace(posterior.likelihood, labels=labels))
        other._predictive = replace(self._predictive, posterior=posterior, remembering=None)
        other.predictive = other
        return other

    def _new_rows(self, new_data: Any) -> NewRows:
        points, seed = self.true_points(), self._settings.seed
        return new_rows_of(self.regression, self.to_loglik(), points, seed, new_data)

    def _widened(self) -> "Fit":
        return Fit(refitting.widened(self.regression), self._settings.for_refits())

    def _unshrunk(self) -> "Fit | None":
        if not refitting.is_overshrunk(self.regression, self.flat_points):
            return None
        plain = refitting.without_shrinkage(self.regression)
        return None if plain is None else Fit(plain, self._settings.for_refits())

    def _relearnt(self, training: Indices, n_rows: int) -> "Fit":
        return Fit(
            refitting.relearnt(self.regression, training, n_rows), self._settings.for_refits()
        )

    def _maximum(self) -> Maximum:
        return self._at_maximum

    @cached_property
    def _at_maximum(self) -> Maximum:
        return maximum_of(self.regression, self.flat_points)


def _whole_table(rows: Rows) -> Observations | None:
    if rows.repeats or len(rows) == len(rows.table):
        return None
    # A saved fit's table has no true values in the rows that were left out.
    whole = Rows.of(rows.table)
    return Observations(
        whole.layout(), column=None if rows.table.attrs.get("saved") else whole.values
    )
