"""Leave-out terms of a multivariate normal or Student-t model (Bürkner, Gabry and Vehtari 2021)."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from heldout.core.types import Floats, Indices
from heldout.labels.layout import Layout
from heldout.sources.loglik import Columns, LogLik
from heldout.support.errors import InputError
from heldout.support.progress import working

Matrices = ArrayLike | Callable[[int], ArrayLike]
Stack = tuple[Indices, Floats]
"""The draws that share each of some precision matrices, as (matrix, draw), and those matrices."""


@working("Preparing the covariance")
def correlated(
    y: ArrayLike,
    mean: ArrayLike,
    *,
    covariance: Matrices | None = None,
    precision: Matrices | None = None,
    df: ArrayLike | None = None,
) -> LogLik:
    """Give each observation's log-likelihood given the others, if they are jointly normal or t.

    This covers Gaussian processes and spatial or autoregressive errors.

    Args:
        y: the observations, shaped (obs,).
        mean: their mean at each draw, (chain, draw, obs) or (draw, obs). With an array of
            matrices per draw, anything that broadcasts to that.
        covariance: (chain, draw, obs, obs), (draw, obs, obs), one matrix for all draws, or a
            function from a draw's number, chain after chain, to its matrix. For the Student-t it
            is the scale matrix.
        precision: its inverse, in place of it.
        df: the Student-t's degrees of freedom, one number or one per draw. None for the normal.
    """
    if (covariance is None) == (precision is None):
        raise InputError("Pass either covariance or precision.")
    name, given = ("covariance", covariance) if precision is None else ("precision", precision)
    y, mean = _numbers(y, "y"), _numbers(mean, "mean")
    if y.ndim != 1 or len(y) == 0:
        raise InputError(f"y is shaped {y.shape}. Give one value per observation.")
    n_obs = len(y)
    matrices = given if callable(given) else _numbers(given, name)
    try:
        per_draw = () if callable(matrices) else matrices.shape[:-2]
        residuals = y - mean + np.zeros((*per_draw, 1))
        draws_shape = residuals.shape[:-1]
        degrees = None if df is None else np.broadcast_to(_numbers(df, "df"), draws_shape).ravel()
    except ValueError as error:
        raise InputError(
            f"The shapes of y, mean, {name} and df do not fit together: {error}"
        ) from error
    if len(draws_shape) not in (1, 2):
        raise InputError("mean must be shaped (chain, draw, obs) or (draw, obs).")
    if degrees is not None and degrees.min() <= 0:
        raise InputError(f"df must be above 0, not {degrees.min():g}.")

    precisions = _Precisions(matrices, name, draws_shape, n_obs)
    terms = Conditionals(precisions, residuals.reshape(-1, n_obs), degrees)
    return LogLik(
        fetch=terms.single,
        joint=terms.joint,
        dependent=True,
        given="others",
        layout=Layout.of_shape(n_obs),
        n_draws=math.prod(draws_shape),
        n_chains=draws_shape[0] if len(draws_shape) == 2 else 1,
        has_chains=len(draws_shape) == 2,
        y=y.copy(),
        measure="density",
    )


class _Precisions:
    """The draws' precision matrices, each of which is checked to be positive definite.

    Matrices that are given as an array are inverted once. A function is called every time.
    """

    def __init__(self, given: Any, name: str, draws_shape: tuple[int, ...], n_obs: int) -> None:
        self.name, self.draws_shape, self.n_obs = name, draws_shape, n_obs
        self.function = given if callable(given) else None
        if self.function is None:
            leading = given.shape[:-2]
            places = np.arange(math.prod(leading)).reshape(leading)
            place_of = np.broadcast_to(places, draws_shape).ravel()
            draws = np.argsort(place_of, kind="stable").reshape(places.size, -1)
            matrices = given.reshape(places.size, *given.shape[-2:])
            precisions = matrices if name == "precision" else np.empty(matrices.shape)
            for place, matrix in enumerate(matrices):
                precision = self._checked(matrix, int(draws[place, 0]))
                if precisions is not matrices:
                    precisions[place] = precision
            self.stored = draws, precisions

    def __iter__(self) -> Iterator[Stack]:
        if self.function is None:
            yield self.stored
            return
        for draw in range(math.prod(self.draws_shape)):
            matrix = _numbers(self.function(draw), f"The {self.name} of draw {draw}")
            yield np.array([[draw]]), self._checked(matrix, draw)[None]

    def _checked(self, matrix: Floats, draw: int) -> Floats:
        from scipy.linalg import cho_solve

        place = np.unravel_index(draw, self.draws_shape)
        where = f"chain {place[0]}, draw {place[1]}" if len(place) == 2 else f"draw {draw}"
        which = f"The {self.name} matrix at {where} (counting from 0)"
        if matrix.shape != (self.n_obs, self.n_obs):
            raise InputError(f"{which} is shaped {matrix.shape}, but y has {self.n_obs:,} values.")
        # The tolerance allows for a matrix that was computed in single precision.
        if np.abs(matrix - matrix.T).max() > 1e-5 * np.abs(matrix).max():
            raise InputError(f"{which} is not symmetric. For a Cholesky factor L, pass L @ L.T.")
        try:
            root = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            raise InputError(
                f"{which} is not positive definite. Check that it includes the observation "
                "noise; rounding alone is cured by a small jitter on the diagonal."
            ) from None
        return matrix if self.name == "precision" else cho_solve((root, True), np.eye(self.n_obs))


class Conditionals:
    """The log density of observations given the others, at each draw of a normal or t vector.

    It needs only the residuals and the precision matrix P (Bürkner, Gabry and Vehtari 2021).
    """

    def __init__(self, precisions: Iterable[Stack], residuals: Floats, df: Floats | None) -> None:
        self.precisions, self.df = precisions, None if df is None else df[:, None]
        # The paper's g = P (y - mean), and the diagonal of P, are each shaped (draw, obs).
        self.slopes, self.diagonals = np.empty((2, *residuals.shape))
        for draws, matrices in precisions:
            self.slopes[draws] = residuals[draws] @ matrices.mT
            self.diagonals[draws] = matrices.diagonal(axis1=1, axis2=2)[:, None]
        self.distances = (self.slopes * residuals).sum(axis=1, keepdims=True)

    def single(self, columns: Columns) -> Floats:
        """Return each of these observations' terms given all the others, as (draw, column)."""
        diagonals = self.diagonals[:, columns]
        return self._density(np.square(self.slopes[:, columns]) / diagonals, np.log(diagonals), 1)

    def joint(self, indices: Indices) -> Floats:
        """Return the joint term of these observations given the rest, at each draw."""
        slopes, (own, log_det) = self.slopes[:, indices], np.empty((2, len(self.slopes)))
        for draws, matrices in self.precisions:
            blocks, shared = matrices[:, indices[:, None], indices], slopes[draws].mT
            own[draws] = (shared * np.linalg.solve(blocks, shared)).sum(axis=1)
            log_det[draws] = np.linalg.slogdet(blocks).logabsdet[:, None]
        return self._density(own[:, None], log_det[:, None], len(indices))[:, 0]

    def _density(self, own: Floats, log_det: Floats, size: int) -> Floats:
        from scipy.special import gammaln

        student = None if self.df is None else (self.df, self.slopes.shape[1], self.distances)
        return log_conditional(np, gammaln, own, log_det, size, student)


def log_conditional(
    xp: Any, gammaln: Any, own: Any, log_det: Any, size: Any, student: tuple[Any, Any, Any] | None
) -> Any:
    """Return the log density of some elements of a normal or Student-t vector, given the others.

    Args:
        xp: the array library, which may be a symbolic one.
        gammaln: its log gamma function.
        own: these elements' part of the squared Mahalanobis distance.
        log_det: the log determinant of their block of the precision matrix.
        size: how many they are.
        student: the whole vector's degrees of freedom, length and squared distance. None for the
            normal.
    """
    if student is None:
        return (log_det - own - size * math.log(2 * math.pi)) / 2
    df, length, distance = student
    degrees, spread = df + length, df + xp.maximum(distance - own, 0)
    constant = gammaln(degrees / 2) - gammaln((degrees - size) / 2)
    return (
        constant + (log_det - size * xp.log(np.pi * spread) - degrees * xp.log1p(own / spread)) / 2
    )


def _numbers(given: Any, name: str) -> Floats:
    values = np.asarray(given)
    if values.dtype.kind not in "iuf" or np.ma.is_masked(given):
        raise InputError(f"{name} must be an array of numbers, with none masked.")
    if not np.isfinite(values).all():
        place = np.argwhere(~np.isfinite(values))[0].tolist()
        raise InputError(f"{name} is not finite at the index {place}. Give finite numbers.")
    return values.astype(np.float64, copy=False)
