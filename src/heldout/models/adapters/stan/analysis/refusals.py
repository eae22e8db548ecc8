"""Refusing a likelihood that has no term for each observation."""

from heldout.support.errors import InputError


def unsplittable(line: int, problem: str, remedy: str = "") -> InputError:
    """Word the refusal. The problem and any remedy continue its sentences."""
    remedy = f"{remedy}, or add" if remedy else "Add"
    return InputError(
        f"Line {line} {problem}. {remedy} `vector[N] log_lik` to generated quantities, with a "
        "term for each observation, such that the terms add up to the log-likelihood."
    )


def one_for_many(line: int, outcome: str) -> InputError:
    return unsplittable(
        line, f"adds one number for many elements of {outcome!r}, which cannot be split among them"
    )
