"""A regression's parameters: their priors, and the unconstrained points that stand for them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from heldout.core.modes.newton import Ellipsoid
from heldout.core.shrinkage.horseshoe import Horseshoe
from heldout.core.types import Flags, Floats, Indices
from heldout.regression.centring import Centring
from heldout.regression.fields.correlation import Correlation
from heldout.regression.joint_priors import Conditionals
from heldout.regression.multilevel.covariance import Covariance, EffectValues
from heldout.regression.priors import DefaultPriors, Parameter, Range
from heldout.regression.terms import ETA

# A SciPy prior has no gradient. This step is near the cube root of a double's precision, which is
# the best for a central difference.
_DIFFERENCE = 1e-5


class Values(NamedTuple):
    """The parameters at n points, in the form that a likelihood takes them.

    The same record holds a likelihood's derivatives in them.
    """

    coefficients: dict[str, Floats]
    """Each linear predictor has (n, p) of them, for its centred columns."""
    extras: dict[str, Floats]
    """Each of the family's own parameters that has no formula is shaped (n, 1)."""
    effects: dict[str, EffectValues]
    links: Mapping[str, Range]
    """These take the other linear predictors to the parameters that they are named after."""
    tilt: Floats = np.empty((0, 0))
    """These (n, k) coordinates move the model by which missing predictors are imputed."""
    decays: Mapping[str, Floats] = {}
    """Each effect term whose levels are correlated has an (n,) decay."""

    @property
    def n_points(self) -> int:
        return len(self.coefficients[ETA])

    def at(self, points: slice) -> "Values":
        return Values.combined(lambda arrays: arrays[0][points], [self])

    @staticmethod
    def combined(join: Callable[[list[Floats]], Floats], parts: Sequence["Values"]) -> "Values":
        """Return the values in which each array is `join` of the same array of every part."""
        first, effects = parts[0], {}
        for name, (predictor, _, _) in first.effects.items():
            roots, standards = zip(*(one.effects[name][1:] for one in parts), strict=True)
            effects[name] = EffectValues(predictor, join([*roots]), join([*standards]))
        return Values(
            {name: join([one.coefficients[name] for one in parts]) for name in first.coefficients},
            {name: join([one.extras[name] for one in parts]) for name in first.extras},
            effects,
            first.links,
            join([one.tilt for one in parts]),
            {name: join([one.decays[name] for one in parts]) for name in first.decays},
        )


@dataclass(frozen=True, eq=False)
class Parameters:
    """The map from a sampler's unconstrained points to a regression's parameters, and their prior.

    A point has a coordinate for each parameter in `all`, coefficients first, and then a standard
    normal one for each effect; those of a field are correlated. `coefficients`, `extras` and
    `effects` say where in it to find each linear predictor, each of the family's own parameters and
    each effect term.
    """

    all: tuple[Parameter, ...]
    coefficients: dict[str, tuple[slice, Centring]]
    extras: dict[str, int]
    effects: dict[str, Covariance]
    links: Mapping[str, Range]
    raw: Flags
    """The parameters with a prior of the user's. An intercept's then applies where every column is
    0, and not at the columns' means."""
    defaults: DefaultPriors
    conditionals: Conditionals
    """This turns the first of `all`, whose priors are independent, into the coefficients."""
    horseshoe: Horseshoe | None = None
    """This multiplies the priors of the coefficients that are shrunk."""
    integrated: bool = False
    """If this is true, the likelihood integrates the effects out, and a point has none."""
    n_tilts: int = 0
    """This many of `all`, at its end, are the tilt of the missing predictors. Users see none."""

    @property
    def tilt(self) -> slice:
        return slice(len(self.all) - self.n_tilts, len(self.all))

    @property
    def n_coefficients(self) -> int:
        return len(self.conditionals.means)

    @property
    def names(self) -> list[str]:
        return [one.name for one in self.all]

    @property
    def dim(self) -> int:
        """This is the number of coordinates of a point."""
        sizes = (one.term.size for one in self.effects.values() if not self.integrated)
        return len(self.all) + sum(sizes)

    @property
    def conjugate(self) -> bool:
        """Say whether every coefficient has a normal prior."""
        return not self.horseshoe and all(
            one.prior.normal for own, _ in self.coefficients.values() for one in self.all[own]
        )

    @property
    def centred(self) -> list[str]:
        """These coefficients have priors that apply with the other predictors at their means."""
        return [
            one.name
            for own, centring in self.coefficients.values()
            for one, weight, raw in zip(
                self.all[own], centring.constant, self.raw[own], strict=True
            )
            if weight and not raw and centring.means.any()
        ]

    def values(self, points: Floats) -> Values:
        """Return what the likelihood needs of (n, dim) points."""
        placed = self._placed(points)
        coefficients = {name: placed[:, own] for name, (own, _) in self.coefficients.items()}
        for name, own, centring in self._uncentred:
            coefficients[name] = centring.to_centred(placed[:, own], self.raw[own])
        return Values(
            coefficients,
            {name: placed[:, j, None].copy() for name, j in self.extras.items()},
            {
                name: EffectValues(
                    one.term.predictor,
                    one.root(placed),
                    None if self.integrated else one.standard(points),
                )
                for name, one in self.effects.items()
            },
            self.links,
            points[:, self.tilt],
            {one.term.name: one.decays(placed) for one, _ in self.fields},
        )

    def reported(self, points: Floats) -> Floats:
        """Return `all` on their own scales, with the coefficients of the raw columns."""
        placed = self._placed(points)
        for own, centring in self.coefficients.values():
            placed[:, own] = centring.to_raw(placed[:, own], ~self.raw[own])
        return placed

    def locate(self, reported: Floats) -> Floats:
        """Invert `reported` for one vector of values. The result has no coordinates for effects."""
        placed = reported.copy()
        for own, centring in self.coefficients.values():
            placed[own] = centring.to_centred(placed[None, own], ~self.raw[own])[0]
        self.conditionals.to_parameters(placed[None, : self.n_coefficients])
        return np.array([one.range.unconstrain(x) for one, x in zip(self.all, placed, strict=True)])

    def log_prior(self, points: Floats) -> Floats:
        """Return the log prior of the parameters on their own scales, with no Jacobian.

        The distributions of the effects and of the tilt are part of the model, and are left out. So
        is `Covariance.log_isotropy`, which like a Jacobian has no width that could be scaled.
        """
        placed = zip(self.all[: self.tilt.start], self._constrain(points)[0].T, strict=False)
        total = np.sum([one.prior.log_density(x) for one, x in placed], axis=0)
        return total + self.horseshoe.log_density(points) if self.horseshoe else total

    def log_density(self, points: Floats) -> Floats:
        """Return the log prior of the coordinates of `all`, which has the Jacobian."""
        means, sds = self.normal_priors
        standard = (self._split(points)[0] - means) / sds
        total = -np.vecdot(standard, standard) / 2
        for one, alike in self._not_normal:
            total += one.log_density(points[:, alike]).sum(axis=1)
        for covariance in self._with_several_slopes:
            total += covariance.log_isotropy(self._constrain(points)[0])
        return total + self.horseshoe.log_density(points) if self.horseshoe else total

    def log_density_of_effects(self, points: Floats) -> Floats:
        """Return the normal log density of the effects' coordinates, without its power of 2 pi."""
        effects = self._split(points)[1]
        total = -np.vecdot(effects, effects) / 2
        for one, correlation in self.fields:
            own, decays = points[:, one.effects], one.decays(self._constrain(points)[0])
            total += np.vecdot(own, own) / 2 + correlation.log_density(decays, one.standard(points))
        return total

    def gradient(self, points: Floats, *, latent: bool = False) -> Floats:
        """Return the gradient of `log_density`. With `latent`, only the coefficients' is right."""
        means, sds = self.normal_priors
        gradient = (means - self._split(points)[0]) / sds**2
        for one, alike in self._not_normal_coefficients if latent else self._not_normal:
            sides = np.add.outer([_DIFFERENCE, -_DIFFERENCE], points[:, alike])
            above, below = one.log_density(sides)
            gradient[:, alike] = (above - below) / (2 * _DIFFERENCE)
        for covariance in () if latent else self._with_several_slopes:
            (placed, slopes), of_placed = self._constrain(points), np.zeros_like(gradient)
            covariance.add_isotropy_gradient(placed, of_placed)
            gradient += of_placed * slopes
        if self.horseshoe:
            gradient += self.horseshoe.gradient(self._split(points)[0])
        return gradient

    def pull_back(self, points: Floats, derivatives: Values, *, latent: bool = False) -> Floats:
        """Return the gradient at the points of the log-likelihood plus `log_density_of_effects`.

        `derivatives` are the log-likelihood's in `values(points)`. With `latent`, the gradient is
        right only in the coefficients and effects, which is quicker.
        """
        gradient, (placed, slopes) = np.zeros(points.shape), self._constrain(points, latent=latent)
        for name, (own, _) in self.coefficients.items():
            gradient[:, own] = derivatives.coefficients[name]
        for _, own, centring in self._uncentred:
            of_level = gradient[:, own] @ (centring.constant * self.raw[own])
            gradient[:, own] += np.outer(of_level, centring.means)
        self.conditionals.pull_back(gradient[:, : self.n_coefficients])
        for name, score in derivatives.extras.items():
            gradient[:, self.extras[name]] = score[:, 0]
        if self.n_tilts:
            gradient[:, self.tilt] = derivatives.tilt
        for name, (_, of_root, of_standard) in derivatives.effects.items():
            if not latent:
                self.effects[name].pull_back(placed, of_root, gradient)
            if of_standard is not None:
                own = self.effects[name].effects
                gradient[:, own] = of_standard.reshape(len(points), -1) - points[:, own]
        for one, correlation in self.fields:
            at = one.decays(self._constrain(points)[0]), one.standard(points)
            of_prior = correlation.slope(*at).reshape(len(points), -1)
            gradient[:, one.effects] += points[:, one.effects] + of_prior
            if not (latent or one.decay is None):
                gradient[:, one.decay] = correlation.score(*at)
        gradient[:, : len(self.all)] *= slopes
        return gradient

    @cached_property
    def normal_priors(self) -> tuple[Floats, Floats]:
        """Return each coordinate's mean and SD, the latter infinite if the prior is not normal."""
        means, sds = np.array([one.prior.normal or (0.0, math.inf) for one in self.all]).T
        middles, units = self._linear
        return (means - middles) / units, sds / units

    @cached_property
    def fields(self) -> list[tuple[Covariance, Correlation]]:
        """The terms whose levels are correlated, with that correlation."""
        terms = self.effects.values()
        return [(one, one.term.correlation) for one in terms if one.term.correlation is not None]

    @cached_property
    def joint_effects(self) -> list[Covariance]:
        """The terms whose SDs and correlations have the joint default prior."""
        return [one for one in self.effects.values() if one.whitened is not None]

    @property
    def jointly_given(self) -> set[int]:
        """The places of those terms' SDs and correlations."""
        return {j for one in self.joint_effects for j in (*one.sds, *one.correlations)}

    def start(self) -> Ellipsoid:
        """Return the origin of `all`, with steps that each move the linear predictors a little."""
        root, own = np.eye(len(self.all)), slice(self.n_coefficients)
        # These are the axes of the default prior, which has all the coefficients centred.
        steps = np.linalg.inv(self.defaults.root).T.astype(np.float64)
        for span, centring in self.coefficients.values():
            steps[:, span] = centring.to_raw(steps[:, span], self.raw[span])
        steps += self.conditionals.means
        self.conditionals.to_parameters(steps)
        root[own, own] = ((steps - self.conditionals.means) / self.conditionals.units).T
        return Ellipsoid(np.zeros(len(self.all)), root)

    @cached_property
    def _with_several_slopes(self) -> list[Covariance]:
        """The `joint_effects` whose `log_isotropy` is not always 0."""
        return [one for one in self.joint_effects if len(one.sds) - one.term.has_constant > 1]

    @cached_property
    def _uncentred(self) -> list[tuple[str, slice, Centring]]:
        """The linear predictors whose intercept's parameter applies where every column is 0."""
        return [
            (name, own, centring)
            for name, (own, centring) in self.coefficients.items()
            if centring.constant[self.raw[own]].any()
        ]

    @cached_property
    def _not_normal(self) -> list[tuple[Parameter, Indices]]:
        """One parameter for each range and prior that is not normal, and the places of all such."""
        places: dict[tuple[Range, int], list[int]] = {}
        for j, one in enumerate(self.all):
            if not one.prior.normal:
                places.setdefault((one.range, id(one.prior)), []).append(j)
        return [(self.all[alike[0]], np.array(alike)) for alike in places.values()]

    @cached_property
    def _not_normal_coefficients(self) -> list[tuple[Parameter, Indices]]:
        return [(one, alike) for one, alike in self._not_normal if alike[0] < self.n_coefficients]

    @cached_property
    def _linear(self) -> tuple[Floats, Floats]:
        middles, units = np.array([(one.range.middle, one.range.unit) for one in self.all]).T
        return middles, units

    def _split(self, points: Floats) -> tuple[Floats, Floats]:
        return points[:, : len(self.all)], points[:, len(self.all) :]

    def _placed(self, points: Floats) -> Floats:
        """Return each of `all` on its own scale, with coefficients in place of their parameters."""
        placed = self._constrain(points)[0]
        self.conditionals.to_coefficients(placed[:, : self.n_coefficients])
        return placed

    def _constrain(self, points: Floats, *, latent: bool = False) -> tuple[Floats, Floats]:
        """Return each of `all` on its own scale, and its derivative in its coordinate."""
        (middles, units), points = self._linear, self._split(points)[0]
        placed, slopes = middles + units * points, np.ones_like(points) * units
        for one, alike in self._not_normal_coefficients if latent else self._not_normal:
            placed[:, alike], slopes[:, alike] = one.range.constrain(points[:, alike])
        return placed, slopes
