"""heldout's inputs, made from what R holds: tables, log-likelihoods and the fits of Stan."""

import copy
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

import heldout
from heldout.core.types import Array, Floats
from heldout.labels.layout import Axis, Layout, as_coords
from heldout.labels.observations import Column, Observations
from heldout.results.description import Description
from heldout.results.finding import Finding
from heldout.sources.loglik import LogLik
from heldout.sources.readers.arrays.in_memory import by_axes
from heldout.sources.sampler_findings import approximation_finding, with_flags
from heldout.support.errors import InputError
from heldout.support.wording import listing

if TYPE_CHECKING:
    import pandas as pd

    from heldout.models.model import Model

# CmdStan's draws have six or eight digits, and R's packages compute from other quantities than we.
_LARGEST_GAP = 1e-3


def table(rds: str, rows: Any) -> "pd.DataFrame":
    """Read a data frame that R has just saved, and label its rows as R does."""
    return _frame(rds).set_axis(as_coords(rows))


def column(rds: str, rows: Any) -> Any:
    """Read a vector with a value for each observation. With `rows`, it is paired by those."""
    return _frame(rds)["value"].array if rows is None else table(rds, rows)["value"].rename(None)


def labelled_matrix(values: Floats, labels: Sequence[str]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(values, labels, labels)


def prior(name: str, in_order: Sequence[float], **named: float) -> Any:
    from scipy import stats

    if not isinstance(distribution := getattr(stats, name, None), stats.rv_continuous):
        raise InputError(f"SciPy has no distribution {name!r}. Try 'norm', 't' or 'halfnorm'.")
    return distribution(*in_order, **named)


def log_lik(draws: Floats) -> LogLik:
    """Read R's draws x observations matrix, or iterations x chains x observations array."""
    return by_axes(draws, (0,) if draws.ndim == 2 else (1, 0), "x", first_index=1)


def named_log_lik(draws: Floats, names: Sequence[str], var: Any) -> LogLik:
    """Find the log-likelihood among iterations x chains x elements with these names."""
    import pandas as pd

    n_iterations, n_chains, _ = draws.shape
    frame = pd.DataFrame(draws.reshape(-1, len(names), order="F"), columns=names)
    return heldout.read(frame.assign(chain=np.repeat(np.arange(n_chains), n_iterations)), var)


def unrebuilt(
    loglik: LogLik,
    reason: str,
    approximation: str | None = None,
    *,
    rows: "pd.DataFrame | None" = None,
    y: Floats | None = None,
    divergent: Floats | None = None,
) -> LogLik:
    """Add to a fit's own log-likelihood why that is all that can be scored, and what is known."""
    finding = Finding(
        "not_rebuilt",
        "The fit was scored from its own log_lik, so no repair was possible and no effects were "
        f"integrated out. {reason}",
    )
    doubts = [approximation_finding(approximation)] if approximation else []
    loglik = replace(loglik, findings=(*loglik.findings, finding, *doubts))
    if rows is not None and len(rows) == loglik.n_obs:
        loglik = replace(
            loglik, layout=Layout.of_labels(rows.index), column=_TableColumn(rows), y=y
        )
    return loglik if divergent is None else with_flags(loglik, divergent)


def stan_fit(code: str, data: Any, draws: Floats, names: Sequence[str], var: Any = None) -> "Model":
    """Return a Stan fit as a model. `draws` is iterations x chains x elements, with those names."""
    return heldout.from_stan(code, data, _by_variable(draws, names), var)


def rstanarm_fit(parts: Mapping[str, Any]) -> "Model":
    """Return an rstanarm fit as a model, which is shown to have that fit's log-likelihood."""
    from heldout.r.rstanarm import rebuilt

    program = rebuilt(parts)
    draws = {**program.draws, "divergent__": parts["divergent"]}
    model = heldout.from_stan(program.code, program.data, draws, "y")
    rows = model.layout.variables[0].positions(np.arange(model.n_obs))[0]
    theirs = np.asarray(parts["log_lik"])[:, rows]
    ours = model.log_lik(model.flat_points[: len(theirs)], np.arange(model.n_obs))
    gap = np.abs(ours * model.weight_of(np.arange(model.n_obs)) - theirs).max()
    if not gap <= _LARGEST_GAP:
        raise InputError(f"The rebuilt model misses the fit's own log_lik by {gap:.2g}.")
    # The program holds autoscaled priors as plain numbers, which do not show where they came from.
    model.prior_from_data = any(
        prior.get("adjusted_scale") is not None for prior in parts["priors"].values() if prior
    )
    return model


def as_regression(
    model: "Model", formula: str, rows: "pd.DataFrame", outcome: Sequence[str]
) -> "Model":
    """Give a Stan model the formula that it came from, and the labels and columns of its table.

    The table is in the order of the program's data, and `outcome` names the response's columns. It
    is not used if the model's outcomes are not one to a row.
    """
    labelled, variables = copy.copy(model), model.layout.variables
    labelled.description = replace(model.description or Description(), formula=formula)
    if any(variable.shape != (len(rows),) for variable in variables):
        return labelled
    axes = (Axis(len(rows), coords=as_coords(rows.index)),)
    layout = Layout(tuple(replace(variable, axes=axes) for variable in variables))
    own = np.concatenate([one.positions(np.arange(one.n_obs))[0] for one in variables])
    labelled.layout = layout
    labelled.observations = Observations(
        layout, model.y, _TableColumn(rows.iloc[own], model.observations.column)
    )
    if len(variables) == 1 and model.other_columns is not None:
        labelled.other_columns = [name for name in rows if name not in outcome]
    return labelled


def n_draws(source: Any) -> int | None:
    """Count a model's own draws. Anything else gives None."""
    return len(source.flat_points) if isinstance(source, heldout.Model) else None


def stored(content: bytes | str) -> Any:
    """Open a result's JSON or a fit's file, which an R object holds so that it can be saved."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "stored")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return heldout.load(path)


def stored_by_r(rds: str) -> Any:
    """Read an object of R's loo package."""
    return heldout.load(rds)


def _frame(rds: str) -> "pd.DataFrame":
    from heldout.sources.tables.r_frames import read_r
    from heldout.sources.tables.request import Hints

    return read_r(Path(rds), "The data frame", {}, Hints())


@dataclass(frozen=True, eq=False)
class _TableColumn:
    """This gives a column of the table a value for each observation."""

    rows: "pd.DataFrame"
    otherwise: Column | None = None
    """The variables of the program's data, such as brms's `J_1`."""

    def __call__(self, name: str) -> Array:
        if name == ".row":
            return as_coords(self.rows.index)
        if name in self.rows:
            return self.rows[name].to_numpy()
        with suppress(InputError):
            if self.otherwise is not None:
                return self.otherwise(name)
        raise InputError(
            f"The fit's data have no column {name!r}, only {listing(list(self.rows))}. Pass the "
            "column itself, with a value for each row."
        )


def _by_variable(draws: Floats, names: Sequence[str]) -> dict[str, Floats]:
    """Gather elements named as `z[2,1]` into (chain, draw, ...) arrays, if they are whole."""
    elements: dict[str, dict[tuple[int, ...], int]] = defaultdict(dict)
    for column, name in enumerate(names):
        variable, _, inside = name.partition("[")
        elements[variable][tuple(int(i) - 1 for i in re.findall(r"\d+", inside))] = column
    by_chain, arrays = np.swapaxes(draws, 0, 1), {}
    for variable, columns in elements.items():
        shape = tuple(np.max(list(columns), axis=0) + 1) if next(iter(columns)) else ()
        if len(columns) == np.prod(shape):
            in_order = by_chain[..., [columns[cell] for cell in sorted(columns)]]
            arrays[variable] = in_order.reshape(*by_chain.shape[:2], *shape)
    return arrays
