"""The projected model of any size, which predicts and scores new rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from heldout.core.types import Floats
from heldout.regression.likelihood import Data
from heldout.regression.new_rows import warn_of_new_groups
from heldout.regression.regression import Regression
from heldout.regression.terms import ETA
from heldout.selection.candidates import Candidates
from heldout.selection.multilevel import projector_for
from heldout.selection.projection import Projection
from heldout.selection.reference import Reference
from heldout.sources.tables.rows import Rows
from heldout.support.seeds import settled_seed


@dataclass(frozen=True, eq=False)
class Submodels:
    """Predicts and scores rows with any choice of terms, by projecting the reference's draws."""

    regression: Regression
    reference: Reference
    candidates: Candidates
    n_chains: int

    def predict(
        self, terms: Sequence[str], new_data: Any, sheet: str | None, seed: int | None
    ) -> Floats:
        regression, reference, data = self.regression, self.reference, self.regression.data
        rng = np.random.default_rng(
            [settled_seed(reference.predictive.seed if seed is None else seed), 1]
        )
        if new_data is not None:
            new_rows = self._rows(terms, new_data, sheet, observed=False)
            data = regression.predictors_of(new_rows)
            warn_of_new_groups(regression, new_rows)
        projection, draws = self._projected(terms, data), []
        for rows in reference.predict_in_blocks(data):
            _, eta, params = projection.terms(rows)
            with np.errstate(over="ignore"):
                modelled = reference.family.simulate(eta, params, rng)
                draws.append(regression.response.restore(modelled))
        return np.hstack(draws).reshape(self.n_chains, -1, len(data))

    def log_density(self, terms: Sequence[str], new_data: Any, sheet: str | None) -> Floats:
        new_rows = self._rows(terms, new_data, sheet, observed=True)
        data, _ = self.regression.observations_of(new_rows)
        warn_of_new_groups(self.regression, new_rows)
        projection = self._projected(terms, data)
        parts = self.reference.predict_in_blocks(data)
        family = self.reference.family
        return np.concatenate([rows.elpd(family, projection.terms(rows)) for rows in parts])

    def _projected(self, terms: Sequence[str], data: Data) -> Projection:
        projector = projector_for(self.reference)
        return projector.project(projector.fit_mean(self.candidates.columns(terms)), data)

    def _rows(
        self, terms: Sequence[str], source: Any, sheet: str | None, *, observed: bool
    ) -> Rows:
        """Read new rows, and fill the columns that the submodel ignores from fitted rows.

        The reference's design needs those columns, though their values change no prediction.
        """
        regression, unused = self.regression, self.candidates.unused_names(terms)
        ignored = unused.intersection(regression.columns()) - {regression.sigma}
        table = regression.read(source, observed=observed, sheet=sheet, ignored=ignored)
        design, donors = regression.predictors[ETA].design, np.zeros(len(table), dtype=np.intp)
        lacking = np.ones(len(table), dtype=bool)
        for donor in self._donors():
            donors[lacking] = donor
            for name in ignored:
                table[name] = regression.rows.column(name).array.take(donors)
            if not design.dropped or not (lacking := ~design.estimable(Rows.of(table))).any():
                break
        return Rows.of(table)

    def _donors(self) -> Iterator[int]:
        """Yield fitted rows to fill from, as the first may put a new row in an empty cell.

        Rows that span the design include one from every cell of an interaction that has data.
        """
        yield 0
        matrix = self.regression.data.matrices[ETA]
        yield from linalg.qr(matrix.T, mode="r", pivoting=True)[1][: matrix.shape[1]].tolist()
