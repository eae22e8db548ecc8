"""Naming the models that the user passed, and scoring them under one set of options."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from heldout.core.types import Indices
from heldout.labels.groups import Groups
from heldout.labels.observations import Observations
from heldout.labels.options import per_observation
from heldout.labels.pairing import Lineup
from heldout.labels.survey import checked_survey
from heldout.models.model import model_of
from heldout.results.finding import Finding
from heldout.results.result import Result
from heldout.results.score import Score
from heldout.scoring.criteria.every import Scores
from heldout.scoring.dependence.places import axes_of
from heldout.scoring.options import Options
from heldout.scoring.survey.totals import design_of
from heldout.sources.read import read
from heldout.sources.saved import saved_result
from heldout.support.errors import InputError, concerning
from heldout.support.progress import waiting
from heldout.support.wording import listing

# This catches a list of draws or of observations that was passed as a list of models.
MOST_MODELS = 1000
_PER_OBSERVATION = ("by", "counts", "log_jacobian", "r_eff", "folds", "stratify")
_PER_DRAW = ("log_p", "log_q")


def named_sources(models: Any) -> dict[str, Any]:
    """Name the models by a mapping's keys, by their formulas, or as 'model 1', 'model 2' and on."""
    if isinstance(models, Mapping):
        names, sources = [str(name) for name in models], list(models.values())
    elif isinstance(models, list | tuple):
        sources = list(models)
        names = [model.name if (model := model_of(source)) else "" for source in sources]
        if "" in names or len(set(names)) < len(names):
            names = [f"model {number}" for number in range(1, len(sources) + 1)]
    else:
        raise InputError('Pass the models as a dict, such as {"linear": ..., "quadratic": ...}.')
    if len(set(names)) < len(names):
        raise InputError("Two models have the same name. Give each its own.")
    if not 0 < len(names) <= MOST_MODELS:
        raise InputError(f"There are {len(names):,} models; pass from 1 to {MOST_MODELS:,}.")
    return dict(zip(names, sources, strict=True))


def score_all(
    sources: dict[str, Any], options: Options, scorer: Callable[[Any, Options], Scores]
) -> dict[str, Scores]:
    """Score each source with `scorer`, unless it is a score already.

    Options with a value per observation are given in the order of the first source that has draws,
    and are rearranged for each of the others.
    """
    given = {name: getattr(options, name) for name in options.given(_PER_OBSERVATION)}
    arrays = {option: value for option, value in given.items() if np.ndim(value) > 0}
    if options.by is not None:
        arrays.pop("r_eff", None)  # It is then per group.
    axes = {} if options.near is None else axes_of(options.near)
    arrays |= {f"near[{axis!r}]": one for axis, one in axes.items() if not isinstance(one, str)}

    design, parts = None, [] if options.survey is None else checked_survey(options.survey).parts
    has_arrays = not all(isinstance(one, str) for one in parts)

    scores: dict[str, Scores] = {}
    lineup, n_scored = Lineup(), 0
    for name, source in sources.items():
        with concerning(f"Model {name!r}"), waiting(f"Model {name!r}", options.progress):
            if ready := _ready_score(source, options.var):
                scores[name] = Scores(ready)
                continue
            if n_scored and options.given(_PER_DRAW):
                raise InputError(
                    "log_p and log_q belong to one model's draws. Score each model with its own, "
                    "and compare the scores."
                )
            own = options
            # A refit function has no observations of its own.
            if (arrays or has_arrays) and not callable(source):
                source = model_of(source) or read(source, var=options.var)
                if not n_scored:
                    arrays = {
                        o: per_observation(v, source.observations, o) for o, v in arrays.items()
                    }
                    if has_arrays:
                        design = design_of(options.survey, source, source.observations)
                # With by=, one model may hold in one term what another holds in several.
                if all(np.size(values) == source.n_obs for values in arrays.values()):
                    order = np.argsort(lineup.add(name, source.observations))
                    carried: dict[str, Any] = {o: np.ravel(v)[order] for o, v in arrays.items()}
                    near = {a: carried.pop(f"near[{a!r}]", one) for a, one in axes.items()}
                    own = replace(options, **carried, near=near or None)
                    own = own if design is None else replace(own, survey=design.take(order))
            scores[name] = scorer(source, own)
            n_scored += 1
    ignored = [*given, *options.given((*_PER_DRAW, "near", "survey"))]
    if ignored and not n_scored:
        raise InputError(
            f"These are finished scores, so {listing(ignored)} cannot be applied to them. "
            "Pass the draws, or give that option when scoring each model."
        )
    return scores


def _ready_score(source: Any, var: Any) -> Score | None:
    """Return the source as a Score, if it is one already or a file that holds one."""
    result = source if isinstance(source, Result) else saved_result(source, var=var)
    if result is not None and not isinstance(result, Score):
        raise InputError(f"This is a whole {type(result).__name__.lower()}, not one model's score.")
    return result


def clusters_of(cluster: Any, source: Any, score: Score) -> Indices | None:
    """Number the clusters of the first model's observations, if there are any."""
    if cluster is None:
        return None
    observations = Observations(score.pointwise.layout)
    if (model := model_of(source)) is not None and score.n_obs == model.n_obs:
        observations = model.observations
    return Groups.of(cluster, observations, "cluster").codes


def attributed(name: str, findings: Iterable[Finding]) -> list[Finding]:
    """Put a model's name on its findings, for a result that holds several models."""
    return [replace(f, message=f"Model {name!r}: {f.message}") for f in findings]
