"""A regression's parameters: their priors, and the unconstrained points that stand for them."""

import difflib
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from heldout.core.modes.newton import Ellipsoid
from heldout.core.shrinkage.horseshoe import Horseshoe
from heldout.core.types import Flags, Floats
from heldout.families.family import Extra, Family, Params
from heldout.regression.centring import Centring
from heldout.regression.multilevel.covariance import Covariance, EffectValues
from heldout.regression.multilevel.terms import EffectTerm
from heldout.regression.priors import (
    WIDTH,
    Parameter,
    Range,
    default_parameter,
    link_of,
    normal,
    partial_correlation,
)
from heldout.regression.terms import ETA, LinearPredictor
from heldout.support.errors import InputError
from heldout.support.wording import listing

_DIFFERENCE = 1e-5


class Values(NamedTuple):
    """These are the parameters at n points as a likelihood takes them, or derivatives in them."""

    coefficients: dict[str, Floats]
    """Each linear predictor has (n, p) of them, for its centred columns."""
    extras: dict[str, Floats]
    """Each of the family's own parameters that has no formula is shaped (n, 1)."""
    effects: dict[str, EffectValues]
    links: Mapping[str, Range]
    """These take the other linear predictors to the parameters that they are named after."""

    @property
    def n_points(self) -> int:
        return len(self.coefficients[ETA])


@dataclass(frozen=True, eq=False)
class Parameters:
    """A point has a coordinate for each of `all`, and then a standard normal one for each effect.

    The coefficients come first. The three dicts give each parameter's place, by name.
    """

    all: tuple[Parameter, ...]
    coefficients: dict[str, tuple[slice, Centring]]
    extras: dict[str, int]
    effects: dict[str, Covariance]
    links: Mapping[str, Range]
    raw: Flags
    """This marks the priors that are on the raw scale, which matters only for an intercept."""
    horseshoe: Horseshoe | None = None
    """This multiplies the priors of the coefficients that are shrunk."""
    integrated: bool = False
    """If this is true, the likelihood integrates the effects out, and a point has none."""

    @classmethod
    def default(
        cls,
        predictors: Mapping[str, LinearPredictor],
        family: Family,
        offset: Floats,
        y: Floats,
        given: Params,
    ) -> "Parameters":
        """Return weak priors that are scaled to the data."""
        scale = family.scale(y, offset, given)
        # Under a log link the noise keeps the response's units, while eta has none.
        noise = scale if family.in_response_units or family.on_log_scale else float(y.std() or 1)
        links, sizes = {}, {ETA: (family.centre(y, offset, given), scale)}
        others: dict[str, Parameter] = {}
        for extra in family.extras:
            if extra.name in predictors:
                links[extra.name], centre = link_of(extra, noise)
                sizes[extra.name] = centre, 1.0
            elif extra.name not in given:
                others[extra.name] = default_parameter(extra, noise)
        extras = list(others)
        terms = [term for predictor in predictors.values() for term in predictor.effects]
        for term in terms:
            others |= {one.name: one for one in _of_term(term, sizes[term.predictor][1])}

        own: dict[str, Parameter] = {}
        coefficients = {}
        for name, predictor in predictors.items():
            start = len(own)
            own |= _of_predictor(predictor, *sizes[name], taken=own | others)
            coefficients[name] = slice(start, len(own)), predictor.centring
        places = {name: j for j, name in enumerate(own | others)}
        effects, end = {}, len(places)
        for term in terms:
            sds = np.array([places[name] for name, _ in term.sds])
            correlations = np.array([places[name] for name in term.correlations], dtype=np.intp)
            effects[term.name] = Covariance(term, sds, correlations, slice(end, end + term.size))
            end += term.size
        return cls(
            (*own.values(), *others.values()),
            coefficients,
            {name: places[name] for name in extras},
            effects,
            links,
            np.zeros(len(places), dtype=bool),
        )

    def with_priors(self, prior_sd: float | None, priors: Mapping[str, Any]) -> "Parameters":
        chosen, raw = list(self.all), self.raw.copy()
        if prior_sd is not None:
            for own, _ in self.coefficients.values():
                chosen[own] = [replace(one, prior=normal(0, prior_sd)) for one in chosen[own]]
                raw[own] = True
        for name, distribution in priors.items():
            place = self.place_of(name)
            chosen[place], raw[place] = chosen[place].with_prior(distribution), True
        return replace(self, all=tuple(chosen), raw=raw)

    def with_horseshoe(self, n_rows: int, exempt: Collection[str]) -> "Parameters":
        """Shrink every coefficient of eta but the intercept and those that are `exempt`."""
        own, centring = self.coefficients[ETA]
        places, chosen = np.arange(len(self.all))[own][centring.constant == 0], list(self.all)
        shrunk = [j for j in places if chosen[j].name not in exempt]
        for j in shrunk:
            description = f"horseshoe, {chosen[j].prior.description}"
            chosen[j] = replace(chosen[j], prior=chosen[j].prior._replace(description=description))
        horseshoe = Horseshoe.default(np.array(shrunk), n_rows) if shrunk else None
        return replace(self, all=tuple(chosen), horseshoe=horseshoe)

    @property
    def names(self) -> list[str]:
        return [one.name for one in self.all]

    @property
    def n_coefficients(self) -> int:
        return max(own.stop for own, _ in self.coefficients.values())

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
        placed = self._constrain(points)[0]
        return Values(
            {
                name: centring.to_centred(placed[:, own], self.raw[own])
                for name, (own, centring) in self.coefficients.items()
            },
            {name: placed[:, [j]] for name, j in self.extras.items()},
            {
                name: EffectValues(
                    one.term.predictor,
                    one.root(placed),
                    None if self.integrated else one.standard(points),
                )
                for name, one in self.effects.items()
            },
            self.links,
        )

    def reported(self, points: Floats) -> Floats:
        """Return `all` as users give their priors, with coefficients on their raw scale."""
        placed = self._constrain(points)[0]
        for own, centring in self.coefficients.values():
            placed[:, own] = centring.to_raw(placed[:, own], ~self.raw[own])
        return placed

    def locate(self, reported: Floats) -> Floats:
        """Return the coordinates of one vector of reported values."""
        placed = reported.copy()
        for own, centring in self.coefficients.values():
            placed[own] = centring.to_centred(placed[None, own], ~self.raw[own])[0]
        return np.array([one.range.unconstrain(x) for one, x in zip(self.all, placed, strict=True)])

    def log_prior(self, points: Floats) -> Floats:
        """Return the log prior of the parameters on their own scales, with no Jacobian.

        The distribution of the effects is part of the model, and is left out.
        """
        placed = zip(self.all, self._constrain(points)[0].T, strict=True)
        total = np.sum([one.prior.log_density(x) for one, x in placed], axis=0)
        return total + self.horseshoe.log_density(points) if self.horseshoe else total

    def log_density(self, points: Floats) -> Floats:
        """Return the log prior of the coordinates of `all`, which has the Jacobian."""
        means, sds = self.normal_priors
        standard = (self._split(points)[0] - means) / sds
        total = -np.vecdot(standard, standard) / 2
        for j in self._not_normal:
            total += self.all[j].log_density(points[:, j])
        return total + self.horseshoe.log_density(points) if self.horseshoe else total

    def log_density_of_effects(self, points: Floats) -> Floats:
        effects = self._split(points)[1]
        return -np.vecdot(effects, effects) / 2

    def gradient(self, points: Floats, *, latent: bool = False) -> Floats:
        """Return the gradient of `log_density`. With `latent`, only the coefficients' is right."""
        means, sds = self.normal_priors
        gradient = (means - self._split(points)[0]) / sds**2
        for j in self._not_normal_coefficients if latent else self._not_normal:
            above, below = self.all[j].log_density(points[:, j] + [[_DIFFERENCE], [-_DIFFERENCE]])
            gradient[:, j] = (above - below) / (2 * _DIFFERENCE)
        if self.horseshoe:
            gradient += self.horseshoe.gradient(self._split(points)[0])
        return gradient

    def pull_back(self, points: Floats, derivatives: Values, *, latent: bool = False) -> Floats:
        """Turn derivatives in the values into a gradient, and add that of the effects' density."""
        gradient, (placed, slopes) = np.zeros(points.shape), self._constrain(points, latent=latent)
        for name, (own, centring) in self.coefficients.items():
            of_centred = derivatives.coefficients[name]
            of_level = of_centred @ (centring.constant * self.raw[own])
            gradient[:, own] = of_centred + np.outer(of_level, centring.means)
        for name, score in derivatives.extras.items():
            gradient[:, self.extras[name]] = score[:, 0]
        for name, (_, of_root, of_standard) in derivatives.effects.items():
            if not latent:
                self.effects[name].pull_back(placed, of_root, gradient)
            if of_standard is not None:
                own = self.effects[name].effects
                gradient[:, own] = of_standard.reshape(len(points), -1) - points[:, own]
        gradient[:, : len(self.all)] *= slopes
        return gradient

    @cached_property
    def normal_priors(self) -> tuple[Floats, Floats]:
        """Return each coordinate's mean and SD, the latter infinite if the prior is not normal."""
        means, sds = np.array([one.prior.normal or (0.0, math.inf) for one in self.all]).T
        middles, units = self._linear
        return (means - middles) / units, sds / units

    def start(self) -> Ellipsoid:
        """Return the origin of `all`, with steps that each move one centred coefficient."""
        root = np.eye(len(self.all))
        for own, centring in self.coefficients.values():
            units = self._linear[1][own]
            root[own, own] = centring.to_raw(np.diag(units), self.raw[own]).T / units[:, None]
        return Ellipsoid(np.zeros(len(self.all)), root)

    def place_of(self, name: str) -> int:
        names = self.names
        if name in names:
            return names.index(name)
        squeezed = [known.replace(" ", "") for known in names]
        if squeezed.count(wanted := str(name).replace(" ", "")) == 1:
            return squeezed.index(wanted)
        nearest = difflib.get_close_matches(str(name), names, n=1)
        hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
        known = listing([repr(known) for known in names], most=20)
        raise InputError(f"priors names {name!r}, which is no parameter. {hint}They are {known}.")

    @cached_property
    def _not_normal(self) -> list[int]:
        return [j for j, one in enumerate(self.all) if not one.prior.normal]

    @cached_property
    def _not_normal_coefficients(self) -> list[int]:
        return [j for j in self._not_normal if j < self.n_coefficients]

    @cached_property
    def _linear(self) -> tuple[Floats, Floats]:
        middles, units = np.array([(one.range.middle, one.range.unit) for one in self.all]).T
        return middles, units

    def _split(self, points: Floats) -> tuple[Floats, Floats]:
        return points[:, : len(self.all)], points[:, len(self.all) :]

    def _constrain(self, points: Floats, *, latent: bool = False) -> tuple[Floats, Floats]:
        """Return each of `all` on its own scale, and its derivative in its coordinate."""
        (middles, units), points = self._linear, self._split(points)[0]
        placed, slopes = middles + units * points, np.ones_like(points) * units
        for j in self._not_normal_coefficients if latent else self._not_normal:
            placed[:, j], slopes[:, j] = self.all[j].range.constrain(points[:, j])
        return placed, slopes


def _of_predictor(
    predictor: LinearPredictor, centre: float, scale: float, taken: Collection[str]
) -> dict[str, Parameter]:
    """Return the coefficients of a predictor that lies about `scale` from `centre`."""
    centring = predictor.centring
    # With nothing to absorb the response's level, the slopes must be able to.
    reach = scale if centring.constant.any() else math.hypot(scale, centre)
    own: dict[str, Parameter] = {}
    for name, weight, sd in zip(predictor.names, centring.constant, centring.spreads, strict=True):
        while name in own or name in taken:
            name = f"`{name}`"
        middle, unit = centre * weight, reach * (abs(weight) or 1 / sd)
        own[name] = Parameter(name, Range(unit=unit, middle=middle), normal(middle, WIDTH * unit))
    return own


def _of_term(term: EffectTerm, scale: float) -> Iterator[Parameter]:
    for name, unit in term.sds:
        yield default_parameter(Extra(name, "sd"), unit * scale)
    pairs = combinations(range(term.shape[0]), 2)
    for name, (first, _) in zip(term.correlations, pairs, strict=False):
        yield partial_correlation(name, term.shape[0] - first - 2)
