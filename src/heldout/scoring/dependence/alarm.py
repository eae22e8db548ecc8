"""The finding `dependent_residuals`: neighbours in time, in a group or in space miss together."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from heldout.core.autocorrelation import likeness
from heldout.core.logspace import softmax
from heldout.core.neighbours import count_within
from heldout.core.types import Floats
from heldout.models.model import Model, model_of
from heldout.results.dependence import Dependence
from heldout.results.finding import Finding
from heldout.results.score import Score
from heldout.results.separation import Separation
from heldout.scoring.dependence.orderings import FEWEST_ROWS, Ordering, Table, in_space, in_time
from heldout.scoring.options import Options
from heldout.support.errors import InputError
from heldout.support.wording import listing

# The level of all the tests together. It is well under the 5% that is promised, as a model that is
# wrong in other ways adds false alarms of its own.
_LEVEL = 0.02
# In a large table, dependence that widens a standard error by under a tenth is not worth a finding.
_LEAST_DESIGN_EFFECT = 1.2
# The residuals come from this many draws, which adds about 2% to their variance at most.
_N_DRAWS = 50
# An exact PIT varies over the draws by about the share of parameters to rows. Past this many rows a
# parameter, fewer draws add under 0.01% to its variance.
_MANY_ROWS, _FEWEST_DRAWS = 1000, 8
# They are computed this many values at a time, which take 16 MB.
_PIECE = 2**21
# The radius that is suggested is where the correlation has fallen to this.
_FADED = 0.1
# No test is made with these options. The first three already say what is to be predicted. Under
# counts a row is not one case, and a subsample means that a pass over all rows costs too much.
OTHER_QUESTIONS = ("by", "folds", "start", "counts", "subsample")


def noting_dependence(score: Score, source: Any, options: Options) -> Score:
    """Add `dependent_residuals` to the score of a model, if its residuals call for it."""
    model = model_of(source)
    if model is None or not _can_be_tested(model) or score.pointwise.survey is not None:
        return score
    if options.given(OTHER_QUESTIONS) or _keeps_apart(score.separation):
        return score
    if (residuals := residuals_of(model)) is None:
        return score
    assert model.y is not None
    found, finding = dependence_of(residuals, model.y, model, score.separation)
    if finding is None:
        return score
    return replace(score, dependence=found, findings=(*score.findings, finding))


def dependence_of(
    residuals: Floats, y: Floats, model: Model | None, separation: Separation | None = None
) -> tuple[tuple[Dependence, ...], Finding | None]:
    """Test residuals along every ordering that is known. Without a model, that is the rows' own.

    Return the clearest dependence of each kind, and the finding about them.
    """
    if len(y) < FEWEST_ROWS or (model is not None and not _can_be_tested(model)):
        return (), None
    orderings = [one for one in _orderings(y, model, separation) if len(one.rows) >= FEWEST_ROWS]
    # Each kind gets an equal share of the level, however many columns of another kind there are.
    n_tests = Counter(one.kind for one in orderings)
    tested = [
        (_measured(residuals, one, n_tests[one.kind] * len(n_tests)), one) for one in orderings
    ]
    failed = [
        (one, way)
        # A column says more to the user than the order of the rows does.
        for one, way in sorted(tested, key=lambda pair: (not pair[0].columns, pair[0].p_value))
        if one.p_value < _LEVEL and one.design_effect >= _LEAST_DESIGN_EFFECT
    ]
    grouped = {one.columns[0] for one, _ in failed if one.kind == "groups"}
    clearest: dict[str, tuple[Dependence, Ordering]] = {}
    for one, way in failed:
        # With their means left in, groups that differ would pass for correlated series.
        if way.within not in grouped or way.series.any():
            clearest.setdefault(one.kind, (one, way))
    if not clearest:
        return (), None
    return tuple(one for one, _ in clearest.values()), _finding(list(clearest.values()), len(y))


def _can_be_tested(model: Model) -> bool:
    """Tell whether the test applies: not if the model has correlated residuals of its own.

    Its leave-one-out residuals are then correlated even when it is right.
    """
    return not model.dependent and model.other_columns is not None


def _keeps_apart(separation: Separation | None) -> bool:
    """Tell whether there are blocks, or buffers that hold a neighbour on average."""
    if separation is None or separation.radius is None:
        return separation is not None
    return 2 * count_within(separation.places, separation.radius) >= len(separation.places)


@np.errstate(all="ignore")
def residuals_of(model: Model) -> Floats | None:
    """Return each observation's leave-one-out PIT, or None if the model cannot predict.

    For a discrete or censored outcome the PIT is an interval, and this is its middle.
    The importance ratios are truncated (Ionides 2008), as there are too few draws to smooth them.
    """
    predictive, y = model.predictive, model.y
    if predictive is None or y is None or y.shape != (model.n_obs,) or y.dtype.kind not in "biuf":
        return None
    share = min(_MANY_ROWS * model.n_params / model.n_obs, 1) if model.evaluation.built_in else 1
    n_draws = max(share * _N_DRAWS, _FEWEST_DRAWS)
    points = model.flat_points[:: math.ceil(len(model.flat_points) / n_draws)]
    rng, middles = np.random.default_rng(0), []
    for rows in np.array_split(np.arange(model.n_obs), math.ceil(model.n_obs * n_draws / _PIECE)):
        try:
            below, at_most = predictive.cdf(points, rows) or _sides(
                predictive.simulate(points, rows, rng), y[rows]
            )
        except InputError:
            return None
        if (censored := predictive.censoring) is not None:
            below = np.where(censored.left[rows], 0, below)
            at_most = np.where(censored.right[rows], 1, at_most)
        ratios = softmax(-model.log_lik(points, rows) * model.weight_of(rows))
        weights = np.minimum(ratios, len(points) ** -0.5)
        middles.append((weights * (below + at_most)).sum(axis=0) / weights.sum(axis=0) / 2)
    return np.nan_to_num(np.concatenate(middles), nan=0.5)


def _sides(drawn: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Estimate P(Y < y) and P(Y <= y) from one draw of the outcome at each point."""
    return (drawn < y).astype(np.float64), (drawn <= y).astype(np.float64)


def _orderings(y: Floats, model: Model | None, separation: Separation | None) -> Iterator[Ordering]:
    """Yield the orderings of a model's table and of `near`, or without a model that of the rows."""
    outcomes, table = [np.asarray(y, dtype=np.float64)], Table(len(y))
    predictors: Sequence[str] = ()
    if model is not None:
        table = Table.read(model.observations.column, model.other_columns or (), len(y))
        # A table may be sorted by the share of successes, or by the status of a survival time.
        if model.trials is not None:
            outcomes += [outcomes[0] / np.maximum(model.trials, 1), model.trials - outcomes[0]]
            outcomes += [model.trials]
        if model.predictive is not None:
            predictors = model.predictive.predictors
            if (censoring := model.predictive.censoring) is not None:
                outcomes += [1.0 * censoring.right - censoring.left]
    yield from table.orderings(outcomes, predictors)
    if separation is not None and not separation.labels:
        places, names = separation.places, separation.names
        if places.shape[1] > 1:
            yield in_space(places, names)
        else:
            yield in_time(places[:, 0], names, np.zeros(len(y), dtype=np.intp))


def _measured(residuals: Floats, ordering: Ordering, n_tests: int) -> Dependence:
    """Measure the neighbours' correlation, with a p-value that allows for `n_tests` tests."""
    kind, columns, rows, neighbours, series, curves, *_ = ordering
    correlation, p_value = likeness(residuals[rows], neighbours, series, curves)
    correlation, ones = min(correlation, 1), np.ones(len(rows))
    # A group's rows are equally alike. In time or space the correlation fades, as in an AR(1).
    reach = 1 if kind == "groups" else 1 / (1 - min(correlation, 1 - _FADED))
    design_effect = 1 + correlation * reach * neighbours.products(ones, ones) / len(rows)
    return Dependence(kind, columns, correlation, min(p_value * n_tests, 1), design_effect)


def _finding(found: Sequence[tuple[Dependence, Ordering]], n_obs: int) -> Finding:
    places = [f"{_where(way)} (correlation {one.correlation:.2f})" for one, way in found]
    remedies = [_remedy(one, way, n_obs) for one, way in found]
    return Finding(
        "dependent_residuals",
        f"The residuals are alike {listing(places)}. So this score says how well the model fills "
        "a gap among observed neighbours, which favours flexible terms, and its SE may be too "
        f"small. {' '.join(remedies)} A term that the model lacks can look the same.",
    )


def _where(ordering: Ordering) -> str:
    names = listing(list(map(repr, ordering.columns)))
    if ordering.kind == "groups":
        return f"within groups of {names}"
    if ordering.kind == "space":
        return f"at nearby {names or 'places'}"
    within = f" within {ordering.within!r}" if ordering.within else ""
    return f"along {names}{within}" if names else "from one row to the next"


def _remedy(found: Dependence, ordering: Ordering, n_obs: int) -> str:
    """Name the options that keep these neighbours apart, and the term that models them."""
    names = ordering.columns
    if ordering.kind == "groups":
        return f"To score new groups, pass by={names[0]!r}; to model them, add (1|{names[0]})."
    # A buffer should not take more than about a fifth of the rows.
    widest = n_obs / 10 if ordering.kind == "time" else math.sqrt(n_obs) / 4
    steps = math.log(_FADED) / math.log(min(found.correlation, 1 - _FADED))
    radius = float(f"{math.ceil(min(steps, widest)) * ordering.step:.2g}")
    axes = [*names, f"factor({ordering.within})"] if ordering.within else list(names)
    near = repr(axes[0] if len(axes) == 1 else axes) if axes else f"range({n_obs})"
    options = f"near={near}, " * bool(names or ordering.kind == "time") + f"radius={radius:g}"
    if ordering.kind == "space":
        term = f"gp({', '.join(names or ('east', 'north'))})"
        return f"To score new places, pass {options}; to model the dependence, add {term}."
    term = f"ar({', '.join(filter(None, [*(names or ['time']), ordering.within]))})"
    return (
        f"To score new stretches, pass {options}, or use lfo for forecasts; to model the "
        f"dependence, add {term}."
    )
