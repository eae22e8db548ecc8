"""Which of my Bayesian models predicts new data best, and can I trust that answer?

Each public name loads its module on first use, which keeps ``import heldout`` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "Comparison": "results.comparison",
    "Finding": "results.finding",
    "HeldoutWarning": "support.errors",
    "InputError": "support.errors",
    "LogLik": "sources.loglik",
    "Model": "models.model",
    "Score": "results.score",
}
__all__ = sorted(_HOMES)

if TYPE_CHECKING:
    from heldout.models.model import Model as Model
    from heldout.results.comparison import Comparison as Comparison
    from heldout.results.finding import Finding as Finding
    from heldout.results.score import Score as Score
    from heldout.sources.loglik import LogLik as LogLik
    from heldout.support.errors import HeldoutWarning as HeldoutWarning
    from heldout.support.errors import InputError as InputError


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'heldout' has no attribute {name!r}")
    value = getattr(import_module(f"heldout.{_HOMES[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
