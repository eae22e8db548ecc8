"""How a NumPyro model computes its factors, read from the operations that JAX records."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from heldout.core.types import Array, Floats
from heldout.models.adapters.expressions import Expression, OfConstants
from heldout.models.adapters.proof.outcome import N_DRAWS

Values = Mapping[str, Any]

# The functions that return a log density. The last wraps NumPyro's log_prob methods.
_DENSITIES = ("log_prob", "logpdf", "logpmf", "validate_sample")


class Ingredients(NamedTuple):
    """The fixed arrays, the parameters' names and JAX's operations that go into a value."""

    constants: list[Array]
    parameters: list[str]
    steps: list[Any]


class Factors:
    """A model's `numpyro.factor` terms, each split into fixed weights and a log density.

    Args:
        log_factors: takes the parameters by name, and returns the factors by name.
        values: one draw of the parameters, at which JAX records the operations.
    """

    def __init__(self, log_factors: Callable[[Values], Values], values: Values) -> None:
        self.traced, shapes = jax.make_jaxpr(log_factors, return_shape=True)(values)
        jaxpr = self.traced.jaxpr
        # JAX flattens a dict in the order of its sorted keys.
        self.outputs = dict(zip(sorted(shapes), jaxpr.outvars, strict=True))
        self.parameters = dict(zip(jaxpr.invars, sorted(values), strict=True))
        self.constants = dict(zip(jaxpr.constvars, self.traced.consts, strict=True))
        self.steps = {id(output): step for step in jaxpr.eqns for output in step.outvars}
        self.split = {name: self._split(output, values) for name, output in self.outputs.items()}

    def unweighted(self, values: Values) -> dict[str, Any]:
        """Return each factor as it was before it was weighted and summed."""
        terms = self._evaluated([term for term, _ in self.split.values()], values)
        return dict(zip(self.split, terms, strict=True))

    def weights(self, name: str) -> Floats:
        return self.split[name][1]

    def expression(self, name: str, draws: Sequence[Values]) -> Expression:
        """Describe an unweighted term by its constants, to be evaluated at the first few draws."""
        term = self.split[name][0]
        constants = self.ingredients(term).constants
        stacked = jax.tree.map(lambda *each: np.stack(each), *draws[:N_DRAWS])
        jaxpr = self.traced.jaxpr.replace(outvars=[term])

        @cache
        def replacing(places: tuple[int, ...]) -> OfConstants:
            def at(given: Sequence[Any], values: Values) -> Any:
                def current(old: Any) -> Any:
                    same = (
                        new
                        for p, new in zip(places, given, strict=True)
                        if np.array_equal(constants[p], old)
                    )
                    return next(same, old)

                consts = [current(one) for one in self.traced.consts]
                return jax.core.eval_jaxpr(jaxpr, consts, *jax.tree.leaves(values))[0]

            at_draws = jax.jit(jax.vmap(at))

            def evaluate(values: Sequence[Array]) -> Floats:
                # One case at a time, so that JAX compiles only once.
                typed = [
                    one.astype(constants[p].dtype) for p, one in zip(places, values, strict=True)
                ]
                cases = zip(*typed, strict=True) if typed else [()]
                return np.array([at_draws(case, stacked) for case in cases], dtype=np.float64)

            return evaluate

        return Expression(constants, replacing, self._by_law(term))

    def ingredients(self, output: Any) -> Ingredients:
        """Collect all that goes into an output."""
        found, waiting, met = Ingredients([], [], []), [output], set()
        while waiting:
            if id(one := waiting.pop()) in met:
                continue
            met.add(id(one))
            if id(one) in self.steps:
                found.steps.append(self.steps[id(one)])
                waiting += self.steps[id(one)].invars
            elif isinstance(one, Literal):
                found.constants.append(np.asarray(one.val))
            elif one in self.constants:
                found.constants.append(np.asarray(self.constants[one]))
            else:
                found.parameters.append(self.parameters[one])
        return found

    def _split(self, term: Any, values: Values) -> tuple[Any, Floats]:
        """Return the log density and the weights in `sum(weights * log density)`.

        A product such as `time * -rate` is itself a log density, so it stays whole with weight 1.
        A product is split only if a distribution computed one side, or if that side is a sum and
        the weights vary.
        """
        if self._operation(term) == "reduce_sum" and not term.aval.shape:
            (term,) = self.steps[id(term)].invars
        if self._operation(term) == "mul":
            factors = self.steps[id(term)].invars
            for fixed, rest in (factors, factors[::-1]):
                if self.ingredients(fixed).parameters or not self.ingredients(rest).parameters:
                    continue
                weights = np.array(self._evaluated([fixed], values)[0], dtype=np.float64)
                by_hand = np.ptp(weights) > 0 and self._operation(rest) in ("add", "sub")
                if (weights >= 0).all() and (by_hand or self._by_law(rest)):
                    return rest, weights
        return term, np.ones(())

    def _operation(self, output: Any) -> str | None:
        return self.steps[id(output)].primitive.name if id(output) in self.steps else None

    def _by_law(self, output: Any) -> bool:
        """Tell whether a distribution's own log_prob computed the output."""
        step = self.steps.get(id(output))
        traceback = step.source_info.traceback if step else None
        frames = traceback.frames if traceback else ()
        return any(name in frame.function_name for frame in frames for name in _DENSITIES)

    def _evaluated(self, outputs: list[Any], values: Values) -> list[Any]:
        jaxpr = self.traced.jaxpr.replace(outvars=outputs)
        return jax.core.eval_jaxpr(jaxpr, self.traced.consts, *jax.tree.leaves(values))
