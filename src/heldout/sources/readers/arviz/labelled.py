"""ArviZ's layout of groups and named dimensions, whether in memory, in netCDF or in Zarr."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from heldout.core.types import Array, Indices
from heldout.labels.layout import Axis, Layout, Variable, as_coords
from heldout.results.finding import Finding
from heldout.sources.blocks import limits
from heldout.sources.blocks.grid import StoredArray
from heldout.sources.blocks.joining import join_variables, picked, reordered
from heldout.sources.blocks.numbers import sample_shape
from heldout.sources.loglik import LogLik, Names
from heldout.sources.readers import choice
from heldout.sources.readers.arrays.in_memory import by_axes
from heldout.sources.readers.unmarked import confirmed
from heldout.sources.sampler_findings import (
    STEP_SIZE,
    approximation_finding,
    divergence_flag,
    refuse_warm_up,
    with_flags,
)
from heldout.support.errors import InputError

_CHAIN_DIMS = ("chain", "walker")
# "sample" comes last because it also names observations.
_DRAW_DIMS = ("draw", "iteration", "iter", "step", "__sample__", "sample")


@dataclass(frozen=True)
class NamedArray:
    """An array whose dimensions have names."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    open: Callable[[], Any]
    """Returns the values as `open_grid` takes them. Only the variables in use are opened."""
    attributes: Mapping[str, Any]

    def load(self) -> Array:
        return np.asarray(self.open()[(slice(None),) * len(self.dims)])


@dataclass(frozen=True)
class Group:
    variables: Mapping[str, NamedArray]
    coordinate: Callable[[str, int], Array | None]
    """Returns the labels of the coordinate of this name and length, or None if there is none."""
    attributes: Mapping[str, Any]

    @property
    def library(self) -> str:
        """Return the sampler's library, if it left its name."""
        return str(self.attributes.get("inference_library", ""))

    @property
    def is_from_mcmc(self) -> bool:
        # PyMC times every run of MCMC, on the posterior and the sampler's statistics only.
        return "sampling_time" in self.attributes


@dataclass(frozen=True)
class Tree:
    origin: str
    group: Callable[[str], Group | None]
    """Returns the group of this name, or None. The root's name is ''."""
    name: str = ""
    """The root's own name, if it is a group that was taken out of a larger tree."""
    is_one_array: bool = False
    """A bare array has no variables, so it ignores the names that are asked for."""


def read_tree(tree: Tree, names: Names) -> LogLik:
    group, chosen, is_marked = _locate(tree, names)
    observed = tree.group("observed_data")
    parts = []
    for name in chosen:
        part = choice.on_log_scale(_read_variable(group, name, tree.origin), name)
        if not is_marked:
            from_sampler = bool(group.library) and not group.is_from_mcmc
            part = confirmed(part, name, tree.origin, from_sampler=from_sampler)
        parts.append(replace(part, y=_observed(observed, name, part.layout.variables[0])))
    loglik = join_variables(parts, tree.origin)
    if loglik.n_obs == 1 and not loglik.only_total and (summed := _summed(observed, chosen[0])):
        loglik = replace(loglik, findings=(*loglik.findings, summed))
    return _with_sampler_findings(loglik, tree, group, observed)


def read_tree_predictive(tree: Tree, names: Names) -> LogLik | None:
    """Return the posterior predictive draws that match the log-likelihood, column for column."""
    predictive = tree.group("posterior_predictive")
    if predictive is None:
        return None
    group, chosen, _ = _locate(tree, names)
    parts = []
    for name in chosen:
        match = _counterpart(predictive, name)
        if match is None:
            return None
        loglik = _read_variable(group, name, tree.origin)
        draws = _read_variable(predictive, match, tree.origin)
        columns = _matching_columns(draws.layout.variables[0], loglik.layout.variables[0])
        same_draws = (draws.n_chains, draws.n_draws) == (loglik.n_chains, loglik.n_draws)
        if columns is None or columns.ndim > 1 or not same_draws:
            raise InputError(
                f"In {tree.origin}, posterior_predictive/{match} is shaped "
                f"{predictive.variables[match].shape} and does not match the log-likelihood, "
                f"{group.variables[name].shape}. Predict every observation from every draw."
            )
        parts.append(replace(draws, fetch=picked(draws.fetch, columns), layout=loglik.layout))
    return join_variables(parts, tree.origin)


def _locate(tree: Tree, names: Names) -> tuple[Group, Names, bool]:
    """Return the group, its variables, and whether they are known to be a log-likelihood."""
    if tree.is_one_array and (root := tree.group("")):
        return root, choice.choose((), root.variables, tree.origin), True
    group = tree.group("log_likelihood")
    if group is not None and group.variables:
        chosen = choice.choose(names, group.variables, tree.origin, mixed=False)
        choice.check_scale_known(chosen, tree.origin)
        return group, chosen, True
    root = tree.group("")
    if root is not None and root.variables and not tree.name.startswith(choice.OTHER_GROUPS):
        chosen = choice.choose(names, root.variables, tree.origin)
        return root, chosen, bool(names) or tree.name == "log_likelihood"
    # PyMC3 kept it among the sampler's statistics, and Stan's may be left among the parameters.
    others = [g for g in (tree.group("sample_stats"), tree.group("posterior"), root) if g]
    for other in others:
        chosen = names or tuple(filter(choice.is_usual, other.variables))
        if chosen and all(name in other.variables for name in chosen):
            choice.check_named(chosen, other.variables, tree.origin)
            return other, choice.choose(names, chosen, tree.origin, mixed=False), True
    raise choice.none_found(tree.origin, (), "arviz")


def _summed(observed: Group | None, name: str) -> Finding | None:
    """Warn of a log-likelihood with one term, if the observed data have many values."""
    if observed is None or not observed.variables:
        return None
    match = _counterpart(observed, name)
    candidates = observed.variables.values() if match is None else [observed.variables[match]]
    size = max(math.prod(candidate.shape) for candidate in candidates)
    if size < 2:
        return None
    return Finding(
        "summed_likelihood",
        f"The log-likelihood has one term for {size:,} observed values. Leaving that out leaves "
        "only the prior, so the score estimates the marginal likelihood, and badly. Save a term "
        "for each value; for one multivariate normal or Student observation, use correlated.",
    )


def _with_sampler_findings(
    loglik: LogLik, tree: Tree, group: Group, observed: Group | None
) -> LogLik:
    statistics = tree.group("sample_stats")
    if (statistics is None or not statistics.variables) and _is_approximation(tree, observed):
        return replace(loglik, findings=(*loglik.findings, approximation_finding()))
    for statistic, array in statistics.variables.items() if statistics else ():
        per_chain = loglik.n_draws // loglik.n_chains
        if STEP_SIZE.fullmatch(statistic) and array.shape == (loglik.n_chains, per_chain):
            refuse_warm_up(array.load()[0], tree.origin)
    for holder in filter(None, (statistics, group, tree.group("posterior"))):
        name = divergence_flag(holder.variables)
        if name and math.prod(holder.variables[name].shape) <= limits.MAX_DRAWS:
            flags = holder.variables[name].load()
            n_warm_up = _warm_up_in(holder, name, tree.group("posterior") or group)
            return with_flags(loglik, flags[:, n_warm_up:] if n_warm_up else flags)
    return loglik


def _warm_up_in(statistics: Group, name: str, posterior: Group) -> int:
    """Count the draws at the start of the statistics that the posterior has dropped."""
    flags, draws = statistics.variables[name], next(iter(posterior.variables.values()), None)
    if draws is None:
        return 0
    if not flags.dims == draws.dims[:2] == ("chain", "draw"):
        return 0
    n_all, n_kept = flags.shape[1], draws.shape[1]
    every, kept = statistics.coordinate("draw", n_all), posterior.coordinate("draw", n_kept)
    if every is None or kept is None:
        return 0
    # ArviZ 0.x leaves the warm-up in CmdStanPy's statistics, and numbers both groups from 0.
    if statistics.library == "cmdstanpy" and np.array_equal(every[:n_kept], kept):
        return n_all - n_kept
    # A posterior that was cut by hand keeps its numbers. Draws that were thinned out still count.
    return int(np.argmax(every == kept[0]))


def _is_approximation(tree: Tree, observed: Group | None) -> bool:
    """Tell whether a tree without a sampler's statistics is from ADVI, Laplace or the like."""
    posterior = tree.group("posterior")
    if posterior is None or posterior.is_from_mcmc:
        return False
    if posterior.library == "numpyro":
        # Its variational draws lie along one dimension that was never stacked from chains.
        return any(
            array.dims[:1] == ("sample",) and posterior.coordinate("chain", array.shape[0]) is None
            for array in posterior.variables.values()
        )
    # Pathfinder leaves the library's name on the observed data only.
    library = posterior.library or (observed.library if observed else "")
    return library.startswith("pymc")


def sampling_dims(dims: tuple[str, ...]) -> tuple[str | None, str | None]:
    """Return the dimensions of the chains and of the draws. Without names, their places decide."""
    if _are_unnamed(dims) and len(dims) > 1:
        return (None, dims[0]) if len(dims) == 2 else (dims[0], dims[1])
    return _find_dim(dims, _CHAIN_DIMS), _find_dim(dims, _DRAW_DIMS)


def _are_unnamed(dims: tuple[str, ...]) -> bool:
    return dims == tuple(f"dim_{axis}" for axis in range(len(dims)))


def _read_variable(group: Group, name: str, origin: str) -> LogLik:
    array = group.variables[name]
    dims = array.dims
    if _are_unnamed(dims):
        sample_shape(array.shape, origin)
    chain, draw = sampling_dims(dims)
    if draw is None or len(set(dims)) < len(dims):
        raise InputError(
            f"{name or 'The array'} in {origin} has the dimensions ({choice.quoted(dims)}), "
            "so its draws cannot be found. Name the sampling dimensions 'chain' and 'draw'."
        )
    sample_axes = tuple(dims.index(dim) for dim in (chain, draw) if dim)
    data = array.open()
    loglik = by_axes(data, sample_axes, origin)
    if chain is None and (stacked := _unstacking(group, loglik.n_draws)):
        n_chains, rows = stacked
        fetch = reordered(loglik.fetch, rows, loglik.n_draws)
        loglik = replace(loglik, fetch=fetch, n_chains=n_chains, has_chains=True)
    axes = _axes(group, array, without=(chain, draw))
    return replace(
        loglik,
        layout=Layout((Variable(axes, name or None),)),
        only_total=not axes,
        findings=data.findings if isinstance(data, StoredArray) else (),
    )


def _find_dim(dims: tuple[str, ...], names: tuple[str, ...]) -> str | None:
    """Find a dimension in any case or plural, since a missed one would count as observations."""
    by_stem = {dim.lower().strip(".").removesuffix("s"): dim for dim in dims}
    found = (name if name in dims else by_stem[name] for name in names if name in by_stem)
    return next(found, None)


def _unstacking(group: Group, n_draws: int) -> tuple[int, Indices] | None:
    """For draws stacked in one dimension, return the number of chains and the order by chain.

    Return None if the chains are not recorded, or differ in length.
    """
    chain, draw = group.coordinate("chain", n_draws), group.coordinate("draw", n_draws)
    if chain is None or draw is None:
        return None
    _, owner, lengths = np.unique(chain, return_inverse=True, return_counts=True)
    return (len(lengths), np.lexsort((draw, owner))) if np.ptp(lengths) == 0 else None


def _axes(group: Group, array: NamedArray, without: Container[object] = ()) -> tuple[Axis, ...]:
    axes = []
    for dim, size in zip(array.dims, array.shape, strict=True):
        if dim not in without:
            coords = group.coordinate(dim, size)
            axes.append(Axis(size, dim, None if coords is None else as_coords(coords)))
    return tuple(axes)


def _counterpart(group: Group, name: str) -> str | None:
    """Return the same variable in another group. Stan's log_lik is not named after its data."""
    if name in group.variables:
        return name
    is_only_one = choice.is_usual(name) and len(group.variables) == 1
    return next(iter(group.variables)) if is_only_one else None


def _observed(group: Group | None, name: str, wanted: Variable) -> Array | None:
    match = None if group is None else _counterpart(group, name)
    if group is None or match is None or not wanted.axes:
        return None
    array = group.variables[match]
    if math.prod(array.shape) > 1000 * wanted.n_obs:
        return None
    columns = _matching_columns(Variable(_axes(group, array)), wanted)
    if columns is None:
        return None
    values = array.load().ravel()[columns]
    return values.astype(np.float64) if values.dtype.kind in "biuf" else None


def _matching_columns(stored: Variable, wanted: Variable) -> Indices | None:
    """Return where each wanted observation lies in `stored`: a row each if it has more axes."""
    names = [axis.name for axis in stored.axes]
    if all(axis.name in names for axis in wanted.axes):
        order = [names.index(axis.name) for axis in wanted.axes]
    elif stored.shape == wanted.shape and not any(axis.name in names for axis in wanted.axes):
        # Default dimension names, such as y_dim_0 and log_lik_dim_0.
        return np.arange(stored.n_obs)
    else:
        return None
    positions = np.arange(stored.n_obs).reshape(stored.shape)
    positions = np.moveaxis(positions, order, range(len(order)))
    for axis, (target, index) in enumerate(zip(wanted.axes, order, strict=True)):
        source = stored.axes[index]
        if source.coords is None or target.coords is None:
            if source.size != target.size:
                return None
        elif not np.array_equal(source.coords, target.coords):
            place = {label: position for position, label in enumerate(source.coords.tolist())}
            labels = target.coords.tolist()
            if len(place) < source.size or not all(label in place for label in labels):
                return None
            positions = positions.take([place[label] for label in labels], axis=axis)
    return positions.reshape(wanted.n_obs, -1) if len(names) > len(order) else positions.ravel()
