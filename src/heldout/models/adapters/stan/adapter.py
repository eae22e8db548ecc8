"""The adapter for Stan programs, `heldout.from_stan`."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

from heldout.core.types import Floats
from heldout.models.adapters.points import probed
from heldout.models.adapters.stan.analysis.outcomes import Outcomes
from heldout.models.adapters.stan.likelihood.derivation import Derivation, NeedsDraws
from heldout.models.adapters.stan.likelihood.likelihood import SOLVERS, StanLikelihood
from heldout.models.adapters.stan.likelihood.saved import SAVED, checked_log_lik, unchecked_log_lik
from heldout.models.adapters.stan.loading import check_compiled, load, random_points
from heldout.models.adapters.stan.model import StanModel
from heldout.models.adapters.stan.running.draws import read_draws
from heldout.models.adapters.stan.running.engine import Engine
from heldout.models.adapters.stan.running.inputs import inputs_of
from heldout.models.adapters.stan.running.sampling import sample
from heldout.sources.loglik import Names
from heldout.sources.read import as_names
from heldout.sources.readers.choice import is_usual
from heldout.support.errors import InputError, concerning
from heldout.support.progress import waiting, working
from heldout.support.seeds import settled_seed

_PROBES = 12


@working("Running Stan")
def from_stan(
    program: Any,
    data: Any = None,
    draws: Any = None,
    var: str | Sequence[str] | None = None,
    seed: int | None = None,
) -> StanModel:
    """Return a Stan program as a Model. It needs no `log_lik`, and no C++ compiler.

    The terms of the likelihood are derived from the model block, and proved to add up to it and
    to be densities of their observations. A program's own `log_lik` is held to the same proof.

    Args:
        program: a path, the code, a CmdStanModel, a BridgeStan model, or a CmdStanPy fit, which
            also supplies the draws, and the data if they were a file.
        data: a dict or a JSON file.
        draws: CmdStan's CSV files, a CmdStanPy or stanli fit, an ArviZ object or file, or a dict of
            name -> (chain, draw, ...). None samples four chains of 1,000, and samples again with
            more care if they diverge or mix poorly.
        var: the log-likelihood variable, or the observed variables whose terms are to be derived.
        seed: for the sampling.
    """
    names, seed = as_names(var), None if seed is None else settled_seed(seed)
    source, data, draws, compiled = inputs_of(program, data, draws)
    if source is None:
        assert compiled is not None
        return _of_compiled(compiled, draws, names)
    name = source.path.stem if source.path else ""
    naming = concerning(str(source.path)) if source.path else nullcontext()
    with naming, waiting(f"Preparing {name or 'the program'}"):
        parsed, posterior = load(source, data)
        if compiled is not None:
            check_compiled(compiled, posterior, random_points(parsed, posterior))
        outcomes = Outcomes(parsed)
        likelihood: StanLikelihood | None = None

        def proved_at(points: Floats) -> StanLikelihood:
            nonlocal likelihood
            probes = probed(points, _PROBES)
            if likelihood is None or not likelihood.adds_up(posterior, probes):
                likelihood = _likelihood(Derivation(outcomes, posterior, probes, True), names)
            return likelihood

        if draws is not None:
            given = read_draws(draws, posterior, parsed)
        else:
            # A refusal should come before the sampling, but solvers go astray at random points.
            starts = random_points(parsed, posterior)
            if not SOLVERS.search(posterior.code):
                with suppress(NeedsDraws):
                    likelihood = _likelihood(Derivation(outcomes, posterior, starts, False), names)
            seed = settled_seed(seed)
            given = sample(
                posterior,
                seed,
                title=f"Sampling {name}",
                is_settled=lambda points: proved_at(points).has_converged(posterior, points),
            )
        return StanModel(posterior, proved_at(given.points), given, parsed, name=name, seed=seed)


def _likelihood(derivation: Derivation, names: Names) -> StanLikelihood:
    """Check the program's own log-likelihood, or derive one if it has none or var says so."""
    saved = derivation.outcomes.program.declared_in(*SAVED)
    names = names or tuple(one for one, its in saved.items() if is_usual(one) and its.sizes)[:1]
    if names and set(names) <= set(saved):
        return checked_log_lik(derivation, names)
    return derivation.chosen(names)


def _of_compiled(compiled: Engine, draws: Any, names: Names) -> StanModel:
    """Return a BridgeStan model without its program, which can only be asked for what it saves."""
    likelihood = unchecked_log_lik(compiled, names)
    if draws is None:
        raise InputError(
            "A BridgeStan model cannot be sampled without its .stan file. Pass draws=, or the "
            "program."
        )
    return StanModel(compiled, likelihood, read_draws(draws, compiled, None), None)
