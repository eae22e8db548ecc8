"""The maximum of a regression's likelihood, sought from where its draws are."""

from dataclasses import replace

import numpy as np

from heldout.core.optimising import Ellipsoid, find_mode
from heldout.core.types import Floats
from heldout.models.regression.parameters import Parameters
from heldout.models.regression.posterior import Posterior

# How many evaluations of a row may go into choosing a second start.
_SEARCHED = 5e6


def maximum_terms(posterior: Posterior, defaults: Parameters, points: Floats) -> Floats | None:
    """A term per row at the maximum, or None where there is none. `points` are the draws.

    `defaults` give the ranges: a user's bounded prior does not confine the likelihood.
    """
    likelihood, reported = posterior.likelihood, posterior.parameters.reported(points)
    n_rows = len(likelihood.data)
    if likelihood.family.measure == "density" and points.shape[1] > n_rows:
        return None
    flat, start = Posterior(defaults, likelihood, flat=True), defaults.start()
    typical = defaults.locate(np.median(reported, axis=0))
    peaks = [find_mode(flat, Ellipsoid(typical, start.root), tolerance=1e-9)]
    if not (peaks[0].found and likelihood.family.log_concave):
        # There may be several peaks, and the likeliest draw is seldom under a low one.
        some = points[: max(int(_SEARCHED / n_rows / likelihood.cost), 1)]
        likeliest = reported[replace(posterior, flat=True).log_density(some).argmax()]
        for centre in (start.centre, defaults.locate(likeliest)):
            peaks.append(find_mode(flat, Ellipsoid(centre, start.root), tolerance=1e-9))
    best = max(peaks, key=lambda peak: peak.log_density)
    if not best.found:
        return None
    with np.errstate(all="ignore"):
        return likelihood.additive(defaults.values(best.shape.centre[None]))[0]
