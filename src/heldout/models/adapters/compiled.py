"""How a model that a library such as PyMC or NumPyro has compiled becomes a Model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from heldout.core.types import Array, Floats, Indices
from heldout.labels.layout import Layout
from heldout.models.adapters.observed import ScoredLikelihood
from heldout.models.adapters.points import probed
from heldout.models.adapters.priors import PriorDensity, TopLevelPrior
from heldout.models.adapters.simulator import Simulator
from heldout.models.capabilities import Evaluation
from heldout.models.model import Model
from heldout.results.finding import Finding
from heldout.support.errors import InputError

RESAMPLED_SHAPE = (4, 1000)
"""The chains and draws that replace an approximation's, as in Stan's and PyMC's defaults."""
RESAMPLING_SEED = 0


class Compiled(ABC):
    """What an adapter must provide. Each function takes unconstrained points shaped (n, dim).

    An argument `omitted` is 1 for an observation that is left out, and 0 for one that is kept.
    """

    points: Floats
    """The unconstrained draws, as (chain, draw, dim)."""
    sizes: Mapping[str, int]
    """The size of each variable, in the order in which a point holds them."""
    names: list[str]
    likelihood: ScoredLikelihood

    @abstractmethod
    def log_density(self, points: Floats) -> Floats: ...

    @abstractmethod
    def log_lik(self, points: Floats, indices: Indices) -> Floats: ...

    @abstractmethod
    def gradient(self, points: Floats) -> Floats: ...

    @abstractmethod
    def constrain(self, points: Floats) -> Floats: ...

    @abstractmethod
    def removed(self, points: Floats, omitted: Floats) -> Floats:
        """Return what the log density loses with the omitted observations."""

    @abstractmethod
    def prior_terms(self, points: Floats) -> Floats:
        """Return the terms of the log prior, without any Jacobian, as (n, term).

        Each variable of `sizes` has one, in that order, and any potentials follow.
        """

    @abstractmethod
    def prior_density(self, points: Floats) -> Floats:
        """Return the log density without the terms that are scored."""

    @abstractmethod
    def simulator(self, predictors: Sequence[str]) -> Simulator:
        """Return the predictive distribution. It is asked for only if the model `is_drawable`."""

    @abstractmethod
    def sample(self, omitted: Floats, seed: int) -> Floats:
        """Run the library's NUTS without the omitted observations."""

    @property
    def is_drawable(self) -> bool:
        return self.likelihood.is_drawable

    def joint(self, points: Floats, indices: Indices) -> Floats:
        """Return the log density of these observations together, given the others."""
        return self.removed(points, self._marked(indices))

    def refit(self, kept: Indices, seed: int) -> Floats:
        """Sample the posterior given these observations alone."""
        return self.sample(1 - self._marked(kept), seed)

    def prior_densities(self) -> list[list[PriorDensity]]:
        """Find what each term of the prior reads, by moving one variable at a time."""
        first, *_, last = probed(self.points)
        variables = list(self.sizes)
        moved = [np.where(self._owners == name, last, first) for name in variables]
        before, *after = self.prior_terms(np.array([first, *moved]))
        densities = []
        for place, changed in enumerate(~np.isclose(after, before, rtol=1e-10, atol=0).T):
            reads = frozenset(np.array(variables)[changed].tolist())
            densities.append(
                [PriorDensity(frozenset(variables[place : place + 1]) or reads, reads)]
            )
        return densities

    def summed_prior(self, points: Floats, chosen: tuple[int, ...]) -> Floats:
        return self.prior_terms(points)[:, list(chosen)].sum(axis=1)

    def to_model(
        self, layout: Layout | None = None, predictors: Sequence[str] = (), **declared: Any
    ) -> Model:
        """Make the Model, with anything else that the adapter declares."""
        likelihood = self.likelihood
        log_lik = partial(self.log_lik, indices=np.arange(likelihood.layout.n_obs))
        prior = TopLevelPrior(self, self._owners, log_lik, probed(self.points))
        return Model(
            draws=self.points,
            n_obs=likelihood.layout.n_obs,
            log_density=self.log_density,
            log_lik=self.log_lik,
            joint=self.joint if likelihood.dependent else None,
            given=likelihood.given,
            gradient=self.gradient,
            log_prior=prior,
            unscaled_priors=prior.unscaled,
            prior_density=self.prior_density,
            owners=self._owners.tolist(),
            checked_constants=True,
            names=self.names,
            constrain=self.constrain,
            refit=self.refit,
            weights=likelihood.weights,
            y=likelihood.y,
            trials=likelihood.trials,
            measure=likelihood.measure,
            is_mass=likelihood.is_mass,
            layout=layout or likelihood.layout,
            predictive=self.simulator(predictors) if self.is_drawable else None,
            evaluation=Evaluation(
                all_terms_at_once=True, terms_in_density=True, compiled_on_demand=True
            ),
            **declared,
        )

    def _marked(self, indices: Indices) -> Floats:
        marks = np.zeros(self.likelihood.layout.n_obs)
        marks[indices] = 1
        return marks

    @property
    def _owners(self) -> Array:
        return np.repeat(list(self.sizes), list(self.sizes.values()))


def resampled_finding() -> Finding:
    n_chains, n_draws = RESAMPLED_SHAPE
    return Finding(
        "resampled",
        f"The fit was an approximation, so its draws were replaced by {n_chains} chains of "
        f"{n_draws:,} from the model's own NUTS sampler. The scores describe the model, and not "
        "that approximation.",
    )


def other_density(remedy: str) -> InputError:
    """Word the refusal of draws that were sampled from another model, or with other data."""
    return InputError(
        f"The model's log density at these draws is not the one that the sampler recorded. {remedy}"
    )


def discrete_parameter(name: str) -> InputError:
    """Word the refusal of a discrete parameter, which may be an imputed count."""
    if (whole := name.removesuffix("_unobserved")) != name:
        return InputError(
            f"The missing values of {whole!r} were imputed, and discrete draws cannot be moved. "
            "Drop those rows and sample again, or score the pointwise log-likelihood itself."
        )
    return InputError(
        f"The parameter {name!r} is discrete, so its draws cannot be moved. Marginalise it, or "
        "score the pointwise log-likelihood itself, which needs no model."
    )
