"""The likelihood of a regression whose rows are independent given its parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from heldout.core.canonical import CanonicalRows
from heldout.core.types import Array, Flags, Floats, Indices
from heldout.families.family import Family, Statistic, Terms, weighted
from heldout.regression import compiled
from heldout.regression.design_products import Columns, Selection, SparseColumns, columns_of
from heldout.regression.multilevel.covariance import EffectValues, times
from heldout.regression.parameters import Values
from heldout.regression.terms import ETA

# Sums are taken over tiles of about this many values, which stay in the processor's cache.
_TILE = 2**15
_TILE_ROWS = 1024
# The kernel computes this many points at once, and would waste time and memory on fewer.
_MANY_POINTS = 32

EVERY = slice(None)


@dataclass(frozen=True, eq=False)
class Data:
    """The data are some rows of a table, turned into numbers."""

    matrices: dict[str, Floats]
    """Each linear predictor has a centred matrix, and an offset."""
    offsets: dict[str, Floats]
    groups: dict[str, Indices]
    """Each effect term gives each row a level, and a loading on each of that level's slots."""
    loadings: dict[str, Floats]
    given: dict[str, Floats]
    """The table fixes these parameters of the family: trials, events, or a known sigma."""
    y: Floats
    """The response is on the modelled scale."""
    log_jacobian: Floats
    places: dict[str, Floats] = field(default_factory=dict, kw_only=True)
    """Each term with a correlation gives each row a time, a site or a row of a matrix."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Indices) -> "Data":
        names = (one.name for one in fields(Data))
        return Data(**{name: _rows_of(getattr(self, name), rows) for name in names})

    @cached_property
    def columns(self) -> dict[str, Columns]:
        """Each linear predictor's matrix, in the form that is quickest to multiply."""
        return {name: columns_of(matrix) for name, matrix in self.matrices.items()}

    @cached_property
    def _with_offset(self) -> set[str]:
        return {name for name, offset in self.offsets.items() if offset.any()}

    @cached_property
    def _slopes(self) -> dict[str, Flags]:
        """Which slots of each effect term have loadings that are not all 1."""
        return {name: (loadings != 1).any(axis=0) for name, loadings in self.loadings.items()}

    def terms(self, values: Values, rows: Selection, points: slice = EVERY) -> Terms:
        """Return the terms with eta shaped (points, rows), without effects that are integrated."""
        return self.terms_at(self.linear(values, rows, points), values, rows, points)

    def linear(
        self, values: Values, rows: Selection, points: slice = EVERY, order: Literal["C", "F"] = "C"
    ) -> dict[str, Floats]:
        """Return each linear predictor, as (points, rows)."""
        linear = {}
        for name, coefficients in values.coefficients.items():
            linear[name] = self.columns[name].times(coefficients[points], rows, order)
            if name in self._with_offset:
                linear[name] += self.offsets[name][rows]
        for name, (predictor, root, standard) in values.effects.items():
            if standard is not None:
                self._add_effects(linear[predictor], name, root[points], standard[points], rows)
        return linear

    def _add_effects(
        self, linear: Floats, name: str, root: Floats, standard: Floats, rows: Selection
    ) -> None:
        """Add one term's effects to a (point, row) linear predictor, in place."""
        codes, loadings = self.groups[name][rows], self.loadings[name][rows]
        if (n_levels := standard.shape[2]) == 1:
            linear += (root @ standard)[..., 0] @ loadings.T
            return
        if len(codes) < n_levels:
            effects = times(root, standard[:, :, codes])
        else:
            effects = times(root, standard).take(codes, axis=2)
        for slot, is_slope in enumerate(self._slopes[name]):
            if is_slope:
                effects[:, slot] *= loadings[:, slot]
            linear += effects[:, slot]

    def terms_at(
        self, linear: dict[str, Floats], values: Values, rows: Selection, points: slice = EVERY
    ) -> Terms:
        params = {name: known[rows] for name, known in self.given.items()}
        params |= {name: extra[points] for name, extra in values.extras.items()}
        params |= {name: link.constrain(linear[name])[0] for name, link in values.links.items()}
        return Terms(self.y[rows], linear[ETA], params)


@dataclass(frozen=True, eq=False)
class Independent:
    """The likelihood of rows that are independent given the parameters and any effects."""

    family: Family
    data: Data
    _incidences: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def cost(self) -> int:
        """This is the work of one row at one point, relative to other likelihoods."""
        return 1

    def pointwise(self, values: Values, rows: Indices) -> Floats:
        if values.n_points >= _MANY_POINTS and self._canonical:
            from heldout.core.kernel.terms import pointwise

            return pointwise(*compiled.arguments(values), self._canonical.take(rows))
        terms = np.empty((values.n_points, len(rows)))
        for points, part in tiles(*terms.shape):
            terms[points, part] = self.family.log_prob(*self.data.terms(values, rows[part], points))
        if (log_jacobian := self.data.log_jacobian[rows]).any():
            terms += log_jacobian
        return terms

    def total(self, values: Values) -> Floats:
        if values.n_points >= _MANY_POINTS and self._canonical:
            from heldout.core.kernel import terms

            return terms.total(*compiled.arguments(values), self._canonical)
        total = np.full(values.n_points, self._fixed_total)
        for points, rows in self._tiles(values):
            total[points] += self._tile_total(*self.data.terms(values, rows, points))
        return total

    def with_derivatives(self, values: Values, *, latent: bool = False) -> tuple[Floats, Values]:
        """Return the total log-likelihood at each point, and its derivatives in the values.

        With `latent`, only the derivatives in the coefficients and the effects are computed.
        """
        return self.with_shares(values, None, latent=latent)

    def with_shares(
        self, values: Values, shares: Floats | None, *, latent: bool
    ) -> tuple[Floats, Values]:
        """Return `with_derivatives`. Any (point, row) `shares` weight those, and void the total."""
        total = np.full(values.n_points, self._fixed_total)
        slopes = {name: np.zeros_like(own) for name, own in values.coefficients.items()}
        scores = {} if latent else {name: np.zeros((len(total), 1)) for name in values.extras}
        standards = {
            name: v.standard for name, v in values.effects.items() if v.standard is not None
        }
        pulls: dict[str, Floats] = {
            name: np.empty(standard.shape) for name, standard in standards.items()
        }
        with_effects = {values.effects[name].predictor for name in pulls}
        for points, rows in self._tiles(values):
            linear = self.data.linear(values, rows, points)
            terms = self.data.terms_at(linear, values, rows, points)
            if not latent and shares is None:
                total[points] += self._tile_total(*terms)
            of_rows = self.row_slopes(terms, linear, values, extras=bool(scores))
            if shares is not None:
                of_rows = {name: weighted(shares[points, rows], x) for name, x in of_rows.items()}
            for name, slope in slopes.items():
                slope[points] += self.data.columns[name].summed(of_rows[name], rows)
            for name, score in scores.items():
                score[points, 0] += of_rows[name].sum(axis=1)
            by_row = {name: np.ascontiguousarray(of_rows[name].T) for name in with_effects}
            for name, pull in pulls.items():
                predictor = values.effects[name].predictor
                summed = self.incidence(name, pull.shape[-1]) @ by_row[predictor]
                pull[points] = summed.T.reshape(-1, *pull.shape[1:])
        effects = {}
        for name, pull in pulls.items():
            predictor, root, _ = values.effects[name]
            of_root = root if latent else pull @ standards[name].mT
            effects[name] = EffectValues(predictor, of_root, times(root.mT, pull))
        return total, Values(slopes, scores, effects, values.links)

    def completed(self, values: Values) -> tuple["Independent", Floats]:
        """Return a likelihood of rows without gaps, and `shares` that give it the same slopes."""
        return self, np.ones(1)

    def row_slopes(
        self, terms: Terms, linear: dict[str, Floats], values: Values, *, extras: bool = False
    ) -> dict[str, Floats]:
        """Return each term's derivative in each linear predictor, and in the `extras` if asked."""
        slopes = self.family.scores(*terms) if extras or values.links else {}
        for name, link in values.links.items():
            slopes[name] = slopes[name] * link.constrain(linear[name])[1]
        return slopes | {ETA: self.family.slope(*terms)}

    def incidence(self, name: str, n_levels: int) -> Any:
        """Return a term's sparse matrix of loadings, with a row for each slot of each level."""
        if name not in self._incidences:
            from scipy.sparse import csr_array

            loadings = self.data.loadings[name]
            n_rows, n_slots = loadings.shape
            effects = self.data.groups[name][:, None] + n_levels * np.arange(n_slots)
            entries = loadings.ravel(), (effects.ravel(), np.arange(n_rows).repeat(n_slots))
            self._incidences[name] = csr_array(entries, shape=(n_slots * n_levels, n_rows))
        return self._incidences[name]

    def statistic(self, values: Values, rows: Indices, statistic: Statistic) -> Floats:
        """Return a statistic of each row's distribution, as (point, row)."""
        return statistic(*self._terms_by_row(values, rows))

    def cdf(self, values: Values, rows: Indices) -> Floats:
        """Return P(Y <= y) for each row."""
        large = compiled.pays_for_rows(len(self.data))
        statistic = partial(compiled.cdf, self.family) if large else self.family.cdf
        return self.statistic(values, rows, statistic)

    def simulate(self, values: Values, rows: Indices, rng: np.random.Generator) -> Floats:
        """Draw a new response for each row."""
        terms = self._terms_by_row(values, rows)
        if compiled.pays_for_rows(len(self.data)):
            return compiled.simulate(self.family, terms, rng)
        return self.family.simulate(terms.eta, terms.params, rng)

    def _terms_by_row(self, values: Values, rows: Indices) -> Terms:
        """Return the terms, laid out in memory row by row, which is how predictions read them."""
        return self.data.terms_at(self.data.linear(values, rows, order="F"), values, rows)

    def _tiles(self, values: Values) -> Iterator[tuple[slice, slice]]:
        """A tile has all the rows if there are effects or many levels, so each is handled once."""
        whole = bool(values.effects) or isinstance(self.data.columns[ETA], SparseColumns)
        return tiles(values.n_points, len(self.data), len(self.data) * whole)

    @cached_property
    def _canonical(self) -> CanonicalRows | None:
        """The rows as the compiled kernel takes them, or None where it is of no use."""
        data, form = self.data, self.family.canonical_form()
        other_terms = data.groups or len(data.matrices) > 1 or "sigma" in data.given
        if form is None or other_terms or not compiled.pays_for(data.matrices[ETA]):
            return None
        # At a sigma of 1 the constant lacks log(sigma), which the kernel subtracts for each point.
        params = {"trials": np.ones(1), "sigma": np.ones(1)} | data.given
        constants = self.family.constant(data.y, params) + data.log_jacobian
        by_row = np.broadcast_arrays(data.offsets[ETA], data.y, params["trials"], constants)
        matrix, offsets, y, trials, constants = (
            np.ascontiguousarray(values, float) for values in (data.matrices[ETA], *by_row)
        )
        return CanonicalRows(matrix, offsets, y, trials, constants, form)

    @cached_property
    def _log_jacobian(self) -> float:
        return float(self.data.log_jacobian.sum())

    @cached_property
    def _fixed_total(self) -> float:
        """This is the part of the total that no parameter changes."""
        if self.family.extras:
            return self._log_jacobian
        constant = self.family.constant(self.data.y, self.data.given)
        return self._log_jacobian + float(np.broadcast_to(constant, len(self.data)).sum())

    def _tile_total(self, y: Floats, eta: Floats, params: dict[str, Floats]) -> Floats:
        total = self.family.kernel(y, eta, params).sum(axis=1)
        if self.family.extras:
            constant = self.family.constant(y, params)
            total += constant.sum(axis=-1) * (len(y) // constant.shape[-1])
        return total


def _rows_of(values: Array | dict[str, Array], rows: Indices) -> Any:
    if isinstance(values, dict):
        return {name: one[rows] for name, one in values.items()}
    return values[rows]


def tiles(
    n_points: int, n_rows: int, fewest_rows: int = 0, depth: int = 1
) -> Iterator[tuple[slice, slice]]:
    """Split (point, row) values into tiles that stay in the cache, as their points and rows.

    Each point and row takes `depth` values. Deep tiles are larger, as they cost more to set up.
    """
    size = _TILE * min(depth, 4) // depth
    width = max(min(n_rows, max(fewest_rows, _TILE_ROWS, size // max(n_points, 1))), 1)
    height = max(size // width, 1)
    for row in range(0, n_rows, width):
        for point in range(0, n_points, height):
            yield slice(point, point + height), slice(row, row + width)
