"""Recovering the parameters that a fit did not keep, from the quantities that it did.

brms keeps the group effects r = sd * z and their correlations, but drops z and the Cholesky factor,
which are the program's parameters. Nothing here knows those names. The program is run at a test
point to see what is made of what:

- a parameter may have kept copies, as a Cholesky factor's correlations do;
- any other is solved for from the kept quantities that are linear in it.

The caller then holds the result against the `lp__` that the sampler recorded.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.models.adapters.stan.language.program import Program
from heldout.models.adapters.stan.language.tokens import nested
from heldout.models.adapters.stan.running.engine import Engine, stan_errors
from heldout.support.errors import InputError
from heldout.support.wording import listing

# Solving for this many elements together takes as many runs of the program at every draw.
_MOST_TOGETHER = 500
# Two values that the program computes in different ways count as equal within this.
_ROUNDING = 1e-9
# Draws are solved for together, in systems of about this many equations.
_BATCH = 2**17


def recovered(given: Mapping[str, Any], program: Program, posterior: Engine) -> dict[str, Floats]:
    """Return the parameters that are not among the `given` arrays, each as (chain, draw, ...)."""
    shapes = posterior.shapes
    lost = [name for name in shapes if name not in given]
    owners = np.array([name.partition(".")[0] for name in posterior.names])
    kept = _Kept(given, program, posterior)
    test = posterior.constrain(np.random.default_rng(0).uniform(-0.5, 0.5, (1, posterior.dim)))[0]
    values, is_unknown = _columns(given, posterior.names, kept.shape), np.isin(owners, lost)
    try:
        for name in lost:
            own = owners == name
            is_factor = program.type_of(name).base == "cholesky_factor_corr"
            find = _cholesky_factors if is_factor else _copies
            if (found := find(test[own].reshape(shapes[name], order="F"), test, kept)) is not None:
                values[:, own] = found.reshape(len(values), -1, order="F")
                is_unknown &= ~own
        if is_unknown.any():
            values[:, is_unknown] = _solved(values, is_unknown, test, kept)
    except np.linalg.LinAlgError:
        raise InputError(
            f"The draws lack the parameters {listing([repr(name) for name in lost])}, and not all "
            "of those follow from what the draws hold. Sample again and keep every parameter; in "
            "brms, use save_pars(all = TRUE)."
        ) from None
    by_draw = {
        name: values[:, owners == name].reshape(-1, *shapes[name], order="F") for name in lost
    }
    return {name: one.reshape(*kept.shape, *shapes[name]) for name, one in by_draw.items()}


class _Kept:
    """The transformed parameters and generated quantities that the draws hold.

    Attributes:
        shape: the numbers of chains and draws.
        draws: their values, as (chain * draw, element).
    """

    def __init__(self, given: Mapping[str, Any], program: Program, posterior: Engine) -> None:
        code = program.rewritten({}, {"model": [], "generated quantities": _not_random(program)})
        self._engine = Engine(code, posterior.data)
        names = self._engine.stan.param_names(include_tp=True, include_gq=True)
        is_made = np.arange(len(names)) >= len(posterior.names)
        self._is_kept = is_made & [name.partition(".")[0] in given for name in names]
        self._generator = self._engine.stan.new_rng(0)
        self.shape = np.shape(given["lp__"])[:2]
        self.draws = _columns(given, np.array(names)[self._is_kept].tolist(), self.shape)

    def at(self, values: Floats) -> Floats:
        """Compute them from (n, element) values of the parameters."""
        points, made = self._engine.unconstrain(values), self._engine.stan.param_constrain
        if not np.isfinite(points).all():
            raise np.linalg.LinAlgError("a parameter with a constraint is not linear")
        options = {"include_tp": True, "include_gq": True, "rng": self._generator}
        with stan_errors():
            return np.array([made(point, **options)[self._is_kept] for point in points])


def _not_random(program: Program) -> list[str]:
    """Return the generated quantities less those that are drawn, as brms's prior draws are."""
    undeclared, drawn = set(program.declared_in("generated quantities")), set[str]()
    kept, statement = [], ""
    for token in nested(program.blocks["generated quantities"].text).inside:
        statement += str(token)
        if token.text in (";", "{"):
            words = set(re.findall(r"\w+", statement))
            if "_rng" in statement or words & drawn:
                drawn |= words & undeclared
            else:
                kept.append(statement)
            undeclared, statement = undeclared - words, ""
    return kept


def _columns(given: Mapping[str, Any], names: list[str], shape: tuple[int, ...]) -> Floats:
    """Return the draws of elements spelt as `z.2.1`, as (chain * draw, element); 0 if not given."""
    columns = np.zeros((*shape, len(names)))
    for at, (variable, *indices) in enumerate(name.split(".") for name in names):
        if variable in given:
            try:
                cell: Any = (slice(None), slice(None), *(int(index) - 1 for index in indices))
                columns[..., at] = np.asarray(given[variable])[cell]
            except (IndexError, ValueError):
                raise InputError(
                    f"The draws of {variable!r} are not shaped as the program declares them."
                ) from None
    return columns.reshape(np.prod(shape), len(names))


def _copies(wanted: Floats, test: Floats, kept: _Kept) -> Floats | None:
    """Return the draws of the kept quantities that equal `wanted` at the parameters `test`."""
    made = kept.at(test[None])[0]
    order = np.argsort(made)
    places = np.searchsorted(made[order], wanted - _ROUNDING)
    if (places == len(made)).any() or not (made[order[places]] <= wanted + _ROUNDING).all():
        return None
    return kept.draws[:, order[places]]


def _cholesky_factors(factor: Floats, test: Floats, kept: _Kept) -> Floats | None:
    """Return the draws of a Cholesky factor, or of an array of them, from its value at `test`."""
    correlations = factor @ np.swapaxes(factor, -1, -2)
    off_diagonal = ~np.eye(factor.shape[-1], dtype=bool)
    if (found := _copies(correlations[..., off_diagonal], test, kept)) is None:
        return None
    drawn = np.ones((len(found), *factor.shape))
    drawn[..., off_diagonal] = found
    return np.asarray(np.linalg.cholesky(drawn), dtype=np.float64)


def _solved(values: Floats, is_unknown: Flags, test: Floats, kept: _Kept) -> Floats:
    """Return the unknown columns of (draw, element) `values` that reproduce the kept quantities."""
    from scipy import sparse

    unknown = np.flatnonzero(is_unknown)
    pattern = _linear_pattern(unknown, test, kept)
    n_equations = pattern.shape[0]
    # Unknowns that share no equation, such as the effects of different groups, are moved at once.
    turns = _turns(pattern)
    rank = sparse.csgraph.structural_rank(pattern.tocsr())
    if rank < len(unknown) or turns.max() >= _MOST_TOGETHER:
        raise np.linalg.LinAlgError("too few quantities were kept")
    solutions = []
    for batch in np.array_split(np.arange(len(values)), 1 + len(values) * pattern.nnz // _BATCH):
        if not len(batch):
            continue
        at_zero, slopes = kept.at(values[batch]), np.empty((len(batch), pattern.nnz))
        for turn in range(turns.max() + 1):
            moved, entries = values[batch], turns[pattern.col] == turn
            moved[:, unknown[turns == turn]] = 1
            slopes[:, entries] = (kept.at(moved) - at_zero)[:, pattern.row[entries]]
        draw = np.arange(len(batch))[:, None]
        places = (pattern.row + n_equations * draw, pattern.col + len(unknown) * draw)
        system = sparse.csc_array(
            (slopes.ravel(), tuple(map(np.ravel, places))),
            shape=(len(batch) * n_equations, len(batch) * len(unknown)),
        )
        gaps = (kept.draws[batch] - at_zero).ravel()
        solutions.append(sparse.linalg.spsolve(system.T @ system, system.T @ gaps))
    return np.concatenate(solutions).reshape(len(values), -1)


def _linear_pattern(unknown: Indices, test: Floats, kept: _Kept) -> Any:
    """Return a sparse (kept quantity, unknown) matrix of which moves which linearly."""
    from scipy import sparse

    step = np.zeros(len(test))
    step[unknown] = np.random.default_rng(1).uniform(0.5, 1, len(unknown))
    below, centre, above = kept.at(np.array([test - step, test, test + step]))
    is_linear = np.abs(below + above - 2 * centre) <= _ROUNDING * (1 + np.abs(centre))
    moves = []
    for at in unknown:
        moved = test + step * (np.arange(len(test)) == at)
        moves.append(sparse.coo_array(is_linear & (kept.at(moved[None]) != centre)))
    return sparse.coo_array(sparse.vstack(moves).T, dtype=np.float64)


def _turns(pattern: Any) -> Indices:
    """Number the unknowns within each set of them that is linked by shared equations."""
    from scipy.sparse.csgraph import connected_components

    n_sets, sets = connected_components(pattern.T @ pattern, directed=False)
    order = np.argsort(sets, kind="stable")
    turns = np.empty(len(sets), dtype=np.intp)
    turns[order] = (
        np.arange(len(sets)) - np.searchsorted(sets[order], np.arange(n_sets))[sets[order]]
    )
    return turns
