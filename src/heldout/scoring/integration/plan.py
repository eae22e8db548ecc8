"""Deciding when a model's local effects are integrated out, and at how many draws."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from heldout.core.logspace import softmax
from heldout.core.modes.newton import Mode
from heldout.core.modes.search import mass_shares
from heldout.core.types import Floats, Indices
from heldout.effects.blockwise.integrator import BlockIntegrator
from heldout.effects.discovery.candidates import Structure
from heldout.effects.discovery.choice import first_sound
from heldout.effects.integrator import NO_ROWS, Integrator, NotIntegrated, Questions
from heldout.effects.marginal import marginal_model
from heldout.effects.sets import Sets
from heldout.models.failures import EXPECTED_FAILURES, reporting_failures
from heldout.models.model import Model
from heldout.repair.budget import needed_work, optional_work
from heldout.repair.checks import bounding_units, check_density_fits_draws
from heldout.repair.omission import Omissions
from heldout.repair.policy import shifting_mode
from heldout.results.finding import Finding
from heldout.scoring.integration.weights import Reweighting, is_weighted, with_counts_as_weights
from heldout.scoring.prepare import Prepared, prepare
from heldout.sources.blocks.joining import picked
from heldout.sources.blocks.spill import Spill
from heldout.sources.loglik import Fetch
from heldout.support.errors import InputError
from heldout.support.progress import tracking
from heldout.support.wording import counted

# Integrated terms vary so little that this many draws are usually enough.
_FEWEST_DRAWS = 500
# Work that takes about a tenth of a second is not worth sparing.
_NEGLIGIBLE_WORK = 2e7
# The Monte Carlo error that is aimed at is a hundredth of the root of N, within these bounds.
_AIMED_ERRORS = 0.03, 0.15
# One job takes about 50 ms, or returns 4 MB. This many are started ahead of their use.
_JOB_WORK, _JOB_VALUES, _JOBS_AHEAD = 1e7, 2**19, 32
# Integrals may fail at this many new points, and at more beyond all but this share of the mass.
_STRAY_FAILURES, _FAR_MASS = 5, 0.01
# A second mode with less mass than this is ignored, unless leaving out a unit favours it.
_STRAY_MASS = 1e-4
# Whether integration helps is judged on the worst of the doubted units.
_MOST_DOUBTED = 20

T = TypeVar("T")

INTEGRATION_FAILURES = (*EXPECTED_FAILURES, InputError)
"""An integral that fails gives NaN, which the scorer refuses as it would bad input."""


@dataclass(frozen=True, eq=False)
class Integration:
    """A checked way to integrate out the local effects of a score's model."""

    data: Prepared
    integrator: Integrator
    error: float
    """The estimated error of the integrals in the total elpd."""
    reweighting: Reweighting | None = None
    """What leaving each unit out does, if the likelihood has weights or the rows have counts."""

    @property
    def known_modes(self) -> tuple[Mode, ...]:
        """The modes of the marginal posterior, if the model declares several."""
        modes, kept = self._original.marginal_modes, self.integrator.kept
        return modes if modes and np.array_equal(kept, range(len(modes[0].shape.centre))) else ()

    @property
    def aimed_error(self) -> float:
        """The Monte Carlo error in the total that is small enough to stop at."""
        return float(np.clip(math.sqrt(self.data.n_units) / 100, *_AIMED_ERRORS))

    @property
    def affordable_points(self) -> float:
        """At how many points the integrals can be computed within the optional budget."""
        return optional_work(self.integrator.model) / self.integrator.point_work

    @property
    def widest_stride(self) -> int:
        """The thinning that leaves about 500 draws, or less thinning if the work is negligible."""
        n_draws = self.data.loglik.n_draws
        spared = int(n_draws * self.integrator.point_work / _NEGLIGIBLE_WORK)
        return max(min(n_draws // _FEWEST_DRAWS, spared), 1)

    @property
    def affordable_stride(self) -> int:
        """The least thinning that the budget allows."""
        return min(math.ceil(self.data.loglik.n_draws / self.affordable_points), self.widest_stride)

    def marginal(self, stride: int) -> Model:
        """Return the model with its effects integrated out, at every `stride`-th draw."""
        # The modes of a hierarchy's joint density are often those of a funnel, and vanish here.
        modes = self.known_modes or (None if self._original.modes else ())
        return marginal_model(self.integrator, stride, self.data.source, modes)

    def at_draws(self, stride: int) -> Prepared:
        """Return the score's data with the integrated terms, at every `stride`-th draw."""
        model, marginal = self._original, self.marginal(stride)
        sharing = self.data.options.sharing_cores(len(marginal.flat_points))
        with sharing, Spill(self._n_terms).filling() as terms:
            for band in self._bands(marginal.flat_points, with_density=False):
                terms.add_band([band])
        # Tied effects all remain, so repairs gain nothing from their dearer integrated terms. Under
        # weights, they need terms that can be raised to a power.
        whole = self.integrator.tied or self.reweighting is not None
        repaired = model.with_draws(model.points[:, ::stride]) if whole else marginal
        return replace(self._prepared(stride, terms), model=repaired)

    def at_points(self, points: Floats, log_q: Floats) -> Prepared | None:
        """Return the same at new points, drawn from a proposal with the log density `log_q`.

        Return None if the integrals fail where the posterior has mass.
        """
        log_p = []
        sharing = self.data.options.sharing_cores(len(points))
        with sharing, Spill(self._n_terms).filling() as terms:
            for band in self._bands(points, with_density=True):
                sound = np.isfinite(band).all(axis=1)
                log_p.append(np.where(sound, band[:, -1], np.nan))
                if sound.any():
                    terms.add_band([band[sound, :-1]])
        ratios = np.concatenate(log_p) - log_q
        if _failures_matter(ratios, log_q):
            return None
        prepared = self._prepared(self.widest_stride, terms)
        loglik = replace(
            prepared.loglik,
            n_draws=terms.n_draws,
            n_chains=1,
            has_chains=False,
            log_correction=ratios[~np.isnan(ratios)],
            findings=(),
        )
        return replace(prepared, loglik=loglik, model=None, new_points=points[~np.isnan(ratios)])

    def finding(self, marginal: Prepared, remark: str = "") -> Finding:
        """Say what was integrated out, and at which draws."""
        n_points = marginal.loglik.n_draws
        where = counted(n_points, "draw")
        if marginal.new_points is not None:
            where = f"{n_points:,} new importance draws of the other parameters"
        if self.error >= 0.005:
            where += f", with an error of about {self.error:.2f} in the total"
        message = f"The model's {self.integrator.description} were integrated out at {where}."
        return Finding("integrated", f"{message} {remark}".rstrip())

    def standing(self, findings: Sequence[Finding]) -> tuple[Finding, ...]:
        """Drop the finding of a hidden peak, if the integrals cover every peak of every effect."""
        integrator = self.integrator
        covers = (
            isinstance(integrator, BlockIntegrator)
            and self._original.hidden_peaks
            and not integrator.tied
            and integrator.blocks.of_row.min() >= 0
        )
        return tuple(one for one in findings if not (covers and one.code == "hidden_peak"))

    @property
    def _original(self) -> Model:
        assert self.data.model is not None
        return self.data.model

    @cached_property
    def _n_terms(self) -> int:
        return len(_units(self.data)) if self.reweighting is None else 2 * self.data.n_units

    def _prepared(self, stride: int, terms: Spill) -> Prepared:
        """Return the score's data at every `stride`-th draw, with the terms of `_bands` put in."""
        scored: Fetch
        removed: Fetch | None
        if self.reweighting is None:
            data = prepare(self.marginal(stride), self.data.options)
            buffers = data.buffers
            scored, removed = (terms, None) if buffers is None else buffers.from_joints(terms)
        else:
            source = replace(
                self._original.with_draws(self._original.points[:, ::stride]).to_loglik(),
                given_effects=lambda: self.data.source,
                blocks=self.integrator.groups,
            )
            data = prepare(source, self.data.options)
            scored, removed = (
                picked(terms, half) for half in np.split(np.arange(self._n_terms), 2)
            )
        loglik = replace(data.loglik, fetch=scored, findings=self.standing(data.loglik.findings))
        return replace(data, loglik=loglik, removed=removed)

    def _bands(self, points: Floats, *, with_density: bool) -> Iterator[Floats]:
        """Integrate on threads or on the executor, and yield the results in order."""
        options, integrator = self.data.options, self.integrator
        height = math.ceil(min(_JOB_WORK / integrator.point_work, _JOB_VALUES / self._n_terms))
        integrate = partial(integrator.given_rest, sets=_units(self.data), omitted=NO_ROWS)
        if self.reweighting is not None:
            integrate = partial(self.reweighting.terms, integrator)
        jobs = [
            partial(integrate, points[start : start + height], with_density=with_density)
            for start in range(0, len(points), height)
        ]
        with tracking("Integrating", len(points), options.progress) as advance:
            for band in options.coming(jobs, _JOBS_AHEAD, thread_safe=True):
                yield band
                advance(len(band))


def plan_integration(
    data: Prepared, doubted: Sequence[int], staying: Collection[int] = (), *, jointly: bool = False
) -> tuple[Integration | None, Finding | None]:
    """Return a way to integrate the model's local effects out, or a finding that says why not.

    Both are None if there are no such effects. If any units are `doubted`, integration must help
    them. The coordinates in `staying` are not integrated. If `jointly`, all normal effects must go
    together.
    """
    if not _integrable(data):
        return None, None
    units = _units(data)
    worst = units.take(np.array(doubted[:_MOST_DOUBTED])) if len(doubted) else None
    structure = replace(_structure(data), staying=frozenset(staying), jointly=jointly)
    return _planned(data, structure, [(units, NO_ROWS)], worst)


def with_refits(
    data: Prepared, held_out: Sequence[Indices], run: Callable[[Prepared], T]
) -> tuple[T, Prepared, Finding | None]:
    """Call `run` with local effects integrated out as needed. Return its result, data and finding.

    A refit may reach parameters at which an integral fails, far from any draw that was checked.
    Then `run` gets the model with its effects, whose scores have their own diagnostics.
    """
    marginal, finding = _for_refits(data, held_out)
    if marginal is not data:
        try:
            return run(marginal), marginal, finding
        except INTEGRATION_FAILURES as error:
            finding = failure(error)
    return run(data), data, finding


def _for_refits(data: Prepared, held_out: Sequence[Indices]) -> tuple[Prepared, Finding | None]:
    """Integrate the local effects out, if some refit would see none of an effect's observations.

    `held_out` has the observations that each refit lacks. Return the data to use, and a finding
    that says what was done.
    """
    if is_weighted(data) or not (data.options.repair and _integrable(data)):
        return data, None
    structure, units = _structure(data), _units(data)
    if not (structure.model.marginal_modes or any(map(structure.leaves_unseen, held_out))):
        return data, None
    questions = []
    for rows in held_out:
        inside = np.flatnonzero(np.isin(units.rows[units.starts], rows))
        questions += [(units.take(inside), rows), (Sets.of([rows]), NO_ROWS)]
    integration, refusal = _planned(data, structure, questions)
    if integration is None:
        return data, refusal
    marginal = prepare(integration.marginal(integration.affordable_stride), data.options)
    return marginal, integration.finding(marginal)


def for_whole_groups(data: Prepared) -> tuple[Prepared, list[Finding | None]]:
    """Return the marginal terms of the groups in `by`, if each has effects of its own.

    Otherwise return the terms as they are. The findings say which was done, and why.
    """
    if data.model is None or data.groups is None or not data.options.repair or is_weighted(data):
        return data, []
    integration, refusal = plan_integration(data, [])
    if integration is None or integration.integrator.tied:
        return data, [refusal]
    integrator, every = integration.integrator, np.arange(data.model.n_obs)
    try:
        marginal = integration.at_draws(integration.affordable_stride)
        at_mean = integrator.joint(data.model.posterior_mean()[None, integrator.kept], every)
    except INTEGRATION_FAILURES as error:
        return data, [failure(error)]
    if marginal.in_sample() is not marginal:  # Some effect is shared between the groups.
        return data, []
    marginal = replace(marginal, source=replace(marginal.source, at_mean=lambda: at_mean))
    return marginal, [integration.finding(marginal)]


def _planned(
    data: Prepared, structure: Structure, questions: Questions, doubted: Sets | None = None
) -> tuple[Integration | None, Finding | None]:
    model = structure.model
    # A user who gives a number of repairs accepts more work.
    budget = needed_work(model) / _FEWEST_DRAWS * (1 if data.options.repair is True else 10)
    try:
        checked = first_sound(_candidates(structure, budget), questions, doubted, budget)
        if checked is None or len(bounding_units(data.omissions)):
            return None, None
        integration = Integration(data, *checked)
        if is_weighted(data):
            reweighting = Reweighting.of(data)
            integrator = replace(checked.integrator, left=reweighting.left(model))
            integration = Integration(data, integrator, checked.error, reweighting)
        omissions = replace(data.omissions, model=integration.marginal(1))
        if integration.known_modes:
            integration = replace(integration, integrator=integration.integrator.for_modes())
        elif _modes_matter(omissions):
            raise NotIntegrated("the posterior has several modes")
        thinned = model.points[:, :: max(data.loglik.n_draws // 250, 1)]
        check_density_fits_draws(model, thinned, np.random.default_rng(0))
    except INTEGRATION_FAILURES as error:
        return None, failure(error)
    return integration, None


def _candidates(structure: Structure, budget: float) -> Iterator[Integrator]:
    """Yield the model's own integrator. If that is tied, and so answers less, search for more."""
    model = structure.model
    if model.integrator is not None and (own := model.integrator(model)) is not None:
        if not own.tied:
            yield own
            return
        if not (structure.jointly or structure.staying):
            yield own
    yield from structure.candidates(budget)


def _modes_matter(omissions: Omissions) -> bool:
    """Tell whether a second mode has mass, with all the units or without one."""
    if not (modes := omissions.model.modes):
        return False
    return bool(mass_shares(modes).max() < 1 - _STRAY_MASS or shifting_mode(omissions).any())


def _failures_matter(log_ratios: Floats, log_q: Floats) -> bool:
    """Tell whether dropping the new points whose integrals failed would bias the score.

    Those have a NaN log ratio. A few may fail anywhere, and more only so far out that under 1% of
    the posterior's mass lies as far or further.
    """
    failed = np.isnan(log_ratios)
    if failed.sum() <= _STRAY_FAILURES or failed.all():
        return bool(failed.all())
    nearest = np.sort(log_q[failed])[-_STRAY_FAILURES - 1]
    return bool(softmax(log_ratios[~failed])[log_q[~failed] <= nearest].sum() > _FAR_MASS)


def _integrable(data: Prepared) -> bool:
    """Tell whether the source is a model of independent terms at true draws."""
    model = data.model
    if model is None or not model.integrable or len(data.kept) < model.n_obs:
        return False
    plain = (not model.dependent or model.integrator is not None) and model.log_q is None
    return plain and not data.options.given(("conditional", "r_eff"))


def _structure(data: Prepared) -> Structure:
    assert data.model is not None
    model = with_counts_as_weights(reporting_failures(data.model), data.row_counts)
    return Structure(model, None if data.groups is None else data.groups.codes)


def _units(data: Prepared) -> Sets:
    """Return the sets whose terms the score needs. The first are those that each unit removes."""
    if data.buffers is not None:
        return data.buffers.sets
    return Sets.singly(data.kept) if data.groups is None else Sets.of_codes(data.groups.codes)


def failure(error: Exception) -> Finding:
    """Word one of the `INTEGRATION_FAILURES` as the finding that the effects were left in."""
    reason = str(error)
    if isinstance(error, InputError):
        reason = "an integral or its check failed at some draw"
    message = f"The model's local effects were not integrated out: {reason}."
    return Finding("not_integrated", message)
