"""The projected model of any size, which predicts and scores new rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from heldout.core.types import Floats
from heldout.regression.likelihood import Data
from heldout.regression.new_rows import warn_of_new_groups
from heldout.regression.regression import Regression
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
        """Read new rows. Columns that the submodel ignores get the values of a fitted row."""
        regression, unused = self.regression, self.candidates.unused_names(terms)
        ignored = unused.intersection(regression.columns()) - {regression.sigma}
        table = regression.read(source, observed=observed, sheet=sheet, ignored=ignored)
        first = np.zeros(len(table), dtype=np.intp)
        for name in ignored:
            table[name] = regression.rows.column(name).array.take(first)
        return Rows.of(table)
