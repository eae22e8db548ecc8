"""Choosing and running a sampler, for a fit and for its refits."""

import numpy as np

from heldout.core.mixing import HIGHEST_R_HAT
from heldout.core.modes.newton import Ellipsoid, Mode, find_mode
from heldout.core.modes.search import mass_shares, polished
from heldout.core.samplers.chains import Advance, Chains, RunLength, Sampler, unobserved
from heldout.core.samplers.classic import laplace, random_walk
from heldout.core.samplers.conjugate import draw_linear_model
from heldout.core.samplers.hamiltonian import hamiltonian
from heldout.core.samplers.independence import independence
from heldout.core.types import Floats, Indices
from heldout.models.diverged import marked
from heldout.regression.levels import levels_of
from heldout.regression.likelihood import EVERY
from heldout.regression.multilevel.marginal import marginal_of, with_drawn_effects
from heldout.regression.posterior import Posterior
from heldout.regression.samplers.convergence import LEAST_ESS, missed_share, mixing
from heldout.regression.samplers.modes import all_modes
from heldout.regression.samplers.multilevel import laplace_fits, sample_effects
from heldout.regression.samplers.settings import Settings
from heldout.regression.samplers.shrinkage import sample_shrunken
from heldout.regression.terms import ETA
from heldout.sources.sampler_findings import finding_of_divergences
from heldout.support.errors import InputError
from heldout.support.progress import tracking

# Past this many evaluations of a row, effective draws are worth more than independent ones.
_COSTLY = 3e7
# A call of the density has about the overhead of this many terms.
_CALL_TERMS = 5e4
# A residual SD this far below the response's is rounding error: its posterior is improper.
_LEAST_LOG_NOISE = -28.0
# Laplace's approximation can misjudge a mode's share many times over.
_SAMPLED_SHARE = 1e-4
# If this share of a run is under the effective size that is wanted, the run was merely too short.
_LEAST_EFFICIENCY = 0.08


def sample(posterior: Posterior, settings: Settings, description: str) -> Chains:
    """Draw from the posterior by the settings' method. `description` labels the progress bar."""
    with tracking(description, 100, settings.progress) as advance:
        chains = _by_method(posterior, settings, lambda share: advance(100 * share))
        advance(100)
    return chains


def _by_method(posterior: Posterior, settings: Settings, advance: Advance) -> Chains:
    method, length, rng = settings.method, settings.length, np.random.default_rng(settings.seed)
    parameters = posterior.parameters
    if not np.isfinite(posterior.log_density(np.zeros((1, parameters.dim)))[0]):
        confined = posterior.likelihood.family.confines_eta
        raise InputError(
            "The likelihood is 0 where every slope is 0, so sampling cannot start. Check that "
            + "the formula has an intercept, which this link needs, that " * confined
            + "an offset is on the link's scale, as in offset(log(exposure)), and that the priors "
            "allow plausible values."
        )
    if horseshoe := posterior.parameters.horseshoe:
        if method != "auto":
            raise InputError(f"{method!r} cannot sample a shrinkage prior. Use method='auto'.")
        if posterior.likelihood.family.categories == "unordered":
            raise InputError("The categorical family takes no shrinkage prior. Leave it out.")
        return sample_shrunken(posterior, horseshoe, length, rng, advance)
    if method == "auto":
        if posterior.conjugate:
            return _exact(posterior, length, rng)
        if posterior.multilevel:
            return _multilevel(posterior, length, rng, advance, persistent=settings.persistent)
        modes = all_modes(posterior, start := parameters.start())
        return _from_modes(posterior, modes, start, length, rng, advance, spliced=False)
    target = marginal_of(posterior) if parameters.effects else posterior
    if target is None:
        raise InputError(
            f"The method {method!r} fits no effects but a single (1|group). Use method='auto'."
        )
    modes = all_modes(target, parameters.start())
    mode = find_mode(target, modes[0].shape)
    if not mode.found:
        raise InputError(f"The posterior has no mode, which {method!r} needs. Use method='auto'.")
    if method == "laplace":
        chains = laplace(mode.shape, length, rng)
    else:
        at_once = _CALL_TERMS / (len(target.likelihood.data) * target.likelihood.cost)
        chains = random_walk(target, mode.shape, length, rng, advance, at_once=at_once)
    return _completed(posterior, chains._replace(modes=tuple(modes)), rng)


class Refit:
    """A function from kept rows and a seed to (chain, draw, dim) draws given those rows alone.

    The priors and the meaning of a point are those of the whole fit.
    """

    def __init__(self, posterior: Posterior, chains: Chains, settings: Settings) -> None:
        self.posterior, self.length = posterior, settings.for_refits().length
        # The exact sampler needs no start.
        if not posterior.conjugate:
            centre = np.median(chains.points[..., : len(posterior.parameters.all)], axis=(0, 1))
            self.start = Ellipsoid(centre, posterior.parameters.start().root)
        # A mode that was negligible in the whole fit may not be so without some rows.
        self.other_modes = [mode.shape for mode in chains.modes] if len(chains.modes) > 1 else []
        # If the whole fit needed the slower sampler, which finds modes, its refits may too.
        self.persistent = bool(chains.modes) and settings.method == "auto"

    def __call__(self, kept: Indices, seed: int) -> Floats:
        posterior = self.posterior.keeping(np.asarray(kept, dtype=np.intp))
        rng = np.random.default_rng(seed)
        if horseshoe := posterior.parameters.horseshoe:
            return sample_shrunken(posterior, horseshoe, self.length, rng, unobserved).points
        if posterior.conjugate:
            return _exact(posterior, self.length, rng).points
        if posterior.multilevel and not self.other_modes:
            chains = _multilevel(
                posterior, self.length, rng, unobserved, persistent=self.persistent
            )
        else:
            target = marginal_of(posterior) or posterior
            first = find_mode(target, self.start, tolerance=1e-3)
            modes = polished(target, self.other_modes, [first] if first.found else []) or [first]
            chains = _from_modes(
                target, modes, self.start, self.length, rng, unobserved, spliced=True
            )
            chains = _completed(posterior, chains, rng)
        if missed_share(chains):
            raise InputError(
                f"A refit to {len(kept):,} rows has several modes that the sampler cannot pass "
                "between. Leave fewer rows out, or give tighter priors."
            )
        # Repairs use these draws unchecked. The independence sampler has checked its own weights.
        if chains.sampler.follows_trajectories and self.length.draws >= LEAST_ESS:
            worst = mixing(chains.points[..., : len(self.start.centre)])[0].max()
            if not worst <= 2 * HIGHEST_R_HAT - 1:
                raise InputError(
                    f"A refit to {len(kept):,} rows did not converge (R-hat {worst:.2f}). Leave "
                    "fewer rows out, or give tighter priors."
                )
        n_draws = self.length.chains * self.length.draws
        return marked(chains.points, finding_of_divergences(chains.divergences, n_draws))


def _multilevel(
    posterior: Posterior,
    length: RunLength,
    rng: np.random.Generator,
    advance: Advance,
    *,
    persistent: bool,
) -> Chains:
    """Run the sparse sampler, and if that fails, sample the marginal posterior where there is one.

    That is far slower. But it passes between modes, and covers the flat tail of a zero inflation
    that may be absent. It is used for chains that merely mix slowly only if `persistent`.
    """
    fits = laplace_fits(posterior)
    chains = sample_effects(fits, length, rng, advance)
    if (marginal := marginal_of(posterior)) is None:
        return chains
    r_hats, sizes = mixing(chains.points[..., : marginal.parameters.dim])
    long_enough = _LEAST_EFFICIENCY * length.chains * length.draws >= LEAST_ESS
    mixed = r_hats.max() <= HIGHEST_R_HAT and sizes.min() >= LEAST_ESS
    too_slow = persistent and long_enough and not mixed
    if len(fits) == 1 and not too_slow:
        return chains
    modes = all_modes(marginal, posterior.parameters.start())
    if not modes[0].found:
        return chains
    chains, heavy = chains._replace(modes=tuple(modes)), _heavy(modes)
    if len(heavy) == 1 and not (too_slow or missed_share(chains)):
        return chains
    if (better := independence(marginal, heavy, length, rng, advance, thrifty=True)) is None:
        return chains
    return _completed(posterior, better._replace(modes=tuple(modes)), rng)


def _heavy(modes: list[Mode]) -> list[Mode]:
    """Return the modes that may hold enough mass to be worth sampling. They come heaviest first."""
    return modes[: (mass_shares(modes) > _SAMPLED_SHARE).sum()]


def _completed(posterior: Posterior, chains: Chains, rng: np.random.Generator) -> Chains:
    """Add draws of the posterior's effects, if it has any, to draws of its other parameters."""
    if not posterior.parameters.effects:
        return chains
    return with_drawn_effects(posterior, chains, int(rng.integers(2**31)))


def _from_modes(
    posterior: Posterior,
    modes: list[Mode],
    start: Ellipsoid,
    length: RunLength,
    rng: np.random.Generator,
    advance: Advance,
    *,
    spliced: bool,
) -> Chains:
    """Draw by the independence sampler about the modes, or by Hamiltonian steps if that fails."""
    likelihood = posterior.likelihood
    if not modes[0].found:
        return hamiltonian(posterior, start, length, rng, advance, spliced=spliced)
    thrifty = length.chains * length.draws * len(likelihood.data) * likelihood.cost > _COSTLY
    heavy = _heavy(modes)
    chains = independence(posterior, heavy, length, rng, advance, thrifty=thrifty) or hamiltonian(
        posterior, modes[0].shape, length, rng, advance, levels_of(posterior), spliced=spliced
    )
    return chains._replace(modes=tuple(modes))


def _exact(posterior: Posterior, length: RunLength, rng: np.random.Generator) -> Chains:
    """Return independent draws from a normal linear model with normal priors on its slopes."""
    parameters, data = posterior.parameters, posterior.likelihood.data
    family, matrix = posterior.likelihood.family, data.matrices[ETA]
    p = matrix.shape[1]
    means, sds = (moment[:p] for moment in parameters.normal_priors)
    # The linear predictor at the prior's mean, and its change along each prior SD.
    corners = np.zeros((p + 1, len(parameters.all)))
    corners[:, :p] = means + np.vstack([np.zeros(p), np.diag(sds)])
    coefficients = parameters.values(corners).coefficients[ETA]
    design = data.columns[ETA].times(coefficients[1:] - coefficients[0], EVERY, "C").T
    eta = matrix @ coefficients[0] + data.offsets[ETA]
    residuals = family.slope(data.y, eta, {family.residual_sd: np.ones(1)})
    if (known := data.given.get(family.residual_sd)) is not None:
        design, residuals = design / known[:, None], residuals / known

    def noise(coordinates: Floats) -> tuple[Floats, Floats]:
        sigma = parameters.all[parameters.extras[family.residual_sd]]
        return sigma.range.constrain(coordinates)[0], sigma.log_density(coordinates)

    n = length.chains * length.draws
    points = draw_linear_model(design, residuals, noise if known is None else None, n, rng)
    if (points[:, p:] < _LEAST_LOG_NOISE).any():
        raise InputError(
            f"The terms fit these {len(data):,} rows exactly, so there is no noise to estimate. "
            "Fit more rows, or fix sigma."
        )
    points[:, :p] = means + sds * points[:, :p]
    return Chains(points.reshape(length.chains, length.draws, -1), Sampler.EXACT, 1.0, 0)
