"""What a model is and how it was sampled, for the methods of a report."""

from collections.abc import Sequence
from dataclasses import dataclass

from heldout.support.wording import counted


@dataclass(frozen=True, kw_only=True)
class Description:
    """Each part is worded to stand in a sentence, and is empty if it is not known."""

    formula: str = ""
    likelihood: str = ""
    """For example, 'the poisson family with the log link'."""
    priors: tuple[str, ...] = ()
    """Each is a statement such as 'sigma ~ half-normal(2.5)'."""
    sampler: str = ""


def stated_likelihood(statements: Sequence[str]) -> str:
    """Word a likelihood that is made of statements such as 'y ~ normal(mu, sigma)'."""
    return f"the likelihood {' and '.join(statements)}" if statements else ""


def sampled_by(sampler: str, shape: tuple[int, ...]) -> str:
    """Word a sampler whose draws are shaped (chain, draw, ...)."""
    return f"{sampler}, in {counted(shape[0], 'chain')} of {counted(shape[1], 'draw')}"
