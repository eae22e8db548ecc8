"""Terms added straight to a model's log density, by pymc.Potential or numpyro.factor.

Each is scored, or is part of the prior, or is named in a finding that casts doubt.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from heldout.core.types import Array, Floats
from heldout.labels.layout import Axis
from heldout.models.adapters.observed import ScoredLikelihood, ScoredVariable
from heldout.models.adapters.totals import holds_total
from heldout.results.finding import Finding
from heldout.sources.readers.choice import quoted
from heldout.support.errors import InputError

_MOST_BOUNDS = 40


class ProbedLaw(NamedTuple):
    """This is an observed variable's distribution at the probed draws. Few models evaluate it."""

    log_lik: Callable[[], Floats]
    """It returns the variable's terms, as (draw, ...)."""
    cdf: Callable[[float], Floats]
    """It returns the first observation's distribution function at a bound as (draw,), or NaNs."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Potential:
    """This is what is known of one such term."""

    name: str
    axes: tuple[Axis, ...]
    probes: Floats
    """These are its unweighted values at a few draws, as (draw, ...)."""
    weights: Floats
    constants: Sequence[Array]
    """These are all the fixed numbers and arrays that go into it."""
    operations: Collection[str]
    """These name the functions that compute it."""
    parameter_lengths: Collection[int]
    """The parameters that go into it have axes of these lengths."""

    def reads_data(self, observed: Collection[ScoredVariable]) -> bool:
        """Tell whether it seems to be a part of the likelihood, and not of the prior."""
        observed_lengths = {length for one in observed for length in one.seen.shape}
        # An array with only the axes of the parameters is taken for a penalty matrix.
        own = set(self.parameter_lengths) - observed_lengths | {1}
        if any(not set(array.shape) <= own for array in self.constants):
            return True
        return any(map(self._belongs_with, observed))

    def _belongs_with(self, observed: ScoredVariable) -> bool:
        # A Jacobian of residuals reads nothing but parameters.
        if observed.is_residual and np.ptp(self.probes, axis=0).any():
            return True
        # A term that is repeated over a plate holds the number of its values.
        constants = [*self.constants, np.array(self.probes[0].size)]
        return holds_total(
            constants, self.operations, self.parameter_lengths, y=observed.y, n_obs=observed.n_obs
        )

    def tail_count(self, laws: Iterable[ProbedLaw]) -> int:
        """Return m, if this is m times the log probability that an observation is in an interval.

        Then m observations were censored, or -m were truncated. Single numbers are all that such
        a term reads, so nothing else tells it from a penalty. Otherwise the count is 0.
        """
        totals = (self.weights * self.probes).reshape(len(self.probes), -1).sum(axis=1)
        if np.ptp(totals) == 0:
            return 0
        numbers = [float(array.flat[0]) for array in self.constants if array.size]
        finite = [sign * number for number in numbers if np.isfinite(number) for sign in (1, -1)]
        bounds = sorted(list(dict.fromkeys([0.0, *finite]))[:_MOST_BOUNDS])
        allowed = 1e-3 * np.ptp(totals) + 1e-6 * np.abs(totals)
        for _, cdf in laws:
            for low, high in itertools.combinations(
                [np.zeros(1), *map(cdf, bounds), np.ones(1)], 2
            ):
                with np.errstate(all="ignore"):
                    log_mass = np.log(high - low)
                    count = np.round(totals[0] / log_mass[0])
                    if (np.abs(totals - count * log_mass) <= allowed).all():
                        return int(count)
        return 0


def account_for(
    observed: Mapping[str, ScoredVariable],
    potentials: Mapping[str, Potential],
    laws: Mapping[str, ProbedLaw],
    names: Sequence[str],
    prior_terms: str | Sequence[str],
) -> tuple[ScoredLikelihood, Finding | None]:
    """Return the named terms' likelihood, and a doubt about any other potential that reads data."""
    declared = [prior_terms] if isinstance(prior_terms, str) else list(prior_terms)
    if unknown := [name for name in declared if name not in potentials or name in names]:
        raise InputError(
            f"prior_terms names {quoted(unknown)}, but it takes only potentials or factors of the "
            "model that var= does not name."
        )
    scored = {name: observed.get(name) for name in names}
    # Truncation constants come last, since they may belong to another potential.
    named = sorted((potentials[name] for name in names if name in potentials), key=_is_positive)
    for potential in named:
        count = potential.tail_count(laws.values()) if potential.probes[0].size == 1 else 0
        for name, one in scored.items():
            if one and (amended := _amended(one, laws.get(name), potential, count)):
                scored[name] = amended
                break
        else:
            scored[potential.name] = _as_observations(potential, count, observed.values())

    unscored = [
        name
        for name, potential in potentials.items()
        if name not in (*names, *declared)
        and (potential.reads_data(observed.values()) or potential.tail_count(laws.values()))
    ]
    likelihood = ScoredLikelihood([one for one in scored.values() if one is not None])
    return likelihood, _unscored_finding(unscored, names) if unscored else None


def _is_positive(potential: Potential) -> bool:
    return bool((potential.probes >= 0).all())


def _is_normaliser(potential: Potential, law: ProbedLaw | None) -> bool:
    """Tell a normalising constant for each row from further observations.

    That of a truncation is minus a log probability, and so is never negative. Any other is known
    only if it is the same in every row, and is not the probability of censoring.
    """
    if _is_positive(potential):
        return True
    rows = potential.probes.reshape(len(potential.probes), -1)
    return law is not None and not np.ptp(rows, axis=1).any() and not potential.tail_count([law])


def _amended(
    observed: ScoredVariable, law: ProbedLaw | None, potential: Potential, count: int
) -> ScoredVariable | None:
    """Return the variable with the potential in it, if that only corrects its values' density."""
    weights, probes = potential.weights, potential.probes
    if observed.dependent:
        return None
    if count == -observed.n_obs and (observed.weights == 1).all():
        share = weights.item() / observed.n_obs
        return replace(observed, shares={**observed.shares, potential.name: share})
    if probes.shape[1:] != observed.seen.shape or (weights * probes)[:, ~observed.seen].any():
        return None

    if law is not None:
        # A multiple of the variable's own terms changes their weights.
        with np.errstate(all="ignore"):
            multiples = np.where(observed.seen, weights * probes / law.log_lik(), 0)
        if np.allclose(multiples, multiples[0], rtol=1e-6):
            return replace(observed, weights=np.maximum(observed.weights + multiples[0], 0))
    # A Jacobian makes the density that of another response, and varies only if the values do.
    jacobian = observed.is_residual or bool((probes == probes[0]).all())
    alike = np.array_equal(observed.at_seen(weights), observed.at_seen(observed.weights))
    if alike and (jacobian or _is_normaliser(potential, law)):
        shares = {**observed.shares, potential.name: 1.0}
        return replace(observed, shares=shares, y=None if jacobian else observed.y)
    return None


def _as_observations(
    potential: Potential, count: int, observed: Collection[ScoredVariable]
) -> ScoredVariable:
    """Make a variable of a potential that amends none. `count` is its `tail_count`."""
    name = potential.name
    if count > 0:
        share, seen = potential.weights.item() / count, np.ones(count, dtype=bool)
        return ScoredVariable(
            name=name, axes=(Axis(count),), seen=seen, shares={name: share}, weights=np.ones(())
        )
    if count < 0 or (potential.probes[0].size == 1 and potential.reads_data(observed)):
        raise InputError(
            f"{name!r} is one number for many observations, so none can be left out of it. Give "
            "it a value per observation."
        )
    # A potential has no mask: it holds 0 for the rows that belong to another term.
    seen = np.asarray((potential.weights * potential.probes).any(axis=0))
    return ScoredVariable(
        name=name, axes=potential.axes, seen=seen, shares={name: 1.0}, weights=potential.weights
    )


def _unscored_finding(unscored: Sequence[str], names: Sequence[str]) -> Finding:
    return Finding(
        "unscored_term",
        f"The model's density reads data in {quoted(unscored)}, which the score leaves out. For "
        f"observations or a truncation constant, give the adapter var={[*names, *unscored]}. For "
        f"a part of the prior, give it prior_terms={list(unscored)}.",
    )
