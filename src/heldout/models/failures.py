"""Telling an error in the user's model from an error in our own code.

Integration and repair evaluate a model far from its draws, where its code may raise anything. That
is a reason to give up and say so. An error of our own must not be mistaken for it.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from heldout.models.model import Model


class Abandoned(Exception):
    """A computation with a model cannot go on. The message says why, and a finding quotes it."""


class ModelFailure(Abandoned):
    """A function of the user's model raised an error, whose type and text are the message."""


EXPECTED_FAILURES = Abandoned, np.linalg.LinAlgError
"""What a difficult model may cause. Its draws may have a singular covariance, for example."""


def reporting_failures(model: Model) -> Model:
    """Return the same model, with functions that raise `ModelFailure` in place of any error."""
    other = copy.copy(model)
    other.log_density, other.log_lik = Reporting(model.log_density), Reporting(model.log_lik)
    other.joint = Reporting(model.joint)
    other.gradient = model.gradient and Reporting(model.gradient)
    other.refit = model.refit and Reporting(model.refit)
    return other


@dataclass(frozen=True)
class Reporting:
    """A function of a model, which raises `ModelFailure` in place of any error of its own.

    It is a class and not a closure, so that it can be sent to another process.
    """

    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self.function(*arguments)
        except Abandoned:
            raise
        except Exception as error:  # The model's own code may raise anything.
            raise ModelFailure(f"{type(error).__name__}: {error}") from error
