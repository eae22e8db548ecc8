"""Whether a regression's chains have converged, and what to say when they have not."""

import numpy as np

from heldout.core.mixing import HIGHEST_R_HAT, r_hats_and_bulk_sizes
from heldout.core.modes.search import draw_shares, mass_shares
from heldout.core.samplers.chains import Chains, Sampler
from heldout.core.types import Floats
from heldout.results.finding import Finding
from heldout.sources.sampler_findings import finding_of_divergences
from heldout.support.wording import listing

LEAST_ESS = 100
"""With fewer effective draws, a mean's Monte Carlo error exceeds a tenth of its SD."""
# A mode with less of the mass than this can be left out of a 95% interval.
_MISSED_SHARE = 0.02
# The usual draws of this many parameters stay in the processor's cache.
_BATCH = 16


def mixing(draws: Floats) -> tuple[Floats, Floats]:
    """Return R-hat and the bulk effective size of each parameter of (chain, draw, parameter)."""
    columns = np.moveaxis(draws, -1, 0)
    batches = np.split(columns, range(_BATCH, len(columns), _BATCH))
    r_hats, sizes = np.hstack([r_hats_and_bulk_sizes(np.ascontiguousarray(one)) for one in batches])
    return r_hats, np.where(np.ptp(draws, axis=(0, 1)) > 0, sizes, 1.0)


def missed_share(chains: Chains) -> float:
    """Return the posterior mass of the modes that the draws miss, or 0 if that is slight.

    A mode is missed if it has under a quarter of its due share of the draws. The independence
    sampler proposes from every mode, and so misses none that it was given.
    """
    if len(chains.modes) < 2 or chains.sampler == Sampler.INDEPENDENCE:
        return chains.missed_share * (chains.missed_share > _MISSED_SHARE)
    # The modes of a marginal posterior lack the effects.
    due, dim = mass_shares(chains.modes), len(chains.modes[0].shape.centre)
    visited = draw_shares(chains.modes, np.concatenate(chains.points)[:, :dim])
    return float(due[(due > _MISSED_SHARE) & (visited < due / 4)].sum())


def unconverged(
    formula: str, method: str, r_hats: dict[str, float], sizes: dict[str, float]
) -> Finding | None:
    """Return a doubt that names the parameters with a high R-hat or few effective draws, if any."""
    faults = [
        f"{name} has R-hat {value:.2f} and {sizes[name]:,.0f} effective draws"
        for name, value in r_hats.items()
        if not (value <= HIGHEST_R_HAT and sizes[name] >= LEAST_ESS)
    ]
    if not faults:
        return None
    remedy = "use method='auto'" if method == "metropolis" else "give tighter priors"
    message = (
        f"The chains of {formula} have not converged: {listing(faults, most=3)} (wanted: "
        f"at most {HIGHEST_R_HAT}, and at least {LEAST_ESS}). Take more draws, or {remedy}."
    )
    return Finding("not_converged", message)


def missed_modes(formula: str, method: str, chains: Chains) -> Finding | None:
    if not (share := missed_share(chains)):
        return None
    remedy = "Check the data for outliers" if method == "auto" else "Use method='auto'"
    message = (
        f"The posterior of {formula} has several modes, and the draws miss about {share:.0%} of "
        f"its mass. {remedy}, or give tighter priors."
    )
    return Finding("missed_mode", message)


def divergences(formula: str, chains: Chains) -> Finding | None:
    advice = (
        f"Give tighter priors to the SDs of {formula}, or drop a term that the data say little of"
    )
    return finding_of_divergences(chains.divergences, chains.points[..., 0].size, advice)
