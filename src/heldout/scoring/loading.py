"""Opening what was saved earlier: a result or a fit."""

from typing import TYPE_CHECKING, Any

from heldout.results.result import Result
from heldout.sources.formats import FIT, format_of
from heldout.sources.paths import find_files, names_files
from heldout.sources.saved import saved_result
from heldout.support.errors import InputError
from heldout.support.files import PathLike
from heldout.support.progress import working

if TYPE_CHECKING:
    from heldout.regression.fit import Fit


@working("Loading")
def load(path: PathLike, var: str | None = None) -> "Result | Fit":
    """Open a result saved by `to_json`, a fit saved by `save`, or R's loo or waic object.

    `var` names the object in an R workspace that holds several.
    """
    saved = saved_fit(path) or saved_result(path, var)
    if saved is None:
        raise InputError(
            f"{path} is not a saved result: neither heldout's JSON, nor a fit, nor a loo or waic "
            "object from R. If it holds draws, score it with loo."
        )
    return saved


def saved_fit(source: Any) -> "Fit | None":
    """Return the fit that `source` names, or None when it is anything else."""
    if not names_files(source) or len(paths := find_files(source)) > 1:
        return None
    if format_of(paths[0]) is not FIT:
        return None
    from heldout.regression.fit import Fit
    from heldout.regression.outputs.storage import read_fit

    return Fit(*read_fit(paths[0]))
