"""The options of a fit's sampler, checked."""

from numbers import Integral
from typing import NamedTuple

from heldout.core.samplers.chains import RunLength
from heldout.support.errors import InputError, check_choice
from heldout.support.seeds import settled_seed

METHODS = ("auto", "metropolis", "laplace")
_MOST_STEPS = 10**7


class Settings(NamedTuple):
    method: str
    length: RunLength
    seed: int
    progress: bool | None
    persistent: bool = True
    """If true, chains that have not mixed are replaced by those of a far slower sampler."""

    @classmethod
    def of(
        cls,
        *,
        method: str = "auto",
        chains: int = 4,
        draws: int = 1000,
        warmup: int | None = None,
        seed: int | None = None,
        progress: bool | None = None,
    ) -> "Settings":
        check_choice("method", method, METHODS)
        length = RunLength(
            _whole("chains", chains, 1),
            _whole("draws", draws, 10),
            None if warmup is None else _whole("warmup", warmup, 0),
        )
        if length.chains * (length.draws + (length.warmup or 0)) > _MOST_STEPS:
            raise InputError(
                f"All chains together can have {_MOST_STEPS:,} draws, warm-up included. A few "
                "thousand are usually enough."
            )
        return cls(method, length, settled_seed(seed), progress)

    def for_refits(self) -> "Settings":
        """Return the settings of a further fit that a score makes: true draws, with no bar."""
        draws = self.length.draws
        if self.method == "metropolis":
            # Its long chains hold few effective draws, which the automatic sampler soon matches.
            draws = max(draws // 8, 1000)
        length = RunLength(self.length.chains, draws)
        return Settings("auto", length, self.seed, progress=False, persistent=False)


def _whole(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return int(value)
