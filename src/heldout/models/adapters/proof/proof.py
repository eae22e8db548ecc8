"""Proving all of an outcome's terms, from as few of them as will do."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from heldout.core.types import Flags, Floats, Indices
from heldout.models.adapters.proof.outcome import N_DRAWS, Outcome, Terms
from heldout.models.adapters.proof.profiles import Profile, jumps, nudged
from heldout.models.adapters.proof.readings import Readings
from heldout.models.adapters.proof.result import Proof

# Moving many rows at once costs a program no more than moving one. This bounds the memory.
_TOGETHER = 500
# Rows that must be moved one by one each cost as much as all the rest together.
_ONE_BY_ONE, _MOST_ONE_BY_ONE = 4, 60
# With 5 quantiles the nodes fall in any component with a tenth of the data, and with 40 in all.
_FEW_QUANTILES, _MANY_QUANTILES = 5, 40

Factor = Callable[[Floats, Indices], Floats]
"""Such a function gives the log of a factor of the density, for some values of some rows."""


class _Attempt(NamedTuple):
    """One way to move the rows, and any factor to give their terms."""

    is_together: bool
    within: tuple[float, float]
    n_quantiles: int = _FEW_QUANTILES
    exactly: bool = False
    factor: Factor | None = None


def prove(
    outcome: Outcome, *, quickly: bool = False, with_factors: bool = True, alone: bool = True
) -> Proof:
    """Integrate the outcome's terms, and return their dropped constants and their measures.

    With `quickly` the rows are not moved one by one if that can be helped, as suits a guess that is
    often wrong. `with_factors` allows a factor such as 1/y to be restored.
    `alone` says that the model has no other observations.
    """
    n_obs, kinds = len(outcome.y), _kinds(outcome)
    proof = Proof(np.full(n_obs, np.nan), np.zeros(n_obs, dtype=bool))
    for attempt in _attempts(outcome, quickly, with_factors):
        if proof.holds:
            break
        totals = _examine(outcome, kinds, attempt, proof)
        if totals is not None and attempt.factor is None:
            proof = replace(proof, totals=totals)
    if alone and proof.is_mass.all() and not np.any(outcome.censored):
        # A density that lacks its normalising constant can look like a probability of censoring,
        # as exp(-rate * y) does. That is far likelier than data in which all are censored.
        proof.constants[:] = np.nan
    return replace(proof, is_mass=proof.is_mass | outcome.discrete)


def _attempts(outcome: Outcome, quickly: bool, with_factors: bool) -> Iterator[_Attempt]:
    """Yield the ways to examine the rows, the cheapest first."""
    y, whole_line = outcome.y, (-np.inf, np.inf)
    is_together = not outcome.is_lagged
    if outcome.discrete and np.ptp(y) < 16:
        # A few categories need only a few evaluations.
        yield _Attempt(is_together, (y.min(), y.max()), exactly=True)
    elif np.isfinite(declared := (np.min(outcome.low), np.max(outcome.high))).all():
        # Outside its declared range a term may do anything, as an angle's repeats for ever.
        low, high = nudged(np.array(declared), np.array([-2.0, 2.0]))
        yield _Attempt(is_together, (low, high))
    usual = _Attempt(is_together, outcome.accepted_range() if is_together else whole_line)
    yield usual
    if with_factors:
        yield from (usual._replace(factor=factor) for factor in _usual_factors(outcome))
    # If no count is rejected, moving counts one by one would only give the same sums again.
    is_repeat = outcome.discrete and usual.within[0] <= 0 and usual.within[1] == np.inf
    if not quickly and not is_repeat:
        yield _Attempt(False, whole_line, _MANY_QUANTILES)


def _usual_factors(outcome: Outcome) -> Iterator[Factor]:
    """Yield the factors that hold no parameter, and so are often left out of a density by hand.

    They are the lognormal's 1/y, the Poisson's 1/y!, and the binomial coefficient.
    """
    from scipy.special import gammaln

    def binomial(trials: Floats, y: Floats, rows: Indices) -> Floats:
        return gammaln(trials[rows] + 1) - gammaln(y + 1) - gammaln(trials[rows] - y + 1)

    if outcome.y.min() < 0:
        return
    if not outcome.discrete:
        yield lambda y, _: -np.log(np.where(y == 0, 1, y))
        return
    yield lambda y, _: -gammaln(y + 1)
    for number in outcome.numbers:
        trials = np.broadcast_to(number, outcome.y.shape)
        if (outcome.y <= trials).all() and trials.max() < outcome.reach and not (trials % 1).any():
            yield partial(binomial, trials)


def _examine(outcome: Outcome, kinds: Indices, attempt: _Attempt, proof: Proof) -> Floats | None:
    """Enter in the proof each kind of row that this attempt proves. Return a failed row's totals.

    Rows are examined a batch at a time. Where a kind's batch all have one constant and one measure,
    the rest of that kind are given the same.
    """
    constants, is_mass = proof.constants.copy(), proof.is_mass.copy()
    waiting = np.random.default_rng(0).permutation(proof.failed)
    # The least and the greatest of each kind go first, so that a range must cover all the data.
    by_value = waiting[np.lexsort((outcome.y[waiting], kinds[waiting]))]
    steps = np.diff(kinds[by_value], prepend=-1, append=-1) != 0
    ends = by_value[steps[:-1] | steps[1:]]
    waiting = np.r_[ends, waiting[~np.isin(waiting, ends)]]
    totals, n_batches = None, 0
    n_rows = _TOGETHER if attempt.is_together else _ONE_BY_ONE
    while len(waiting):
        each = [waiting[kinds[waiting] == kind] for kind in np.unique(kinds[waiting])]
        rows = np.concatenate([own[:n_rows] for own in each])
        readings = _read(outcome, rows, kinds[rows], attempt)
        constants[rows], is_mass[rows] = readings.constants, readings.is_mass
        n_batches += 1
        done = [rows]
        for own in each:
            seen = own[:n_rows]
            errors = readings.errors[np.isin(rows, seen)]
            is_uniform = np.ptp(constants[seen]) <= 1e-6 + 2 * errors.max() and (
                is_mass[seen].all() or not is_mass[seen].any()
            )
            is_hopeless = not attempt.is_together and len(own) > _MOST_ONE_BY_ONE
            if is_uniform and n_batches == 1:
                constants[own], is_mass[own] = np.median(constants[seen]), is_mass[seen[0]]
                done.append(own)
            elif np.isnan(constants[seen]).any() or is_hopeless:
                constants[kinds == kinds[own[0]]] = np.nan
                done.append(own)
        if totals is None and not readings.is_complete:
            totals = _totals(readings)
        waiting = waiting[~np.isin(waiting, np.concatenate(done))]
    if attempt.factor is not None:
        constants[proof.failed] -= attempt.factor(outcome.y[proof.failed], proof.failed)
    proof.constants[:], proof.is_mass[:] = constants, is_mass
    return totals


def _read(outcome: Outcome, rows: Indices, kinds: Indices, attempt: _Attempt) -> Readings:
    """Try each reading of these rows' terms: as densities, as tails, and over an indicator."""

    def profile(terms: Terms) -> Profile:
        moving = outcome.together if attempt.is_together else outcome.one_by_one
        moved = moving(terms, rows, *attempt.within)
        if attempt.factor is not None:
            moved = partial(_with_factor, moved, attempt.factor, rows)
        return Profile(outcome, rows, moved, attempt.n_quantiles)

    def by_indicators() -> None:
        for branches in outcome.branches():
            if not readings.is_complete:
                readings.with_branches(list(map(profile, branches)))

    readings = Readings(profile(outcome.terms), kinds)
    if attempt.exactly or attempt.factor is not None:
        readings.as_densities(exactly=attempt.exactly)
        return readings
    is_declared = outcome.of_each(outcome.censored, rows)
    # Beside terms that ignore the outcome, a total under 1 is their complement, and no constant.
    is_in_parts = not outcome.discrete and (readings.profile.is_flat & ~is_declared).any()
    if is_in_parts:
        by_indicators()
    readings.as_densities()
    if not readings.is_complete:
        readings.as_tails()
        readings.as_declared(is_declared)
    if not is_in_parts:
        by_indicators()
    return readings


@np.errstate(all="ignore")
def _with_factor(terms: Terms, factor: Factor, rows: Indices, values: Floats) -> Floats:
    return np.nan_to_num(terms(values) + factor(values, rows), nan=-np.inf, neginf=-np.inf)


def _totals(readings: Readings) -> Floats | None:
    """Return the totals of the first row that failed, unless the integrals are too rough to say."""
    profile, at = readings.profile, int(np.isnan(readings.constants).argmax())
    # What is written for a positive outcome may well grow without limit below 0.
    for low in (-np.inf, 0) if profile.outcome.y.min() >= 0 else (-np.inf,):
        atoms, spread, error = (one[:, at] for one in profile.total(low, np.inf))
        if (error < 0.02 * (atoms + spread)).all():
            return atoms + spread
    is_endless = (profile.total(np.inf, np.inf).error[:, at] > 0.02).all()
    return np.full(N_DRAWS, np.inf) if is_endless and not profile.is_flat[at] else None


@np.errstate(invalid="ignore")
def _kinds(outcome: Outcome) -> Indices:
    """Number the kinds of row, so that even a rare kind is among those that are examined.

    Besides its route, three things set a row apart, and show even where a function hides the
    branch: its term jumps at its value, or ignores it, or is the same at every draw at some limit.
    """
    y, own = outcome.y, outcome.observed_terms
    marks = [outcome.routes, outcome.censored]
    if not outcome.is_lagged:
        marks.append(~outcome.changed_by(np.ones(len(y), dtype=bool)) & (not outcome.discrete))
        if not outcome.discrete:
            marks.append(jumps(own, outcome.terms_at(nudged(y, np.sign(y.mean() - y))))[0])
        for end in (-outcome.reach, 0 if outcome.discrete else 1e-150, outcome.reach):
            terms = outcome.terms_at(end)
            marks.append((np.ptp(terms, axis=0) < 1e-9) & (terms[0] > -20))
    table = np.column_stack([np.broadcast_to(one, y.shape) for one in marks])
    return np.unique(table, axis=0, return_inverse=True)[1].ravel()


def point_masses(outcome: Outcome) -> Flags:
    """Mark the observations at which a density holds a point mass: it jumps on both sides."""
    values = np.array([nudged(outcome.y, -1), outcome.y, nudged(outcome.y, 1)])[:, None]
    below, at, above = outcome.terms(np.repeat(values, N_DRAWS, axis=1))
    return (jumps(at, below) & jumps(at, above))[0]
