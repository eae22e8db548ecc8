"""What a result has to say about its own number."""

from dataclasses import dataclass

DOUBTS = frozenset(
    {
        "approximate_field",
        "approximate_posterior",
        "bounded_support",
        "coarse_imputation",
        "divergences",
        "dominant_draw",
        "extrapolation",
        "few_draws",
        "future_in_fits",
        "hidden_peak",
        "high_k",
        "high_p_waic",
        "lone_unit",
        "imputed_from_outcome",
        "missed_mode",
        "missed_tail",
        "negative_pd",
        "noisy_evidence",
        "noisy_sensitivity",
        "not_converged",
        "out_of_reach",
        "outcome_in_prior",
        "rounded_draws",
        "prior_too_tight",
        "scaling_failed",
        "summed_likelihood",
        "tied_response",
        "transposed",
        "unconfirmed",
        "unproved_density",
        "unscored_term",
        "weighted_likelihood",
        "wide_prior",
    }
)
"""The codes that clear `reliable`. All others only advise."""


@dataclass(frozen=True)
class Finding:
    """A finding is one problem or caveat. It gives the place, a likely cause and the next step."""

    code: str
    message: str
    observations: tuple[int, ...] = ()
    """Positions in the pointwise arrays, from 0. Empty when the whole result is concerned."""

    @property
    def casts_doubt(self) -> bool:
        return self.code in DOUBTS
