"""Running a Stan program with stanli, through BridgeStan's interface, at many points at once."""

import ctypes
import io
import json
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from heldout.core.types import Floats
from heldout.support.errors import InputError
from heldout.support.extras import require

Data = Mapping[str, Any]

_POINTER, _FLAG = ctypes.c_void_p, ctypes.c_bool
# Stan's compiler and standard output each belong to the whole process.
_GLOBAL_STATE = threading.Lock()


class StanError(InputError):
    """Stan itself has refused a program or its data."""


def _stanli() -> Any:
    require("bridgestan", extra="stan", purpose="Running a Stan program")
    return require("stanli", extra="stan", purpose="Running a Stan program")


def _as_json(data: Data) -> str:
    text = json.dumps(data, default=lambda values: values.tolist())
    return re.sub(r"(?<=[ \[])(NaN|-?Infinity)", r'"\1"', text)


@contextmanager
def stan_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        message = re.sub(r"^stanli[\w ]*: |(?<=error in )'string', ", "", str(error)).rstrip()
        raise StanError(message) from None


@contextmanager
def _silenced() -> Iterator[None]:
    with _GLOBAL_STATE, redirect_stdout(io.StringIO()):
        yield


@lru_cache(maxsize=16)
def translated(code: str) -> str:
    """Return the program as Stan's compiler hands it to the interpreter."""
    with _GLOBAL_STATE, stan_errors():
        return str(_stanli().stan_to_mir(code))


class Engine:
    """An engine runs a program with its data. A point that Stan rejects has zero density.

    The calls go straight to BridgeStan's C functions, because the checks that its Python class
    makes on each one take longer than a small model does.
    """

    def __init__(self, code: str, data: Data, compiled: Any = None) -> None:
        self.code, self.data, self._compiled = code, data, compiled
        self._turn = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """In another process the program is loaded afresh."""
        if self._compiled is None:
            return Engine, (self.code, self.data)
        return _reopened, (self._compiled.lib_path, self._compiled.data, self._compiled.seed)

    @cached_property
    def stan(self) -> Any:
        if self._compiled is not None:
            return self._compiled
        mir = translated(self.code)
        # stanli prints notes on how it runs a program, which would spoil the command's output.
        with stan_errors(), _silenced(), warnings.catch_warnings():
            # BridgeStan warns unless its last digit of version is stanli's too.
            warnings.filterwarnings("ignore", "The version of the compiled model")
            return _stanli().bridgestan_model(mir=mir, data=_as_json(self.data))

    @property
    def dim(self) -> int:
        return int(self.stan.param_unc_num())

    @property
    def names(self) -> list[str]:
        """Return the parameters' elements, spelt as in `z.2.1`, with the first index fastest."""
        return list(self.stan.param_names())

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return each parameter's shape, which is the indices of its last element."""
        elements = (name.split(".") for name in self.names)
        return {variable: tuple(map(int, indices)) for variable, *indices in elements}

    def sampler(self) -> Any:
        """Load the program again, as stanli's own model, which can be sampled."""
        mir = translated(self.code)
        with stan_errors(), _silenced():
            return _stanli().Model(mir=mir, data=_as_json(self.data))

    def log_density(self, points: Floats) -> Floats:
        values = self._each("bs_log_density", (True, True), points, 1)[0][:, 0]
        return np.where(np.isnan(values), -np.inf, values)

    def gradient(self, points: Floats) -> Floats:
        return np.nan_to_num(
            self._each("bs_log_density_gradient", (True, True), points, 1, self.dim)[1]
        )

    def constrain(self, points: Floats) -> Floats:
        return self._each(
            "bs_param_constrain", (False, False), points, self.stan.param_num(), extra=(None,)
        )[0]

    def unconstrain(self, values: Floats) -> Floats:
        return self._each("bs_param_unconstrain", (), values, self.dim)[0]

    def generated(self, points: Floats, seed: int | None = None) -> Floats:
        """Return the generated quantities, after a compiled model's transformed parameters."""
        transformed = self._compiled is not None
        width = self.stan.param_num(include_tp=transformed, include_gq=True)
        if width == self.stan.param_num():
            # stanli drops a block that it cannot run.
            raise StanError("The interpreter stanli cannot run its generated quantities.")
        generator = self._generator if seed is None else self.stan.new_rng(seed)
        flags, extra = (transformed, True), (generator.ptr,)
        values = self._each("bs_param_constrain", flags, points, width, extra=extra)[0]
        return values[:, self.stan.param_num() :]

    def complaint(self, point: Floats) -> str:
        """Return why Stan rejects a point, or '' if it does not."""
        try:
            with self._turn:
                self.stan.log_density(np.ascontiguousarray(point))
        except RuntimeError as error:
            return str(error).strip()
        return ""

    @cached_property
    def _generator(self) -> Any:
        return self.stan.new_rng(0)

    def _each(
        self,
        function: str,
        flags: tuple[bool, ...],
        points: Floats,
        *widths: int,
        extra: tuple[Any, ...] = (),
    ) -> list[Floats]:
        """Call a function on each row, for results of these widths. A rejected row gives NaN."""
        stan, points = self.stan, np.ascontiguousarray(points, dtype=np.float64)
        results = [np.empty((len(points), width)) for width in widths]
        n_pointers = 2 + len(widths) + len(extra)
        signature = ctypes.CFUNCTYPE(
            ctypes.c_int, _POINTER, *[_FLAG] * len(flags), *[_POINTER] * n_pointers
        )
        run, model = signature((function, stan.stanlib)), stan.model
        starts = [
            (one.ctypes.data + one.shape[1] * 8 * np.arange(len(points))).tolist()
            for one in (points, *results)
        ]
        # Only a user's compiled model still has its print statements.
        with self._turn, _silenced() if self._compiled is not None else nullcontext():
            rejected = [
                run(model, *flags, *row, *extra, None) != 0 for row in zip(*starts, strict=True)
            ]
        if any(rejected):
            for result in results:
                result[rejected] = np.nan
        return results


def _reopened(library: str, data: str, seed: int) -> Engine:
    bridgestan = require("bridgestan", extra="stan", purpose="Running a Stan program")
    return Engine("", {}, bridgestan.StanModel(library, data or None, seed=seed, warn=False))


def off_bounds(points: Floats) -> Floats:
    """Move the values that were rounded onto a bound, and so are infinite here, just inside it."""
    return np.where(np.isinf(points), np.copysign(16, points), points)
