"""The Model that a Stan program, its likelihood and its draws make together."""

import re
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from heldout.core.types import Array, Floats
from heldout.labels.layout import Layout
from heldout.models.adapters.points import probed
from heldout.models.adapters.priors import TopLevelPrior
from heldout.models.adapters.simulator import Simulator
from heldout.models.adapters.stan.language.program import Program
from heldout.models.adapters.stan.likelihood.likelihood import StanLikelihood
from heldout.models.adapters.stan.running.agreement import disagreement
from heldout.models.adapters.stan.running.data import data_values
from heldout.models.adapters.stan.running.draws import Draws
from heldout.models.adapters.stan.running.engine import Data, Engine
from heldout.models.capabilities import Evaluation
from heldout.models.model import Model
from heldout.results.description import Description, sampled_by
from heldout.sources.readers.choice import quoted
from heldout.support.errors import InputError


class StanModel(Model):
    """Its `derived_program` is the user's program, made to save the terms that are scored."""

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
        flat = draws.points.reshape(-1, posterior.dim)
        values = posterior.constrain(flat).reshape(*draws.points.shape[:2], -1)

        def is_settled() -> bool:
            if draws.is_settled is not None:
                return draws.is_settled
            return likelihood.has_converged(posterior, draws.points)

        remainder = likelihood.remainder
        description = remainder.description if remainder else Description()
        owners = np.array([name.partition(".")[0] for name in posterior.stan.param_unc_names()])
        prior = _top_level_prior(likelihood, owners, draws.points)

        def given_others() -> StanModel:
            assert likelihood.given_others is not None
            others, untested = likelihood.given_others(), replace(draws, is_settled=None)
            return StanModel(posterior, others, untested, program, name=name, seed=seed)

        refit = partial(likelihood.refit, adapt_delta=draws.adapt_delta)
        super().__init__(
            draws=draws.points,
            n_obs=likelihood.layout.n_obs,
            log_density=posterior.log_density,
            log_lik=likelihood.log_lik,
            joint=likelihood.joint if likelihood.is_joint else None,
            given=likelihood.given,
            given_others=cache(given_others) if likelihood.given_others else None,
            gradient=posterior.gradient,
            log_prior=prior,
            unscaled_priors=prior.unscaled if prior else None,
            **likelihood.whole_prior(owners),
            names=names,
            constrain=posterior.constrain,
            refit=refit if likelihood.refitting else None,
            log_q=draws.log_q,
            weights=likelihood.weights,
            y=likelihood.y,
            trials=likelihood.trials,
            measure=likelihood.measure,
            is_mass=likelihood.is_mass,
            name=name,
            description=replace(description, sampler=sampled_by(draws.sampler, draws.points.shape)),
            predictive=Simulator(likelihood.draw) if likelihood.drawing else None,
            layout=likelihood.layout,
            unscored=remainder.unscored if remainder else (),
            column=_DataColumn(program, posterior.data, likelihood.layout) if program else None,
            evaluation=Evaluation(
                thread_safe=True,
                all_terms_at_once=True,
                terms_in_density=likelihood.is_proved and not likelihood.is_joint,
                term_work=likelihood.term_work,
            ),
            seed=seed,
            findings=(
                *draws.findings,
                disagreement(values, names, is_settled, draws.tried),
                *likelihood.findings,
            ),
        )
        # The terms are computed by a program without the model block, which loads sooner.
        model = "\n".join(program.written("model")) + "\n" if program else ""
        self.derived_program = likelihood.terms.code.replace(
            "generated quantities {", model + "generated quantities {"
        )


def _top_level_prior(
    likelihood: StanLikelihood, owners: Array, points: Floats
) -> TopLevelPrior | None:
    if likelihood.remainder is None:
        return None
    return TopLevelPrior(
        likelihood.remainder,
        owners,
        partial(likelihood.log_lik, indices=np.arange(likelihood.layout.n_obs)),
        probed(points),
    )


@dataclass(frozen=True, eq=False)
class _DataColumn:
    """This gives a variable of the data a value for each observation, as `by=` needs it."""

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
