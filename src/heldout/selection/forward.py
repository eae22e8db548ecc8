"""Forward search: add the term that brings a submodel closest to the reference."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heldout.core.verdicts import SMALL_DIFFERENCE
from heldout.selection.candidates import Bundle, Candidates
from heldout.selection.projection import MeanFit, Projector

# This many terms, those with the best score tests, are fitted in full at each step.
_SHORTLIST = 4


class ForwardPath(NamedTuple):
    """The terms in their order of entry, and the submodel of each size."""

    order: tuple[str, ...]
    fits: list[MeanFit]
    """The first has only the kept terms, and each of the others one term more."""


def forward(
    projector: Projector, candidates: Candidates, kept: Sequence[str], max_size: int
) -> ForwardPath:
    """Add one term at a time to those that are kept, up to `max_size` in all.

    An interaction or a power competes together with the parts that it still lacks, and so do two
    nearly collinear columns, by their gain per term. Otherwise terms that predict nothing alone
    would be reached only by chance.
    """
    order, fits = [*kept], [projector.fit_mean(candidates.columns(kept))]
    while len(order) < max_size:
        room, last = max_size - len(order), fits[-1]
        bundles = [bundle for bundle in candidates.bundles(order) if len(bundle) <= room]
        best, fit = _ranked(projector, candidates, bundles, last, _SHORTLIST)[0]
        if len(best) > 1:
            parts = [bundle for bundle in bundles if len(bundle) == 1 and bundle[0] in best]
            best, fit = _ranked(projector, candidates, parts, last, _SHORTLIST)[0]
        order += best
        fits.append(projector.refitted(fit))
    return ForwardPath(tuple(order), fits)


def stand_ins(
    projector: Projector, candidates: Candidates, chosen: Sequence[str], term: str
) -> list[str]:
    """Return the terms that could take the place of a chosen one, and lose too little to matter.

    A stand-in carries the same information: it adds much less beside the term than without it.
    """
    if any(term in candidates.parts[other] for other in chosen):
        return []
    rest = [other for other in chosen if other != term]
    without = projector.fit_mean(candidates.columns(rest))
    whole = projector.fit_mean(candidates.columns(chosen), without)

    def gain(before: MeanFit, after: MeanFit) -> float:
        first, second = (projector.divergence(f.log_lik, len(f.columns)) for f in (before, after))
        return first - second

    own, found = gain(without, whole), []
    singles = [one for one in candidates.bundles(rest) if len(one) == 1 and one != (term,)]
    for (other,), fit in _ranked(projector, candidates, singles, without, 2 * _SHORTLIST):
        if gain(fit, whole) < SMALL_DIFFERENCE:
            beside = gain(whole, projector.fit_mean(candidates.columns([*chosen, other]), whole))
            if beside < own / 2 < gain(without, fit) - beside:
                found.append(other)
    return found


def _ranked(
    projector: Projector, candidates: Candidates, bundles: Sequence[Bundle], fit: MeanFit, most: int
) -> list[tuple[Bundle, MeanFit]]:
    """Return the `most` bundles that bring a fit closest to the reference, per term added.

    A score test picks them from all the bundles. They are then fitted, and returned best first with
    their fits.
    """
    additions = [np.concatenate([candidates.terms[t].columns for t in one]) for one in bundles]
    before = projector.divergence(fit.log_lik, len(fit.columns))

    def merit(place: int, log_lik: float) -> float:
        after = projector.divergence(log_lik, len(fit.columns) + len(additions[place]))
        return -math.inf if after == math.inf else (before - after) / len(bundles[place])

    guesses = (fit.log_lik + projector.gains(fit, additions)).tolist()
    places = sorted(range(len(bundles)), key=lambda place: -merit(place, guesses[place]))[:most]
    fits = {p: projector.fit_mean(np.union1d(fit.columns, additions[p]), fit) for p in places}
    places.sort(key=lambda place: -merit(place, fits[place].log_lik))
    return [(bundles[place], fits[place]) for place in places]
