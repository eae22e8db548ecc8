"""Cross-validating a search: each fold refits the reference, searches again, and is scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from heldout.core.logspace import softmax
from heldout.core.mixing import r_hat
from heldout.core.totals import standard_error
from heldout.core.types import Floats, Indices
from heldout.core.verdicts import whole_error
from heldout.regression.likelihood import Data
from heldout.regression.samplers.sampling import sample
from heldout.regression.samplers.settings import Settings
from heldout.selection.candidates import Candidates
from heldout.selection.forward import forward
from heldout.selection.multilevel import projector_for
from heldout.selection.reference import Reference
from heldout.support.errors import concerning
from heldout.support.running import Running

# Each fold projects 200 draws, which are every second one of its chains.
_CHAINS, _DRAWS, _THINNING = 4, 50, 2
# A held-out row whose density rests on fewer effective draws has a Monte Carlo error over 0.5 in
# its elpd. That happens where the reference extrapolates, and its fold takes more draws.
_FEWEST_EFFECTIVE, _MORE_DRAWS = 4, 500


class FoldResult(NamedTuple):
    """One fold's search. Both arrays have a row for each size, and a last for the reference."""

    order: tuple[str, ...]
    elpd: Floats
    """Each held-out observation has a column."""
    lppd: Floats
    """In-sample totals for the next fold's rows, which give the effective parameters."""
    r_hat: float
    """The R-hat of the total log-likelihood in the refitted reference."""


class Estimate(NamedTuple):
    """The cross-validated score of one size, or of the reference."""

    pointwise: Floats
    p: float
    """The effective number of parameters: the in-sample score less the elpd."""

    def minus(self, other: "Estimate") -> tuple[float, float, float]:
        """Return the difference in elpd, its SE, and its whole error as in a comparison."""
        gaps = self.pointwise - other.pointwise
        se = standard_error(gaps)
        return float(gaps.sum()), se, whole_error(se, self.p - other.p, len(gaps))


class Validation(NamedTuple):
    """The folds' searches, and the scores of all their held-out rows together."""

    folds: list[FoldResult]
    by_size: dict[int, Estimate]
    reference: Estimate


@dataclass(frozen=True, eq=False)
class SearchTask:
    """What a fold needs to repeat the search. It can be sent to another process."""

    reference: Reference
    candidates: Candidates
    kept: Sequence[str]
    max_size: int

    def cross_validate(self, k: int, seed: int, running: Running) -> Validation:
        """Repeat the search in each of k random folds, and score each size on its held-out rows."""
        n_rows, rng = len(self.reference.data), np.random.default_rng([seed, 4])
        folds = self._shuffled_rows(rng) % k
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

    def _shuffled_rows(self, rng: np.random.Generator) -> Indices:
        """Return a random rank for each row, with consecutive ranks within the smallest groups.

        Dealing the rows by rank then spreads each group evenly over the folds. As in LOO, a row is
        predicted from nearly all the others of its group.
        """
        data, group_model = self.reference.data, self.reference.group_model
        ranks = rng.permutation(len(data))
        if group_model is None:
            return ranks
        codes = max((data.groups[name] for name in group_model.effects), key=np.max)
        return np.argsort(np.lexsort((ranks, rng.permutation(codes.max() + 1)[codes])))

    def _refitted(self, held_out: Indices, seed: int, draws: int, thinning: int) -> Reference:
        """Sample the reference without these rows, keeping so many draws of each chain."""
        kept = np.setdiff1d(np.arange(len(self.reference.data)), held_out)
        posterior = self.reference.predictive.posterior.keeping(kept)
        # The chains start afresh: the whole fit's draws would bring news of the held-out rows.
        settings = Settings.of(chains=_CHAINS, draws=draws * thinning, seed=seed, progress=False)
        points = np.concatenate(sample(posterior, settings, "").points[:, ::thinning])
        predictive = replace(self.reference.predictive, posterior=posterior, seed=seed)
        return replace(self.reference, predictive=predictive, points=points)

    def _fold(self, fold: int, held_out: Indices, in_sample: Indices, seed: int) -> FoldResult:
        """Refit and search without `held_out`. Score those rows, and those of `in_sample`."""
        data, family = self.reference.data, self.reference.family
        with concerning(f"Fold {fold}"):
            reference = self._refitted(held_out, seed, _DRAWS, _THINNING)
            if _least_effective_draws(reference, data.take(held_out)) < _FEWEST_EFFECTIVE:
                reference = self._refitted(held_out, seed, _MORE_DRAWS, thinning=1)

        projector = projector_for(reference)
        order, fits = forward(projector, self.candidates, self.kept, self.max_size)
        projections = [projector.project(fit) for fit in fits]

        def scores(indices: Indices) -> Floats:
            rows = reference.predict(data.take(indices))
            terms = [*(projection.terms(rows) for projection in projections), rows.terms]
            return np.array([rows.elpd(family, one) for one in terms])

        totals = family.log_prob(*projector.rows.terms).sum(axis=1).reshape(_CHAINS, -1)
        return FoldResult(order, scores(held_out), scores(in_sample).sum(axis=1), r_hat(totals))


@np.errstate(over="ignore", invalid="ignore")
def _least_effective_draws(reference: Reference, data: Data) -> float:
    """Return the least effective number of draws behind any row's predictive density."""
    shares = softmax(reference.family.log_prob(*reference.predict(data).terms), axis=0)
    return float(1 / np.square(shares).sum(axis=0).max())
