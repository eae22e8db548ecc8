"""A Stan program, with its data and draws, as a Model."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from heldout.core.types import Array, Floats
from heldout.labels.layout import Layout
from heldout.models.adapters.priors import TopLevelPrior
from heldout.models.adapters.simulator import Simulator
from heldout.models.adapters.stan.data import check_shapes, data_values, declared_data, read_data
from heldout.models.adapters.stan.derivation import derive
from heldout.models.adapters.stan.draws import Draws, read_draws, unmixed
from heldout.models.adapters.stan.engine import Data, Engine, StanError, sample, translated
from heldout.models.adapters.stan.likelihood import SOLVERS, StanLikelihood
from heldout.models.adapters.stan.outcomes import Outcomes
from heldout.models.adapters.stan.pieces import pieces_of
from heldout.models.adapters.stan.program import Program, cleaned
from heldout.models.adapters.stan.saved import SAVED, checked, unchecked
from heldout.models.capabilities import Evaluation
from heldout.models.model import Model
from heldout.results.description import sampled_by
from heldout.sources.loglik import Names
from heldout.sources.read import as_names
from heldout.sources.readers.choice import is_usual, quoted
from heldout.support.errors import InputError, concerning
from heldout.support.seeds import settled_seed
from heldout.support.wording import listing

_PROBES = 6


def from_stan(
    program: Any,
    data: Any = None,
    draws: Any = None,
    var: str | Sequence[str] | None = None,
    seed: int | None = None,
) -> "StanModel":
    """Return a Stan program as a Model. It needs no `log_lik`, and no C++ compiler.

    The terms of the likelihood are derived from the model block, and proved to add up to it. A
    program's own `log_lik` is held to the same proof.

    Args:
        program: a path, the code, a CmdStanModel, a BridgeStan model, or a CmdStanPy fit, which
            also supplies the draws, and the data if they were a file.
        data: a dict or a JSON file.
        draws: CmdStan's CSV files, a CmdStanPy or stanli fit, an ArviZ object or file, or a dict of
            name -> (chain, draw, ...). None samples four chains of 1,000.
        var: the log-likelihood variable, or the observed variables whose terms are to be derived.
        seed: for the sampling.
    """
    names, seed = as_names(var), None if seed is None else settled_seed(seed)
    if type(program).__module__.startswith("cmdstanpy") and not hasattr(program, "stan_file"):
        draws = program if draws is None else draws
        program, data = _of_fit(program, data)
    compiled = None
    if hasattr(program, "param_unconstrain"):
        compiled = Engine("", read_data(program.data or None), program)
        library = Path(program.lib_path)
        program = library.with_name(f"{library.stem.removesuffix('_model')}.stan")
        if not program.is_file():
            return _of_compiled(compiled, draws, names)
        data = compiled.data if data is None else data
    code, path = _source(getattr(program, "stan_file", program))
    name = path.stem if path else ""
    with concerning(str(path)) if path else nullcontext():
        parsed, posterior = _loaded(cleaned(code, path.parent if path else Path.cwd()), data)
        if compiled is not None:
            _check_compiled(compiled, posterior, _starts(parsed, posterior))
        likelihood = None
        if draws is not None:
            given = read_draws(draws, posterior, parsed.declared_in("parameters"))
        else:
            # A refusal should come before the sampling, but solvers go astray at random points.
            starts = _starts(parsed, posterior)
            if not SOLVERS.search(posterior.code):
                likelihood = _likelihood(parsed, names, posterior, starts)
            seed = settled_seed(seed)
            points, diverged = sample(posterior, seed, title=f"Sampling {name}")
            given = Draws(
                points, sampler="NUTS in stanli", findings=(diverged,) if diverged else ()
            )
        probes = _spread_over(given.points)
        if likelihood is None or likelihood.imbalance(posterior, probes):
            likelihood = _likelihood(parsed, names, posterior, probes)
        return StanModel(posterior, likelihood, given, parsed, name=name, seed=seed)


class StanModel(Model):
    """A Model whose `derived_program` is the user's, made to save the terms that are scored."""

    def __init__(
        self,
        posterior: Engine,
        likelihood: StanLikelihood,
        draws: Draws,
        program: Program | None,
        *,
        name: str = "",
        seed: int | None = None,
    ) -> None:
        names = [re.sub(r"\.(.*)", r"[\1]", one).replace(".", ", ") for one in posterior.names]
        values = posterior.constrain(draws.points.reshape(-1, posterior.dim))
        # Elements that are scored given the rest need a matrix inverted at each point.
        term_work = 20 + likelihood.layout.n_obs**2 / 60 if likelihood.is_joint else None
        super().__init__(
            draws=draws.points,
            n_obs=likelihood.layout.n_obs,
            log_density=posterior.log_density,
            log_lik=likelihood.log_lik,
            joint=likelihood.joint if likelihood.is_joint else None,
            gradient=posterior.gradient,
            log_prior=_top_level_prior(program, likelihood, posterior, draws.points),
            names=names,
            constrain=posterior.constrain,
            refit=likelihood.refit if likelihood.refitting else None,
            log_q=draws.log_q,
            weights=likelihood.weights,
            y=likelihood.y,
            trials=likelihood.trials,
            measure=likelihood.measure,
            name=name,
            description=replace(
                likelihood.description, sampler=sampled_by(draws.sampler, draws.points.shape)
            ),
            predictive=Simulator(likelihood.draw) if likelihood.drawing else None,
            layout=likelihood.layout,
            column=_DataColumn(program, posterior.data, likelihood.layout) if program else None,
            evaluation=Evaluation(thread_safe=True, all_terms_at_once=True, term_work=term_work),
            seed=seed,
            findings=(
                *draws.findings,
                *unmixed(values.reshape(*draws.points.shape[:2], -1), names),
                *likelihood.findings,
            ),
        )
        # The terms are computed by a program without the model block, which loads sooner.
        model = "\n".join(program.written("model")) + "\n" if program else ""
        self.derived_program = likelihood.terms.code.replace(
            "generated quantities {", model + "generated quantities {"
        )


@dataclass(frozen=True, eq=False)
class _LogPrior:
    """Stan's densities include the Jacobian, which is the density of an empty model block."""

    prior: Engine
    jacobian: Engine

    def __call__(self, points: Floats) -> Floats:
        return self.prior.log_density(points) - self.jacobian.log_density(points)


def _top_level_prior(
    program: Program | None, likelihood: StanLikelihood, posterior: Engine, points: Floats
) -> TopLevelPrior | None:
    if program is None:
        return None
    emptied: dict[str, list[str]] = {"model": []}
    if "jacobian" not in program.blocks["transformed parameters"].text:
        emptied["transformed parameters"] = []
    codes = likelihood.top_level, program.rewritten({}, emptied)
    owners = np.array([name.partition(".")[0] for name in posterior.stan.param_unc_names()])
    return TopLevelPrior(
        _LogPrior(*(Engine(code, posterior.data) for code in codes)),
        owners,
        partial(likelihood.log_lik, indices=np.arange(likelihood.layout.n_obs)),
        _spread_over(points),
    )


def _source(program: Any) -> tuple[str, Path | None]:
    if isinstance(program, str) and "{" in program:
        return program, None
    if not isinstance(program, str | PathLike):
        raise InputError(
            "program must be a .stan file, its code, a CmdStanModel that has its file, a CmdStanPy "
            f"fit or a BridgeStan model, not a {type(program).__name__}."
        )
    try:
        return Path(program).read_text(encoding="utf-8-sig", errors="replace"), Path(program)
    except OSError as error:
        raise InputError(f"The program {program} cannot be read: {error.strerror}.") from None


def _of_fit(fit: Any, data: Any) -> tuple[Path, Any]:
    """Return the program beside a CmdStanPy fit's executable, and its file of data."""
    run = getattr(fit, "runset", None) or getattr(fit, "_runset", None)
    settings = getattr(run, "_args", None)
    path = Path(getattr(settings, "model_exe", None) or "model").with_suffix(".stan")
    if settings is None or not path.is_file():
        raise InputError(
            "The fit does not lead to its program. Call from_stan(program, data, draws=fit)."
        )
    if data is None and settings.data and not Path(data := settings.data).is_file():
        raise InputError(
            "The fit's file of data is gone, as CmdStanPy keeps none for a dict. Pass data= as "
            "well."
        )
    return path, data


def _loaded(code: str, given: Any) -> tuple[Program, Engine]:
    translated(code)
    program = Program(code)
    for parameter, declared in program.declared_in("parameters").items():
        if declared.base == "unit_vector" or declared.base.startswith(("tuple", "complex")):
            raise InputError(
                f"The draws of {parameter!r} (line {program.declarations[parameter].line}) cannot "
                f"be moved, as it is a {declared.base}. Build it in transformed parameters from "
                "plain ones."
            )
    if re.search(r"_rng\s*\(", program.blocks["transformed data"].text):
        raise InputError(
            "The transformed data are random, so they cannot be made again. Pass them as data."
        )
    posterior = Engine(program.rewritten({}), declared_data(program, read_data(given)))
    try:
        if posterior.dim == 0:
            raise InputError("The program has no parameters, and so no posterior.")
    except StanError as error:
        reason = _located(program, str(error))
        raise InputError(f"Stan rejects the data: {reason}.") from None
    check_shapes(program, posterior.data)
    return program, posterior


def _located(program: Program, reason: str) -> str:
    """Add the line of the variable or the distribution that stanli names, since it gives none."""
    reason = reason.rstrip(".!")
    named = re.search(r"(?:variable(?: name=|:? )|^)(\w+)(?=[;,[]|$| is )", reason)
    if named and named[1] in program.declarations:
        return f"{named[1]!r} (line {program.declarations[named[1]].line}): {reason}"
    called = (one for one in pieces_of(program) if reason.startswith(f"{one.expr.text}:"))
    lines = [str(line) for line in sorted({piece.line for piece in called})]
    return f"{reason} (line {listing(lines, 'or')})" if lines else reason


def _likelihood(
    program: Program, names: Names, posterior: Engine, points: Floats
) -> StanLikelihood:
    """Check the program's own log-likelihood, or derive one if it has none or var says so."""
    outcomes, saved = Outcomes(program), program.declared_in(*SAVED)
    names = names or tuple(one for one, its in saved.items() if is_usual(one) and its.sizes)[:1]
    if names and set(names) <= set(saved):
        return checked(outcomes, names, posterior, points)
    return derive(outcomes, outcomes.chosen(names), posterior, points)


def _starts(program: Program, posterior: Engine) -> Floats:
    """Return a few random points of positive density, at which to prove the terms."""
    rng = np.random.default_rng(0)
    for reach in (0.5, 2.0):
        points = rng.uniform(-reach, reach, (20 * _PROBES, posterior.dim))
        if len(possible := points[np.isfinite(posterior.log_density(points))]) >= _PROBES:
            return possible[:_PROBES]
    reason = next(filter(None, map(posterior.complaint, points)), "The density is zero")
    raise InputError(
        f"Stan finds no point from which to sample. {_located(program, reason)}. Check the data "
        "and the parameters' bounds, or pass draws=."
    )


def _spread_over(points: Floats) -> Floats:
    flat = points.reshape(-1, points.shape[-1])
    return flat[np.linspace(0, len(flat) - 1, 2 * _PROBES, dtype=np.intp)]


def _check_compiled(compiled: Engine, posterior: Engine, points: Floats) -> None:
    is_same = compiled.names == posterior.names
    if is_same:
        theirs = compiled.log_density(compiled.unconstrain(posterior.constrain(points)))
        is_same = (
            np.ptp(theirs - posterior.log_density(points)) <= 1e-3 + 1e-6 * np.abs(theirs).max()
        )
    if not is_same:
        raise InputError(
            "The BridgeStan model has another density than this program and data. Compile it again."
        )


def _of_compiled(compiled: Engine, draws: Any, names: Names) -> StanModel:
    """Return a BridgeStan model without its program, which can only be asked for what it saves."""
    likelihood = unchecked(compiled, names)
    if draws is None:
        raise InputError(
            "A BridgeStan model cannot be sampled without its .stan file. Pass draws=, or the "
            "program."
        )
    return StanModel(compiled, likelihood, read_draws(draws, compiled, {}), None)


@dataclass(frozen=True, eq=False)
class _DataColumn:
    """The value of a variable of the data for each observation, as `by=` needs it."""

    program: Program
    data: Data
    layout: Layout

    def __call__(self, name: str) -> Array:
        known = self.program.declared_in("data", "transformed data")
        if name not in known:
            raise InputError(f"The program's data have no {name!r}. They have {quoted(known)}.")
        values, parts = data_values(self.program, self.data, name), []
        for variable in self.layout.variables:
            if not values.ndim or values.shape != variable.shape[: values.ndim]:
                raise InputError(
                    f"{name!r} is shaped {values.shape}, so it has no value for each element of "
                    f"{variable.name!r}, which is shaped {variable.shape}."
                )
            parts.append(values[variable.positions(np.arange(variable.n_obs))[: values.ndim]])
        return np.concatenate(parts)
