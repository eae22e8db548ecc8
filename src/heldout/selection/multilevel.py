"""Projecting a reference that has group effects.

When a term is left out, the group effects take up the part of it that is constant within groups,
and their variance grows. So each submodel gets its own effects, in two steps:

1. Its coefficients are fitted to the reference's means, beside changes to the effects that are
   penalised by the submodel's covariance. For a Gaussian this is generalised least squares.
2. Given those coefficients, the effects, their covariance and the family's parameters are sampled
   from their posterior given the observed responses. (Laplace's approximation, which serves the
   first step, would put an SD of 2.5 at 1.4 for binary responses in groups of three.)
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from heldout.core.types import Floats, Indices
from heldout.families.family import Terms
from heldout.regression.likelihood import EVERY, Data, Independent
from heldout.regression.multilevel.approximation import centre_of, laplace_fit
from heldout.regression.multilevel.covariance import times
from heldout.regression.parameters import Parameters, Values
from heldout.regression.posterior import Posterior
from heldout.regression.samplers.sampling import sample
from heldout.regression.samplers.settings import Settings
from heldout.regression.terms import ETA
from heldout.selection.projection import MeanFit, Projection, Projector, ascend
from heldout.selection.reference import Predicted, Reference

_CHAINS = 4
# `laplace_fit` finds the covariances' mode to about a third of a posterior SD.
_SETTLED, _MOST_ROUNDS = 0.3, 10
# A submodel that loses less elpd than this with the reference's effects keeps them. New draws
# could win back no more, and for 20 groups they add about as much Monte Carlo error.
_NEGLIGIBLE = 0.5


@dataclass(frozen=True, eq=False)
class MultilevelFit(MeanFit):
    """A fit of the reference's mean prediction in which the group effects may change too."""

    groups: Floats
    """The point at the group terms' posterior mode, from which `design` takes the covariances."""
    design: Any
    """The sparse (row, effect) matrix of effects whose prior is standard normal."""
    changes: Floats
    """The changes to those effects, from the reference's."""


class MultilevelProjection(NamedTuple):
    """A submodel's draws of its coefficients, and of its own group effects and dispersion."""

    columns: Indices
    coefficients: Floats
    values: Values

    def terms(self, rows: Predicted) -> Terms:
        fixed = self.coefficients @ rows.matrix[:, self.columns].T
        return _without_columns(rows.data).terms(self.values, EVERY).shifted(fixed)


class MultilevelProjector(Projector):
    """Fits submodels that estimate their own group effects."""

    def __init__(self, reference: Reference, group_model: Parameters) -> None:
        super().__init__(reference)
        self._group_model = group_model
        self._widening = self._widening_by_level()

    def fit_mean(self, columns: Indices, start: MeanFit | None = None) -> MeanFit:
        """Fit these columns under the covariances of `start`, or else under their own."""
        if isinstance(start, MultilevelFit):
            return self._with_effects(columns, start)
        return self.refitted(super().fit_mean(columns, start))

    def refitted(self, fit: MeanFit) -> MeanFit:
        """Estimate a fit's own covariances, and return it under those, widened for the search."""
        own = self._settled(fit)
        widened = self._design(own.groups, self._widening)
        return self._with_effects(own.columns, replace(own, design=widened))

    def _settled(self, fit: MeanFit) -> MultilevelFit:
        """Estimate the covariances and the coefficients in turn, until the covariances settle."""
        groups = fit.groups if isinstance(fit, MultilevelFit) else self._covariances(fit, None)[0]
        for _ in range(_MOST_ROUNDS):
            design = self._design(groups, {})
            unchanged = np.zeros(design.shape[1])
            start = MultilevelFit(
                fit.columns, fit.coefficients, math.nan, groups, design, unchanged
            )
            fit = settled = self._with_effects(fit.columns, start)
            groups, moved = self._covariances(fit, groups)
            if moved < _SETTLED:
                break
        return settled

    def _covariances(self, fit: MeanFit, start: Floats | None) -> tuple[Floats, float]:
        """Return the mode of the group terms given a fit, and its distance from `start` in SDs."""
        start = np.zeros(self._group_model.dim) if start is None else start
        quadratic, mode = laplace_fit(self._group_posterior(fit), start)
        moved = math.sqrt(mode.shape.squared_distance(start[None, quadratic.hyper])[0])
        return centre_of(quadratic, mode.shape.centre), moved

    def project(self, fit: MeanFit, new_data: Data | None = None) -> Projection:
        """Project every draw onto the columns of a fit, and sample the submodel's own effects."""
        unchanged = super().fit_mean(fit.columns, fit)
        if self._full.log_lik - unchanged.log_lik < _NEGLIGIBLE:
            return super().project(unchanged)
        fit = self._settled(fit)
        posterior = self._group_posterior(fit)

        # The draws of the coefficients lie close to their mean, where the projection is linear.
        working = self._working_model(fit)
        spread = self.reference.coefficients - self._centre
        slopes = np.linalg.lstsq(working.matrix[:, fit.columns], working.matrix)[0]
        deviations = spread @ slopes.T
        # The effects were drawn given the mean coefficients, and must make up for the deviations.
        amends = -deviations @ working.taken_up[:, fit.columns].T

        rng = np.random.default_rng([self.reference.predictive.seed, 5])
        values = replace(self.reference.predictive, posterior=posterior).with_new_groups(
            self._sample(posterior), new_data or self.reference.data, rng
        )
        roots, first = self._roots(fit.groups), 0
        for name, drawn in values.effects.items():
            term = self._group_model.effects[name].term
            own = amends[:, first : (first := first + term.size)].reshape(-1, *term.shape)
            assert drawn.standard is not None
            effects = times(drawn.root, drawn.standard)
            effects[..., : term.shape[1]] += roots[name] @ own
            identity = np.broadcast_to(np.eye(term.shape[0]), drawn.root.shape)
            values.effects[name] = drawn._replace(root=identity, standard=effects)
        return MultilevelProjection(fit.columns, fit.coefficients[fit.columns] + deviations, values)

    def _linearised(self, fit: MeanFit) -> tuple[Floats, Floats]:
        assert isinstance(fit, MultilevelFit)
        working = self._working_model(fit)
        return working.matrix, working.residuals

    @np.errstate(over="ignore", invalid="ignore")
    def _with_effects(self, columns: Indices, start: MultilevelFit) -> MultilevelFit:
        """Maximise the penalised likelihood in these columns' coefficients and in the effects."""
        size, ridge = len(columns), self._ridge * np.eye(len(columns))

        def fit_at(position: Floats) -> MultilevelFit:
            coefficients = np.zeros_like(start.coefficients)
            coefficients[columns], changes = position[0, :size], position[0, size:]
            return replace(start, columns=columns, coefficients=coefficients, changes=changes)

        def height(position: Floats) -> Floats:
            fit, away = fit_at(position), position[0, :size] - self._centre[0, columns]
            log_lik = self._family.kernel(self._mean, self._eta(fit), self._params).sum(axis=1)
            return log_lik - (fit.changes @ fit.changes + away @ ridge @ away) / 2

        def newton_step(position: Floats) -> Floats:
            working = self._working_model(fit_at(position), columns)
            away = position[0, :size] - self._centre[0, columns]
            information = working.matrix.T @ working.matrix + ridge
            step = np.linalg.solve(information, working.residuals @ working.matrix - ridge @ away)
            return np.r_[step, working.effect_step - working.taken_up @ step][None]

        first = np.r_[start.coefficients[columns], start.changes][None]
        top, log_lik = ascend(height, newton_step, first, quadratic=self._family.normal_in_eta)
        return replace(fit_at(top), log_lik=float(log_lik[0]))

    def _eta(self, fit: MeanFit) -> Floats:
        changes = fit.design @ fit.changes if isinstance(fit, MultilevelFit) else 0.0
        return super()._eta(fit) + changes

    def _working_model(self, fit: MultilevelFit, columns: Indices | slice = EVERY) -> "_Working":
        eta, design, matrix = self._eta(fit), fit.design, self.rows.matrix[:, columns]
        roots = np.sqrt(self._weights(eta)[0]) + 1e-150
        slopes = self._family.slope(self._mean, eta, self._params)[0]
        weighted = sparse.diags_array(roots**2) @ design
        precision = sparse.csc_array(design.T @ weighted + sparse.eye_array(design.shape[1]))
        # These settings keep the factors of a symmetric positive definite matrix sparse.
        solve = splu(precision, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve
        taken_up = solve(weighted.T @ matrix)
        return _Working(
            np.vstack([roots[:, None] * (matrix - design @ taken_up), -taken_up]),
            np.r_[slopes / roots, -fit.changes],
            taken_up,
            solve(design.T @ slopes - fit.changes),
        )

    def _group_posterior(self, fit: MeanFit) -> Posterior:
        """Return the group terms' posterior given the responses, with a fit's columns as offset."""
        data = _without_columns(self.reference.data)
        data = replace(data, offsets={ETA: data.offsets[ETA] + self.rows.matrix @ fit.coefficients})
        return Posterior(self._group_model, Independent(self.reference.family, data))

    def _sample(self, posterior: Posterior) -> Floats:
        """Return as many draws as the reference has."""
        n_draws, seed = len(self.reference.points), self.reference.predictive.seed
        length = math.ceil(n_draws / _CHAINS)
        settings = Settings.of(chains=_CHAINS, draws=length, seed=seed, progress=False)
        return np.concatenate(sample(posterior, settings, "").points)[:n_draws]

    def _roots(self, groups: Floats) -> dict[str, Floats]:
        """Return the Cholesky root of each term's covariance, in the reference's units of noise.

        How far effects are shrunk depends on their variance relative to the noise. The rows are
        weighted by the reference's noise, which is less than the submodel's.
        """
        values, eta = self._group_model.values(groups[None]), self.rows.terms.eta[:1]
        params = self._params | values.extras
        weights = self._family.curvature(self._family.mean(eta, params), eta, params)
        ratio = np.sqrt(weights.mean() / self._weights(eta).mean())
        return {name: ratio * effects.root[0] for name, effects in values.effects.items()}

    def _design(self, groups: Floats, widening: dict[str, Floats]) -> Any:
        """Return the sparse matrix that takes standard normal effects to the rows."""
        data, blocks = self.reference.data, []
        for name, root in self._roots(groups).items():
            term, codes = self._group_model.effects[name].term, data.groups[name]
            loadings = data.loadings[name]
            if name in widening:
                loadings = np.einsum("na,nab->nb", loadings, widening[name][codes])
            loadings = loadings @ root
            places = codes[:, None] + term.shape[1] * np.arange(term.shape[0])
            entries = loadings.ravel(), (np.arange(len(data)).repeat(len(root)), places.ravel())
            blocks.append(sparse.csr_array(entries, shape=(len(data), term.size)))
        return sparse.hstack(blocks, format="csr")

    def _widening_by_level(self) -> dict[str, Floats]:
        """Return a matrix for each level that widens its effects, so the fit measures lost elpd.

        Say that a group's other rows carry the information I about its effect, whose variance is v
        in the reference and v' in a submodel. Leaving out a group-level term then costs a new row
        1 / ((1 + I v)(1 + I v')) of what it would without effects. The penalised likelihood
        counts 1 / (1 + I v'), which overrates such terms. With v' (1 + I v) in place of v', it is
        within a third of the cost. The matrix is the square root of that factor, 1 + v I.
        """
        data, widening = self.reference.data, {}
        weights = self._weights(self.rows.terms.eta).mean(axis=0)
        for name, covariance in self._group_model.effects.items():
            (n_slots, n_levels), codes = covariance.term.shape, data.groups[name]
            draws = self.reference.values.effects[name].root
            root = np.linalg.cholesky((draws @ draws.mT).mean(axis=0))
            loadings = data.loadings[name] @ root * np.sqrt(weights)[:, None]
            # This is I v for each level, in coordinates where v is the identity.
            ratios = np.zeros((n_levels, n_slots, n_slots))
            np.add.at(ratios, codes, loadings[:, :, None] * loadings[:, None])
            others = 1 - 1 / np.maximum(np.bincount(codes, minlength=n_levels), 1)
            values, axes = np.linalg.eigh(np.eye(n_slots) + others[:, None, None] * ratios)
            widening[name] = (
                root @ (axes * np.sqrt(values)[:, None]) @ axes.mT @ np.linalg.inv(root)
            )
        return widening


class _Working(NamedTuple):
    """The least squares problem of a Newton step, with the effects eliminated.

    It has a row for each observation, and then one for each effect's penalty.
    """

    matrix: Floats
    residuals: Floats
    taken_up: Floats
    """The effects that best imitate each column, as (effect, column)."""
    effect_step: Floats
    """The Newton step of the effects if the coefficients stay as they are."""


def projector_for(reference: Reference) -> Projector:
    if reference.group_model is None:
        return Projector(reference)
    return MultilevelProjector(reference, reference.group_model)


def _without_columns(data: Data) -> Data:
    """Give the group model's intercept a column of zeros, as the submodel has its own."""
    return replace(data, matrices={ETA: np.zeros((len(data), 1))})
