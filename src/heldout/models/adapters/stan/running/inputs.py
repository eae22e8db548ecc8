"""What `from_stan` is given, whichever interface to Stan it comes from."""

import re
from dataclasses import dataclass
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from heldout.models.adapters.stan.language.preprocessing import read_code
from heldout.models.adapters.stan.running.data import read_data
from heldout.models.adapters.stan.running.engine import Engine
from heldout.sources.formats import format_of
from heldout.sources.opening import open_lines
from heldout.sources.paths import find_files, names_files
from heldout.support.errors import InputError

# CmdStan and BridgeStan record the compiler's options, as in `stancflags = --include-paths=a,b`.
_INCLUDE_PATHS = re.compile(r"--include[-_]paths[= ](.*?)(?= --|$)", re.MULTILINE)


@dataclass(frozen=True)
class Source:
    """A program's text."""

    code: str
    path: Path | None
    folders: tuple[Path, ...]
    """Where its included files are sought, in order."""


class Inputs(NamedTuple):
    source: Source | None
    """None for a BridgeStan model whose program is not beside it."""
    data: Any
    draws: Any
    compiled: Engine | None = None
    """The user's own BridgeStan model, if that is what was given."""


def inputs_of(program: Any, data: Any, draws: Any) -> Inputs:
    """Return the program's text, with any data and draws that a fit or compiled model brings."""
    compiled, folders = None, []
    if _is_a(program, "cmdstanpy", "CmdStanModel"):
        folders = [Path(one) for one in program.stanc_options.get("include-paths", ())]
        program = program.stan_file
    elif _is_a(program, "cmdstanpy"):
        draws = program if draws is None else draws
        program, data = _files_of_fit(program, data)
    elif _is_a(program, "bridgestan", "StanModel"):
        compiled = Engine("", read_data(program.data or None), program)
        folders, library = _include_paths(program.model_info()), Path(program.lib_path)
        program = library.with_name(f"{library.stem.removesuffix('_model')}.stan")
        if not program.is_file():
            return Inputs(None, data, draws, compiled)
        data = compiled.data if data is None else data
    code, path = _code_and_path(program)
    if "#include" in code:
        folders += _include_paths(_recorded_options(draws))
    folders += [path.parent, Path.cwd()] if path else [Path.cwd()]
    return Inputs(Source(code, path, tuple(folders)), data, draws, compiled)


def _is_a(given: object, package: str, name: str | None = None) -> bool:
    """Tell whether an object is of a package's class, without importing that package."""
    return any(
        kind.__module__.partition(".")[0] == package and name in (None, kind.__name__)
        for kind in type(given).__mro__
    )


def _code_and_path(program: Any) -> tuple[str, Path | None]:
    if isinstance(program, str) and "{" in program:
        return program, None
    if not isinstance(program, str | PathLike):
        raise InputError(
            "program must be a .stan file, its code, a CmdStanModel that has its file, a CmdStanPy "
            f"fit or a BridgeStan model, not a {type(program).__name__}."
        )
    return read_code(path := Path(program).expanduser()), path


def _files_of_fit(fit: Any, data: Any) -> tuple[Path, Any]:
    """Return the program beside a CmdStanPy fit's executable, and the fit's file of data."""
    # CmdStanPy has no public way to these, and its classes differ in the run set's name.
    run = vars(fit).get("runset") or vars(fit).get("_runset")
    settings = run._args if run else None
    path = Path(settings.model_exe).with_suffix(".stan") if settings else None
    if settings is None or path is None or not path.is_file():
        raise InputError(
            "The fit does not lead to its program. Call from_stan(program, data, draws=fit)."
        )
    if data is None and settings.data and not Path(data := settings.data).is_file():
        raise InputError(
            "The fit's file of data is gone, as CmdStanPy keeps none for a dict. Pass data= as "
            "well."
        )
    return path, data


def _recorded_options(draws: Any) -> str:
    """Return the text in which CmdStan's output records how its program was compiled, or ''."""
    if _is_a(draws, "cmdstanpy"):
        return str(draws.metadata.cmdstan_config.get("stancflags", ""))
    first = find_files(draws)[0] if names_files(draws) else None
    if first is None or format_of(first).module != "stan.csv_files":
        return ""
    with open_lines(first) as lines:
        return "".join(takewhile(lambda text: text.startswith("#"), (text for _, text in lines)))


def _include_paths(options: str) -> list[Path]:
    lists = _INCLUDE_PATHS.findall(options)
    return [Path(one.strip(" '\"")) for folders in lists for one in folders.split(",")]
