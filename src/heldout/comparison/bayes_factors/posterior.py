"""The integral of a model's prior times its likelihood.

Local effects are integrated out first, which leaves few dimensions and no funnel. What is left is
importance sampled, and the model's own draws then serve only as a guide and a check. If too many
dimensions are left for that, the draws are bridged.
"""

import math
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from heldout.comparison.bayes_factors.modes import Modes, modes_of
from heldout.comparison.bayes_factors.sampling import (
    MOST_ERROR,
    Integral,
    by_bridge,
    by_importance,
)
from heldout.core.logspace import log_mean_exp
from heldout.core.types import Floats, Indices
from heldout.effects.discovery.candidates import Structure
from heldout.effects.integrator import NO_ROWS, Integrator, in_batches
from heldout.effects.sets import Sets
from heldout.models.diverged import Diverged
from heldout.models.failures import EXPECTED_FAILURES
from heldout.models.model import Model
from heldout.repair.budget import needed_work, optional_work
from heldout.support.errors import InputError

# A model with no more parameters than this has no effects that are worth integrating out.
_FEW_DIMENSIONS = 6
# Integrating effects out must leave work for this many points: a pilot, a sample and the checks.
_FEWEST_POINTS = 3000
# An error that is already small is made smaller for this share of the optional work.
_OPTIONAL_SHARE = 0.2
# In the units of `Evaluation.term_work`, drawing and weighting a point costs this much.
_DRAWING_WORK = 2000
# An importance sample is checked at so many of the model's draws, and may miss this share.
_CHECKED_DRAWS, _MISSED_SHARE = 200, 0.01
# The bias of a quadrature is measured at so many more points, until it is known to this error. The
# first few serve only if it barely varies: on roaches, 24 missed its skew.
_BIAS_LOTS = {6: 0.0004, 66: 0.005, 120: 0.005}
# A rule that differs from the last by less than this is taken to be exact.
_SETTLED_BIAS = 0.01


@dataclass(frozen=True, eq=False)
class Posterior:
    """A model's unnormalised posterior, with any local effects integrated out."""

    model: Model
    integrator: Integrator | None

    @property
    def kept(self) -> Indices:
        """The model's coordinates that are not integrated out."""
        return np.arange(self.model.n_params) if self.integrator is None else self.integrator.kept

    def log_density(self, points: Floats) -> Floats:
        if self.integrator is None:
            return self.model.log_density(points)
        return self.integrator.log_density(points) + self.integrator.log_constant

    def completed(self, points: Floats) -> Floats:
        """Return the model's own points, with any effects as they are at one draw."""
        return points if self.integrator is None else self.integrator.completed(points)

    @property
    def needed_points(self) -> float:
        """The most points at which the density may be evaluated to get a reliable result."""
        return needed_work(self.model) / self._point_work

    @property
    def wanted_points(self) -> float:
        """The most points that may be spent on making a reliable result more precise."""
        return _OPTIONAL_SHARE * optional_work(self.model) / self._point_work

    @property
    def _point_work(self) -> float:
        return (self.integrator or self.model).point_work + _DRAWING_WORK


@dataclass(frozen=True, eq=False)
class PosteriorIntegral:
    """The integral of a posterior, with the modes that it covers and how it was estimated."""

    posterior: Posterior
    integral: Integral
    modes: Modes
    is_bridged: bool = False
    """If true, the result is only as good as the model's own draws."""

    correction: float = 0.0
    """Add this to `integral.log_value` to remove the bias of the quadrature over the effects."""

    @property
    def is_reliable(self) -> bool:
        return self.integral.is_sound and self.integral.error <= MOST_ERROR and self.modes.complete


@np.errstate(all="ignore")
def integrate_posterior(
    model: Model, rng: np.random.Generator, staying: Collection[int] = ()
) -> PosteriorIntegral:
    """Integrate with the local effects taken out first, and if that is unreliable, without.

    The better of the two is returned. The coordinates in `staying` are never treated as effects.
    """
    results = []
    if (integrator := next(_integrators(model, frozenset(staying)), None)) is not None:
        with suppress(*EXPECTED_FAILURES):
            results.append(_integrated(Posterior(model, integrator), rng))
    if not any(one.is_reliable or not one.modes.complete for one in results):
        results.append(_integrated(Posterior(model, None), rng))
    return min(results, key=lambda one: _badness(one.integral))


def _badness(integral: Integral) -> tuple[bool, float]:
    """Sort sound integrals before unsound ones, and then by their errors."""
    return not integral.is_sound, integral.error


def _integrators(model: Model, staying: frozenset[int]) -> Iterator[Integrator]:
    """Yield the ways to integrate out local effects that pass their checks, the cheapest first."""
    if model.integrator is not None and (own := model.integrator(model)) and not own.tied:
        yield own
    if model.n_params <= _FEW_DIMENSIONS or not model.integrable or model.dependent:
        return
    budget = needed_work(model) / _FEWEST_POINTS
    for groups in (None, np.zeros(model.n_obs, dtype=np.intp)):
        with suppress(*EXPECTED_FAILURES):
            for candidate in Structure(model, groups, staying).candidates(budget):
                # Tied effects come last, and stay in the density.
                if candidate.tied:
                    break
                if candidate.point_work > budget or math.isnan(candidate.log_constant):
                    continue
                with suppress(*EXPECTED_FAILURES):
                    checked = candidate.checked([(Sets.singly(NO_ROWS), NO_ROWS)])
                    if checked is not None and checked.integrator.point_work <= budget:
                        yield checked.integrator


def _integrated(posterior: Posterior, rng: np.random.Generator) -> PosteriorIntegral:
    """Find the modes and importance sample them. If that is unreliable, try a bridge."""
    model, kept = posterior.model, posterior.kept
    chains, needed = model.points[..., kept], posterior.needed_points
    # A search is not routine if the model has made its own, or if each point costs a quadrature.
    is_routine = model.known_modes is None and posterior.integrator is None
    modes = modes_of(
        posterior.log_density,
        chains,
        np.array(model.owners or [""] * model.n_params)[kept].tolist(),
        model.known_modes or (),
        routine=needed if is_routine else 0,
        suspected=needed,
    )
    sampled = by_importance(
        posterior.log_density, modes.found, rng, needed=needed, wanted=posterior.wanted_points
    )
    sampled = sampled._replace(is_sound=sampled.is_sound and _covers(sampled, posterior, chains))
    found = PosteriorIntegral(posterior, sampled, modes)
    if not found.is_reliable and len(modes.found) == 1 and modes.complete:
        with suppress(*EXPECTED_FAILURES, InputError):
            if _badness(bridged := _bridged(posterior, rng)) <= _badness(sampled):
                found = replace(found, integral=bridged, is_bridged=True)
    return _corrected(found, rng)


def _covers(integral: Integral, posterior: Posterior, chains: Floats) -> bool:
    """Tell whether the importance sample reaches wherever the model's own draws do.

    A draw counts as missed if its weight would be well above the sample's largest, or if the
    density cannot be computed there.
    """
    draws = np.concatenate(chains)
    some = draws[:: max(len(draws) // _CHECKED_DRAWS, 1)]
    log_weights = in_batches(posterior.log_density, some, some.shape[1])
    log_weights = log_weights - integral.proposal.log_density(some)
    reached = np.isfinite(log_weights) & (log_weights < integral.sample.log_weights.max() + 1)
    return bool(reached.mean() >= 1 - _MISSED_SHARE)


def _bridged(posterior: Posterior, rng: np.random.Generator) -> Integral:
    """Bridge the model's draws, with more from its sampler if a few runs would be enough."""
    model = posterior.model

    def sampled() -> Floats:
        if model.refit is None:
            raise InputError("It has no sampler.")
        if isinstance(
            draws := model.refit(np.arange(model.n_obs), int(rng.integers(2**31))), Diverged
        ):
            raise InputError("Its sampler diverged.")
        return draws[..., posterior.kept]

    runs = [model.points[..., posterior.kept] if model.log_q is None else sampled()]
    found = by_bridge(posterior.log_density, runs[0], rng)
    most_runs = needed_work(model) / model.sampling_work
    # The error falls at least as the root of the draws, and faster while they improve the proposal.
    with suppress(InputError):
        while MOST_ERROR < 1.1 * found.error < MOST_ERROR * most_runs / len(runs):
            n_due = min(len(runs) * (1.3 * found.error / MOST_ERROR) ** 2, most_runs)
            if (n_more := int(n_due + 0.5) - len(runs)) < 1:
                break
            runs += [sampled() for _ in range(n_more)]
            length = min(one.shape[1] for one in runs)
            found = by_bridge(
                posterior.log_density, np.vstack([one[:, :length] for one in runs]), rng
            )
    return found


def _corrected(found: PosteriorIntegral, rng: np.random.Generator) -> PosteriorIntegral:
    """Measure the bias of the quadrature over the effects, against a finer one at a few draws.

    It is slight in each group, but adds up over hundreds. The error of the measurement is added to
    that of the integral.
    """
    integrator, integral = found.posterior.integrator, found.integral
    if integrator is None or not integral.is_sound:
        return found
    correction, errors = 0.0, [integral.error]
    # The finest rule has no finer one, and gives one that costs the same.
    while (finer := integrator.finer()).point_work != integrator.point_work:
        gaps = np.zeros(0)
        for n_points, allowed in _BIAS_LOTS.items():
            points = rng.choice(integral.sample.points, n_points, p=integral.sample.weights)
            gaps = np.r_[gaps, finer.log_density(points) - integrator.log_density(points)]
            error = float(gaps.std(ddof=1)) / math.sqrt(len(gaps))
            if not error > max(allowed, integral.error / 4):
                break
        if math.isnan(error):
            return replace(found, integral=integral._replace(is_sound=False))
        correction += (gap := float(log_mean_exp(gaps)))
        errors.append(error)
        if abs(gap) < _SETTLED_BIAS:
            break
        integrator = finer
    integral = integral._replace(error=math.hypot(*errors))
    return replace(found, integral=integral, correction=correction)
