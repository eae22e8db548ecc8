"""Cross-validating a search: each fold refits the reference, searches again, and is scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from heldout.core.mixing import r_hat
from heldout.core.totals import standard_error
from heldout.core.types import Floats, Indices
from heldout.core.verdicts import whole_error
from heldout.regression.samplers.sampling import sample
from heldout.regression.samplers.settings import Settings
from heldout.selection.candidates import Candidates
from heldout.selection.forward import forward
from heldout.selection.multilevel import projector_for
from heldout.selection.reference import Reference
from heldout.support.errors import concerning
from heldout.support.running import Running

_CHAINS, _DRAWS, _THINNING = 4, 100, 2


class FoldResult(NamedTuple):
    """Both arrays have a row for each submodel, and a last one for the reference."""

    order: tuple[str, ...]
    elpd: Floats
    """Each held-out observation has a column."""
    lppd: Floats
    """These are the totals of the next fold's observations, which this fold was fitted to."""
    r_hat: float
    """This is the R-hat of the total log-likelihood in the refitted reference."""


class Estimate(NamedTuple):
    """This is the cross-validated score of one size, or of the reference."""

    pointwise: Floats
    p: float
    """The in-sample score exceeds the elpd by this effective number of parameters."""

    def minus(self, other: "Estimate") -> tuple[float, float, float]:
        """Return the difference in elpd, its SE, and its whole error as in a comparison."""
        gaps = self.pointwise - other.pointwise
        se = standard_error(gaps)
        return float(gaps.sum()), se, whole_error(se, self.p - other.p, len(gaps))


class Validation(NamedTuple):
    folds: list[FoldResult]
    by_size: dict[int, Estimate]
    reference: Estimate


@dataclass(frozen=True, eq=False)
class SearchTask:
    reference: Reference
    candidates: Candidates
    kept: Sequence[str]
    max_size: int

    def cross_validate(self, k: int, seed: int, running: Running) -> Validation:
        n_rows = len(self.reference.predictive.posterior.likelihood.data)
        rng = np.random.default_rng([seed, 4])
        folds = rng.permutation(n_rows) % k
        held_out = [np.flatnonzero(folds == fold) for fold in range(k)]
        # A fold makes its own draws, so it is sent without those of the whole fit.
        task = replace(self, reference=replace(self.reference, points=np.empty((0, 0))))
        seeds = rng.integers(2**31, size=k).tolist()
        jobs = [
            partial(task._fold, fold, held_out[fold], held_out[(fold + 1) % k], seeds[fold])
            for fold in range(k)
        ]
        # The work is in small steps that hold Python's lock, so threads would gain nothing.
        results = running.run(jobs, "Searching in each fold", thread_safe=False)
        elpd = np.empty((len(results[0].elpd), n_rows))
        elpd[:, np.concatenate(held_out)] = np.hstack([result.elpd for result in results])
        penalties = np.sum([result.lppd for result in results], axis=0) - elpd.sum(axis=1)
        *submodels, reference = map(Estimate, elpd, penalties.tolist())
        return Validation(results, dict(enumerate(submodels, len(self.kept))), reference)

    def _fold(self, fold: int, held_out: Indices, in_sample: Indices, seed: int) -> FoldResult:
        """Refit and search without `held_out`. Score those rows, and those of `in_sample`."""
        whole = self.reference.predictive.posterior
        data, family = whole.likelihood.data, whole.likelihood.family
        posterior = whole.keeping(np.setdiff1d(np.arange(len(data)), held_out))
        # The chains start afresh: the whole fit's draws would bring news of the held-out rows.
        settings = Settings.of(chains=_CHAINS, draws=_DRAWS, seed=seed, progress=False)
        with concerning(f"Fold {fold}"):
            points = np.concatenate(sample(posterior, settings, "").points[:, ::_THINNING])
        predictive = replace(self.reference.predictive, posterior=posterior, seed=seed)
        reference = replace(self.reference, predictive=predictive, points=points)

        projector = projector_for(reference)
        order, fits = forward(projector, self.candidates, self.kept, self.max_size)
        projections = [projector.project(fit) for fit in fits]

        def scores(indices: Indices) -> Floats:
            rows = reference.predict(data.take(indices))
            terms = [*(projection.terms(rows) for projection in projections), rows.terms]
            return np.array([rows.elpd(family, one) for one in terms])

        totals = family.log_prob(*projector.rows.terms).sum(axis=1).reshape(_CHAINS, -1)
        return FoldResult(order, scores(held_out), scores(in_sample).sum(axis=1), r_hat(totals))
