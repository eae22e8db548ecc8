"""Evaluating the terms of a Stan program's likelihood, and refitting without some of them."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from heldout.core.types import Array, Flags, Floats, Indices
from heldout.labels.layout import Axis, Layout, Variable
from heldout.models.adapters.stan.analysis.pieces import Piece
from heldout.models.adapters.stan.likelihood.remainder import Remainder
from heldout.models.adapters.stan.running.agreement import likelihood_has_converged
from heldout.models.adapters.stan.running.engine import Engine
from heldout.models.adapters.stan.running.sampling import sample
from heldout.models.contract import WholePrior
from heldout.models.correlated import Conditionals
from heldout.models.diverged import marked
from heldout.results.finding import Finding
from heldout.support.errors import InputError

SOLVERS = re.compile(r"\b(ode_|integrate_|algebra_solver|solve_(newton|powell)|dae)")
# A solver takes other steps when it also solves for the gradient, as it does for the density.
_ROUNDING, _SOLVER_ERROR = 1e-9, 1e-3
# One solution takes some 200 µs, as that of posteriordb's sir does, and far more where it is stiff.
_SOLVER_WORK = 4e4
_BATCH_VALUES = 2**20


@dataclass(frozen=True, eq=False, kw_only=True)
class StanLikelihood:
    """This holds the programs that evaluate the terms, and what is known of the observations."""

    terms: Engine
    """Its generated quantities start with a term for each cell."""
    remainder: Remainder | None = None
    """It is None where the program's text is not known."""
    pieces: Collection[Piece] = ()
    """The terms are made of these pieces of the model block."""
    is_proved: bool = False
    """If true, each term has been shown to be a density of its observation."""
    refitting: str = ""
    """This program samples given some of the cells."""
    drawing: Engine | None = None
    """Its generated quantities start with a new value for each cell."""
    cells: Indices
    """These cells are observations."""
    layout: Layout
    weights: Floats
    constants: Floats | float = 0
    """The program dropped these from its terms, and they are restored by subtraction."""
    is_joint: bool = False
    """If true, each observation is scored given the rest."""
    is_lagged: bool = False
    """If true, each is scored given the past."""
    given_others: Callable[[], "StanLikelihood"] | None = None
    """This derives the same likelihood with each observation given the rest."""
    y: Array | None = None
    trials: Array | None = None
    measure: str | None = None
    is_mass: Flags | None = None
    findings: tuple[Finding, ...] = ()

    @property
    def given(self) -> str | None:
        return "others" if self.is_joint else "past" if self.is_lagged else None

    @property
    def term_work(self) -> float | None:
        """The cost of a term, where it is far above the usual."""
        n_obs = self.layout.n_obs
        if self.is_joint:
            return 20 + n_obs**2 / 60  # A matrix is inverted at each point.
        return 4 + _SOLVER_WORK / n_obs if SOLVERS.search(self.terms.code) else None

    def log_lik(self, points: Floats, indices: Indices) -> Floats:
        return self._evaluate(points, indices, together=False)

    def joint(self, points: Floats, indices: Indices) -> Floats:
        """Return these observations together, given all the others."""
        return self._evaluate(points, indices, together=True).sum(axis=1)

    def draw(self, points: Floats, seed: int) -> Floats:
        assert self.drawing is not None
        return self.drawing.generated(points, seed)[:, self.cells]

    def has_converged(self, posterior: Engine, points: Floats) -> bool:
        """Tell whether these (chain, draw, dim) draws mix well in all that a score depends on."""
        return likelihood_has_converged(
            points, posterior.log_density, self.log_lik, len(self.cells)
        )

    def refit(self, kept: Indices, seed: int, *, adapt_delta: float) -> Floats:
        """Sample given these observations alone. That program is proved as the terms were."""
        posterior = Engine(self.refitting, {**self.terms.data, **self.keeping(kept)})
        draws = sample(posterior, seed, adapt_delta=adapt_delta)
        if not self.is_refit(posterior, draws.points[:, -1], kept):
            raise InputError(
                "The program does not give the right density with some terms switched off, so it "
                "cannot be refitted. Pass kfold a function that refits it."
            )
        assert self.remainder is not None
        return marked(draws.points[..., : self.remainder.engine.dim], *draws.findings)

    def whole_prior(self, owners: Array) -> WholePrior:
        """Return what a marginal likelihood needs, given the parameter of each coordinate."""
        if self.remainder is None:
            return WholePrior(owners=owners.tolist())
        return WholePrior(
            prior_density=self.remainder.engine.log_density,
            owners=owners.tolist(),
            prior_from_data=self.remainder.is_from_data,
            checked_constants=True,
        )

    def keeping(self, kept: Indices) -> dict[str, Any]:
        """Return the data that tell the `refitting` program which observations to keep."""
        cells, powers = self.cells[kept] + 1, self.weights[kept]
        return {"heldout_k": len(kept), "heldout_kept": cells, "heldout_power": powers}

    def is_refit(self, posterior: Engine, points: Floats, kept: Indices) -> bool:
        return self.adds_up(posterior, points, kept)

    def total(self, points: Floats, kept: Indices) -> Floats:
        """Return the log-likelihood of these observations, as if there were no others."""
        if not self.is_joint:
            return self.log_lik(points, kept) @ self.weights[kept]
        everything = np.arange(len(self.cells))
        return self.joint(points, everything) - self.joint(points, np.setdiff1d(everything, kept))

    def adds_up(self, posterior: Engine, points: Floats, kept: Indices | None = None) -> bool:
        """Tell whether a density less its terms is the remainder, up to a constant and rounding."""
        assert self.remainder is not None
        total = self.total(points, np.arange(len(self.cells)) if kept is None else kept)
        density = posterior.log_density(points)
        with np.errstate(invalid="ignore"):
            spread = float(np.ptp(density - total - self.remainder.engine.log_density(points)))
        size = max(np.abs(density).max(), np.abs(total).max(), 100)
        return bool(np.isfinite(spread) and spread <= self.tolerance * size)

    @property
    def tolerance(self) -> float:
        return _SOLVER_ERROR if SOLVERS.search(self.terms.code) else _ROUNDING

    def _evaluate(self, points: Floats, indices: Indices, *, together: bool) -> Floats:
        size = max(_BATCH_VALUES // self.terms.stan.param_num(include_tp=True, include_gq=True), 1)
        terms = np.empty((len(points), len(indices)))
        for start in range(0, len(points), size):
            values = self.terms.generated(points[start : start + size])
            terms[start : start + size] = values[:, self.cells[indices]]
            for at, row in enumerate(values if self.is_joint and len(indices) else (), start):
                terms[at] += self._given_rest(row, indices, together=together)
        terms[np.isnan(terms)] = -np.inf
        return terms - np.broadcast_to(self.constants, self.cells.shape)[indices]

    def _given_rest(self, row: Floats, indices: Indices, *, together: bool) -> Floats:
        """Return each element's density given the rest, or an equal part of the joint one."""
        from scipy.linalg import cho_solve

        # The row holds n terms, n residuals, the degrees of freedom and an n by n matrix.
        n = round(np.sqrt(len(row))) - 1
        residual, df = row[n + self.cells], row[2 * n]
        scale = row[2 * n + 1 :].reshape(n, n)[np.ix_(self.cells, self.cells)]
        try:
            precision = cho_solve((np.linalg.cholesky(scale), True), np.eye(len(scale)))
        except (np.linalg.LinAlgError, ValueError):
            return np.full(len(indices), -np.inf)
        only = np.array([[0]]), precision[None]
        terms = Conditionals([only], residual[None], np.array([df]) if df else None)
        return terms.joint(indices) / len(indices) if together else terms.single(indices)[0]


def layout_of(grids: Mapping[str, tuple[int, ...]], cells: Indices) -> Layout:
    """Label the cells that are observations, when each outcome's grid of cells follows the last."""
    variables, start = [], 0
    for outcome, grid in grids.items():
        size = int(np.prod(grid))
        if len(own := cells[(start <= cells) & (cells < start + size)] - start):
            chosen = None if len(own) == size else own
            variables.append(Variable(tuple(map(Axis, grid)), outcome, chosen, first_index=1))
        start += size
    return Layout(tuple(variables))
