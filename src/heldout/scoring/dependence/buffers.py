"""Buffered leave-one-out: each observation is predicted without any within a radius of it.

This is the leave-group-out score of Liu and Rue (2022). The importance ratio takes the whole buffer
out of the posterior, and only the observation at its centre is scored. With J(S) the
log-likelihood of the observations S given all the others, the term that is removed is J(buffer),
and the term that is scored is J(buffer) - J(buffer without its centre).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from heldout.core.neighbours import RADII_CORRELATED, compact_order, count_within, pairs_within
from heldout.core.types import Flags, Floats, Indices
from heldout.effects.sets import Sets
from heldout.labels.layout import Layout
from heldout.results.separation import Separation
from heldout.scoring.groups import joints_of, sums_of
from heldout.sources.loglik import Columns, Fetch, LogLik, as_indices
from heldout.support.errors import InputError

# The standard error lists the pairs that may be correlated, and this many take 240 MB.
_MOST_PAIRS = 10_000_000


@dataclass(frozen=True, eq=False)
class Buffers:
    """The observations that leave the posterior with each one, itself included."""

    members: Sets
    order: Indices
    """Each observation's rank in an order in which successive buffers overlap."""

    @classmethod
    def of(cls, separation: Separation, layout: Layout) -> "Buffers":
        """Find the buffers, and refuse a radius that leaves no data or is past the limit."""
        places, radius, n_obs = separation.places, separation.radius, layout.n_obs
        assert radius is not None
        if (n_pairs := count_within(places, RADII_CORRELATED * radius)) > _MOST_PAIRS:
            raise InputError(
                f"With radius={radius:g}, {n_pairs:,} pairs of observations are within "
                f"{RADII_CORRELATED} radii, and the limit is {_MOST_PAIRS:,}. Use a smaller "
                "radius, or blocks: heldout.kfold with near=."
            )
        first, second, _ = pairs_within(places, radius)
        own = np.arange(n_obs)
        keys = np.sort(np.r_[own, first, second] * n_obs + np.r_[own, second, first])
        members = Sets(keys % n_obs, np.bincount(keys // n_obs))
        if len(emptied := np.flatnonzero(members.sizes == n_obs)):
            farthest = np.linalg.norm(places - places[emptied[0]], axis=1).max()
            raise InputError(
                f"radius={radius:g} leaves no data to predict observation "
                f"{layout.listing(emptied[:1])} from, as all the others are within {farthest:.4g} "
                "of it. Use a much smaller radius, in the units of near."
            )
        return cls(members, compact_order(places))

    def assumptions(self, separation: Separation) -> tuple[str, str]:
        others = self.members.sizes - 1
        return (
            f"Each observation is predicted without the others within {separation.radius:g}"
            f"{separation.along}: {others.mean():.3g} on average, and at most {others.max():,}.",
            f"The errors allow for correlated scores up to {RADII_CORRELATED} radii apart.",
        )

    @cached_property
    def sets(self) -> Sets:
        """The sets whose J is needed: each buffer, then each less its centre, if any is left."""
        members = self.members
        rests = members.keeping(members.rows != members.owners)
        return Sets(
            np.r_[members.rows, rests.rows], np.r_[members.sizes, rests.sizes[self._has_rest]]
        )

    def terms(self, loglik: LogLik, counts: Floats | None) -> tuple[LogLik, Fetch]:
        """Return the terms that are scored, and a fetch of those that are removed.

        `counts` says how often each row was seen. All of those lie at its place, and are removed.
        """
        if loglik.dependent:
            scored, removed = self.from_joints(joints_of(loglik, self.sets, counts))
            return replace(loglik, fetch=scored, blocks=self.order), removed
        powers = counts if loglik.weights is None else loglik.weights
        removed = sums_of(loglik, self.members, powers, zero_ok=False)
        return replace(loglik, blocks=self.order), removed

    def from_joints(self, joints: Fetch) -> tuple[Fetch, Fetch]:
        """Return the scored and the removed terms, from J with a column for each of `sets`."""
        column_of_rest = len(self.members) + np.cumsum(self._has_rest) - 1

        def scored(columns: Columns) -> Floats:
            centres = as_indices(columns)
            terms = np.array(joints(centres), dtype=np.float64)
            if (has_rest := self._has_rest[centres]).any():
                terms[:, has_rest] -= joints(column_of_rest[centres[has_rest]])
            return terms

        return scored, joints

    @cached_property
    def _has_rest(self) -> Flags:
        return self.members.sizes > 1
