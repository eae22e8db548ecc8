"""What a proof has shown, and the findings that say so."""

from dataclasses import dataclass

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.results.finding import Finding


@dataclass(frozen=True, eq=False)
class Proof:
    """What is known of each observation's term once it has been integrated over the outcome."""

    constants: Floats
    """Take these from the log terms to make them densities. They are NaN where that failed."""
    is_mass: Flags
    """These terms are probabilities: of a count, a hurdle's zero or a censored value."""
    totals: Floats | None = None
    """The first term that failed adds up to these totals at the draws."""

    @classmethod
    def by_definition(cls, is_mass: Flags) -> "Proof":
        """Return the proof of terms that are each one of the library's own distributions."""
        return cls(np.zeros(len(is_mass)), is_mass)

    @property
    def failed(self) -> Indices:
        return np.flatnonzero(np.isnan(self.constants))

    @property
    def holds(self) -> bool:
        return not len(self.failed)

    @property
    def is_refuted(self) -> bool:
        """A total under 1 may be completed by something that was not seen. A larger one cannot."""
        return self.totals is not None and bool(self.totals.max() > 1.05)

    @property
    def evidence(self) -> str:
        """Say what the first term that failed adds up to."""
        if self.totals is None:
            return "could not be integrated over the outcome"
        if self.totals.max() > 1e9:
            return "has no finite total over the values of the outcome"
        low, high = self.totals.min(), self.totals.max()
        return (
            f"adds up to between {low:.4g} and {high:.4g} over the values of the outcome, "
            "depending on the parameters, where a density adds up to 1"
        )


def restored_finding(constants: Floats, outcome: str) -> Finding | None:
    """Say that dropped constants were put back, since other programs will give another score."""
    if abs(change := -float(constants.sum())) < 0.005:
        return None
    return Finding(
        "restored_constant",
        f"As written, the terms of {outcome} lack a constant factor, which does not affect the "
        f"draws. It has been put back, so that each term is a density of the observation. That "
        f"adds {change:+.2f} to the elpd, and lets it be compared with any other model's.",
    )


def unproved_finding(proof: Proof, first: str, remedy: str) -> Finding:
    """Cast doubt on a score whose terms could not be shown to be densities. `first` names one."""
    return Finding(
        "unproved_density",
        f"The term of {first} {proof.evidence}. So it may not be the density of its observation, "
        f"and the score cannot be compared with another model's. {remedy}",
    )
