"""A regression's priors in a saved fit: the user's by SciPy's names, the defaults as numbers."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from heldout.core.types import Array, Floats
from heldout.regression.centring import Centring
from heldout.regression.default_priors import scales_of
from heldout.regression.multilevel.terms import EffectTerm, GroupTerm
from heldout.regression.priors import DefaultPriors, EffectPrior
from heldout.regression.regression import Regression
from heldout.support.errors import InputError


def stored_defaults(defaults: DefaultPriors) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the default priors as a part of the header, and as arrays by name."""
    header = {
        "rule": defaults.rule,
        "width": defaults.width,
        "extras": defaults.extras,
        "effects": {
            name: (scale, root.tolist(), joint)
            for name, (scale, root, joint) in defaults.effects.items()
        },
        "n_relevant": defaults.n_relevant,
        "decays": defaults.decays,
    }
    arrays = {"means": defaults.means, "root": defaults.root, "order": defaults.order}
    return header, {f"prior_{name}": values for name, values in arrays.items()}


def restored_defaults(header: Mapping[str, Any], array: Callable[[str], Array]) -> DefaultPriors:
    """Invert `stored_defaults`. `array` reads an array by its name."""
    effects = {
        name: EffectPrior(float(scale), np.array(root, float), bool(joint))
        for name, (scale, root, joint) in header["effects"].items()
    }
    return DefaultPriors(
        int(header["rule"]),
        float(header["width"]),
        array("prior_means"),
        array("prior_root"),
        array("prior_order"),
        {name: (str(law), float(unit)) for name, (law, unit) in header["extras"].items()},
        effects,
        float(header["n_relevant"]),
        {name: (str(law), float(unit)) for name, (law, unit) in header.get("decays", {}).items()},
    )


def defaults_of_format_1(regression: Regression) -> DefaultPriors:
    """Return the priors that heldout 0.2.0 gave this regression, which its files do not hold.

    They were independent: normal(0, 2.5 s / sd(x)) for the slope of x, and the like for the SD of
    its group effects. The numbers here are that version's, and must not follow later defaults.
    """
    sizes, extras = scales_of(regression.predictors, regression.family, regression.data)
    means, units, effects = [], [], {}
    for name, predictor in regression.predictors.items():
        (centre, scale), constant = sizes[name], predictor.centring.constant
        matrix = regression.data.matrices[name]
        if constant.any():
            units.append(scale * _units(matrix, constant))
        else:
            units.append(math.hypot(scale, centre) / np.sqrt(np.square(matrix).mean(axis=0)))
        means.append(centre * constant)
        for term in predictor.effects:
            root = np.diag(_effect_units(term, regression))
            effects[term.name] = EffectPrior(scale, root, joint=False)
    root = np.diag(1 / np.concatenate(units))
    return DefaultPriors(
        1, 2.5, np.concatenate(means), root, np.arange(len(root)), extras, effects, 5
    )


def stored_prior(name: str, frozen: Any) -> tuple[str, list[float], dict[str, float]]:
    """Return the name and the arguments of the SciPy distribution that a user gave a parameter."""
    from scipy import stats

    law: Any = getattr(frozen, "dist", None)
    if type(law) is not type(vars(stats).get(getattr(law, "name", ""), stats)):
        raise InputError(
            f"The prior of {name!r} cannot be saved without its code. Use one of SciPy's named "
            "distributions, such as scipy.stats.t(3, 0, 1)."
        )
    return law.name, list(map(float, frozen.args)), {k: float(v) for k, v in frozen.kwds.items()}


def restored_prior(name: str, arguments: list[float], options: Mapping[str, float]) -> Any:
    """Invert `stored_prior`."""
    from scipy import stats

    if not isinstance(law := vars(stats)[name], stats.rv_continuous):
        raise TypeError(f"{name} is no distribution")
    return law(*map(float, arguments), **{key: float(value) for key, value in options.items()})


def _effect_units(term: EffectTerm, regression: Regression) -> Floats:
    if not isinstance(term, GroupTerm):
        return np.full(term.size, 4.0)
    matrix = term.design.matrix(regression.rows)
    return _units(matrix, Centring.learn(matrix).constant)


def _units(matrix: Floats, constant: Floats) -> Floats:
    """Return 1 / SD for each column, or its weight if it is part of the constant."""
    units, slopes = np.abs(constant), constant == 0
    if slopes.any():
        units[slopes] = 1 / matrix[:, slopes].std(axis=0, ddof=1)
    return units
