"""Telling an error in the user's model from an error in our own code.

Integration and repair evaluate a model far from its draws, where its code may raise anything. That
is a reason to give up and say so. An error of our own must not be mistaken for it.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from heldout.models.model import Model


class ModelFailure(Exception):
    """A function of the user's model raised an error, whose type and text are the message."""


def reporting_failures(model: Model) -> Model:
    """Return the same model, with functions that raise `ModelFailure` in place of any error."""
    other = copy.copy(model)
    other.log_density, other.log_lik = _Reporting(model.log_density), _Reporting(model.log_lik)
    other.joint = _Reporting(model.joint)
    other.gradient = model.gradient and _Reporting(model.gradient)
    other.refit = model.refit and _Reporting(model.refit)
    return other


@dataclass(frozen=True)
class _Reporting:
    """A class and not a closure, so that it can be sent to another process."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.function(*arguments)
        except ModelFailure:
            raise
        except Exception as error:  # The model's own code may raise anything.
            raise ModelFailure(f"{type(error).__name__}: {error}") from error
