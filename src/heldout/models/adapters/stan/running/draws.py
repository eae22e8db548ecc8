"""Draws from any Stan output, on the unconstrained scale, checked against the program."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from heldout.core.smoothing import FEWEST_DRAWS
from heldout.core.types import Array, Floats
from heldout.models.adapters.stan.language.program import Program
from heldout.models.adapters.stan.running.engine import Engine
from heldout.models.adapters.stan.running.failures import why_rejected
from heldout.models.adapters.stan.running.recovery import recovered
from heldout.models.adapters.stan.running.rounding import RoundedDraws, rounding_intervals
from heldout.results.finding import Finding
from heldout.sources.formats import format_of
from heldout.sources.loglik import LogLik
from heldout.sources.paths import find_files, names_files
from heldout.sources.read import read_variables
from heldout.sources.readers.arviz import labelled, xarrays
from heldout.sources.sampler_findings import divergence_finding, flags_in, n_warm_up
from heldout.support.errors import InputError

# In SDs of the gradient. With an effective sample of 100, its mean is then 5 errors from zero.
_LARGEST_MEAN_SLOPE = 0.5
# The effect of rounding is measured at this many draws, and this many times at each.
_CHECKED_DRAWS, _ALTERNATIVES = 200, 4
# A normal error exceeds this multiple of the largest of four others about once in 500 times.
_ROUNDING_MARGIN = 5
# For a normal mean stored with too few digits, the elpd moved about as far as the log density did.
_LARGEST_ROUNDING_EFFECT = 0.25
_REMEDY = "Pass the program and the data that the draws were sampled with."


@dataclass(frozen=True)
class Draws:
    """A program's posterior draws, with what is known of their quality."""

    points: Floats
    """The unconstrained draws, as (chain, draw, dim)."""
    log_q: Floats | None = None
    """If they come from an approximation, its log density at each draw."""
    findings: tuple[Finding | None, ...] = ()
    sampler: str = "a separate run"
    tried: str = ""
    """If heldout made these draws only after others had failed, a sentence that says so."""
    adapt_delta: float = 0.8
    """The target acceptance rate that heldout's sampler needed, at which refits then start."""
    is_settled: bool | None = None
    """Whether the likelihood's terms have converged, if the sampler had to find that out."""


@dataclass(frozen=True)
class _Output:
    """What a sampler's output holds, in any format."""

    values: Mapping[str, Any]
    """Each parameter's draws, shaped (chain, draw, *its shape)."""
    recorded: Any = None
    """The log density that the sampler recorded at each draw, if it did."""
    log_correction: Floats | None = None
    """For an approximation, the log of the posterior's density over its own, at each draw."""
    findings: tuple[Finding, ...] = ()


def read_draws(source: Any, posterior: Engine, program: Program | None) -> Draws:
    """Read draws, put them on the unconstrained scale, and check that they are this posterior's.

    `program` is None for a compiled model without its text.
    """
    shapes = posterior.shapes
    try:
        output = _read(source, tuple(shapes))
    except InputError as error:
        raise InputError(f"The parameters cannot be read from the draws. {error}") from error
    given = output.values
    # Only the sampler's own record of the density can prove a recovery right.
    if program is not None and "lp__" in given and not set(shapes) <= set(given):
        given = {**given, **recovered(given, program, posterior)}
    columns = [_columns(one, given, shape) for one, shape in shapes.items()]
    if len({part.shape[:2] for part in columns}) > 1:
        raise InputError("The parameters differ in their numbers of chains or draws.")
    values = np.concatenate(columns, axis=2)
    stored = RoundedDraws(values.reshape(-1, values.shape[2]), posterior, program)
    flat, was_moved = stored.unconstrained()
    density = posterior.log_density(flat)
    if len(impossible := np.flatnonzero(~np.isfinite(density + flat.sum(axis=1)))):
        chain, draw = divmod(impossible[0], values.shape[1])
        raise InputError(
            f"The program rules out draw {draw + 1} of chain {chain + 1}: "
            f"{_why_impossible(flat[impossible[0]], posterior, program)}. {_REMEDY}"
        )
    checked = _draws_to_check(was_moved)
    alternatives = [stored.alternatives(checked) for _ in range(_ALTERNATIVES)]
    findings = (*output.findings, _too_few_digits(flat[checked], alternatives, posterior, program))
    points = flat.reshape(*values.shape[:2], -1)
    is_approximate = any(finding.code == "approximate_posterior" for finding in output.findings)
    if output.recorded is not None and not is_approximate:
        changes = _changes(posterior.log_density, flat[checked], alternatives)
        # A draw on a bound may have been much closer to it than any of its alternatives are. Under
        # a beta(0.1, 0.1) prior, the log of its distance varies ten times as much as theirs.
        changes[:, was_moved[checked]] *= 10
        _check_recorded(np.ravel(output.recorded), density, checked, changes.max(axis=0))
    elif output.log_correction is None and not is_approximate:
        findings += (_off_centre(flat, posterior),)
    if output.log_correction is None:
        return Draws(points, None, findings)
    return Draws(points, (density - output.log_correction).reshape(points.shape[:2]), findings)


def _why_impossible(point: Floats, posterior: Engine, program: Program | None) -> str:
    if not np.isfinite(point).all():
        return "it breaks a parameter's constraint"
    if not (reason := posterior.complaint(point)):
        return "its density is zero"
    return why_rejected(program, posterior, point) if program else reason


def _read(source: Any, names: tuple[str, ...]) -> _Output:
    """Read these parameters, and the sampler's own records, from any source of draws."""
    if type(source).__module__.startswith("stanli"):
        source = _after_warm_up(source)
    if type(source).__module__.startswith(("xarray", "arviz", "datatree")):
        with xarrays.open_tree(source) as tree:
            return _of_tree(tree, names)
    if isinstance(source, Mapping):
        diverged = None if (flags := flags_in(source)) is None else divergence_finding(flags)
        return _Output(source, source.get("lp__"), findings=(diverged,) if diverged else ())
    paths = find_files(source) if names_files(source) else []
    if len(paths) == 1 and (kind := format_of(paths[0])).has_groups:
        with kind.load().open_tree(paths[0]) as tree:
            return _of_tree(tree, names)
    loglik = read_variables(source, names)
    # An approximation records the model's density as log_p__.
    for recorded in ("log_p__", "lp__"):
        with suppress(InputError):
            return _of_loglik(loglik, read_variables(source, (recorded,)).to_numpy()[..., 0])
    return _of_loglik(loglik, None)


def _after_warm_up(fit: Any) -> dict[str, Floats]:
    """Return the arrays of stanli's fit as (chain, draw, ...), without any saved warm-up."""
    arrays = {
        one: fit[one].reshape(fit.n_chains, -1) for one in ("lp__", "divergent__", "stepsize__")
    }
    arrays |= {one: fit.draws(one) for one in fit.variables}
    start = max(map(n_warm_up, arrays.pop("stepsize__")))
    return {name: values[:, start:] for name, values in arrays.items()}


def _of_tree(tree: labelled.Tree, names: tuple[str, ...]) -> _Output:
    """Read ArviZ's groups, with the posterior in place of any log-likelihood."""
    statistics = tree.group("sample_stats")
    groups = {"": tree.group("posterior") or tree.group(""), "sample_stats": statistics}
    loglik = labelled.read_tree(labelled.Tree(tree.origin, groups.get), names)
    recorded = statistics.variables.get("lp") if statistics else None
    # From CmdStanPy, ArviZ 0.x leaves any saved warm-up at the start of the statistics.
    n_kept = loglik.n_draws // loglik.n_chains
    return _of_loglik(loglik, recorded.load()[..., -n_kept:] if recorded else None)


def _of_loglik(loglik: LogLik, recorded: Any) -> _Output:
    """Split into parameters what a reader has returned as one table of "observations"."""
    parts = np.split(loglik.to_numpy(), loglik.layout.starts[1:-1], axis=2)
    values = {
        str(variable.name): part.reshape(*part.shape[:2], *variable.shape)
        for variable, part in zip(loglik.layout.variables, parts, strict=True)
        if variable.cells is None
    }
    return _Output(values, recorded, loglik.log_correction, loglik.findings)


def _columns(name: str, given: Mapping[str, Any], shape: tuple[int, ...]) -> Floats:
    """Return a parameter's draws in Stan's order, as (chain, draw, element)."""
    if name not in given:
        raise InputError(f"The draws lack the parameter {name!r}, or part of it. {_REMEDY}")
    values = np.asarray(given[name])
    if values.ndim < 2 or values.shape[2:] != shape or values.dtype.kind not in "iuf":
        due = ", ".join(["chain", "draw", *map(str, shape)])
        raise InputError(
            f"The draws of {name!r} are {values.dtype} shaped {values.shape}, where the program "
            f"needs numbers shaped ({due}). {_REMEDY}"
        )
    return values.astype(np.float64).reshape(*values.shape[:2], -1, order="F")


def _draws_to_check(was_moved: Array) -> Array:
    """Return evenly spaced draws, leaving out those on a boundary if a tenth or more remain."""
    draws = np.arange(len(was_moved)) if was_moved.mean() > 0.9 else np.flatnonzero(~was_moved)
    return draws[:: -(-len(draws) // _CHECKED_DRAWS)]


def _changes(
    log_density: Callable[[Floats], Floats], points: Floats, alternatives: list[Floats]
) -> Floats:
    """Return how far each alternative's log density is from its draw's, or 0 if it has none."""
    with np.errstate(invalid="ignore"):
        changes = np.abs([log_density(one) for one in alternatives] - log_density(points))
    return np.nan_to_num(changes, posinf=0)


def _too_few_digits(
    points: Floats, alternatives: list[Floats], posterior: Engine, program: Program | None
) -> Finding | None:
    """Doubt draws whose rounding is coarse beside the posterior's spread, as a date's may be."""
    effect = np.median(_changes(posterior.log_density, points, alternatives))
    if effect > _LARGEST_ROUNDING_EFFECT and program is not None:
        # Near a bound, rounding moves the Jacobian a great deal, but that is in no score.
        emptied: dict[str, list[str]] = {"transformed parameters": [], "model": []}
        jacobian = Engine(program.rewritten({}, emptied), posterior.data)
        effect = np.median(
            _changes(
                lambda x: posterior.log_density(x) - jacobian.log_density(x), points, alternatives
            )
        )
    if effect <= _LARGEST_ROUNDING_EFFECT:
        return None
    return Finding(
        "rounded_draws",
        "The draws have too few digits for this posterior: their rounding alone moves the log "
        f"density by about {effect:.2g}. Sample again with sig_figs=12, or centre the parameters "
        "that are large beside their SD.",
    )


def _check_recorded(recorded: Floats, density: Floats, checked: Array, rounding: Floats) -> None:
    """Refuse the draws if the density at the `checked` ones is not their lp__, up to a constant.

    `rounding` is how far the rounding of each of those draws can move its log density.
    """
    if recorded.shape != density.shape:
        raise InputError(
            f"lp__ has {recorded.size:,} values for {density.size:,} draws. Give one for each draw."
        )
    recorded, density = recorded[checked], density[checked]
    # Versions of Stan drop different constants.
    gaps = np.abs(density - recorded - np.median(density - recorded))
    low, high = rounding_intervals(recorded.astype(np.float64)[:, None])
    # The first term is for solvers, whose results differ a little between versions.
    allowed = 1e-3 + np.max(high - low) + _ROUNDING_MARGIN * (rounding + np.median(rounding))
    if np.mean(gaps <= allowed) < 0.95:
        raise InputError(
            "The program's log density at these draws is not the lp__ that the sampler recorded: "
            f"they differ by up to {gaps.max():.3g} beyond a constant, so the "
            f"draws are from another program or other data. {_REMEDY}"
        )


def _off_centre(points: Floats, posterior: Engine) -> Finding | None:
    """Doubt draws over which the log density's gradient does not average zero.

    It does over the true posterior, so this checks draws that have no lp__.
    """
    if len(points) < FEWEST_DRAWS:
        return None
    slopes = posterior.gradient(points[:: -(-len(points) // 1000)])
    if (np.abs(slopes.mean(axis=0)) <= _LARGEST_MEAN_SLOPE * slopes.std(axis=0)).all():
        return None
    return Finding(
        "not_converged",
        "The draws are not centred on this program's posterior, and have no lp__ to be "
        f"checked against. {_REMEDY}",
    )
