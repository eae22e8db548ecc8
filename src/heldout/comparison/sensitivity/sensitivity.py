"""Checking the priors by power-scaling, with no refit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from heldout.comparison.entries import attributed, clusters_of, named_sources, score_all
from heldout.comparison.sensitivity.parameters import of_parameters
from heldout.comparison.sensitivity.scores import scaled_scores
from heldout.core.types import Indices
from heldout.core.verdicts import difference_from
from heldout.models.model import Model, model_of
from heldout.results.comparison import shared_design
from heldout.results.lineup import lined_up
from heldout.results.score import Score
from heldout.results.sensitivity import POWERS, ScaledScore, Sensitivity
from heldout.scoring.assembly import warn_of_doubts
from heldout.scoring.criteria.every import Scores
from heldout.scoring.findings.draws import draw_findings
from heldout.scoring.one_pass import summarise_draws
from heldout.scoring.options import Options
from heldout.scoring.prepare import prepare
from heldout.support.errors import InputError, concerning


def sensitivity(models: Any, *, cluster: Any = None, **options: Any) -> Sensitivity:
    """Find what depends on the priors, by raising them to a power (Kallioinen et al. 2023).

    For one model, `to_pandas()` says which parameters lean on the prior or conflict with it. For
    several, `robust` says whether the verdicts of LOO survive priors of half and twice the power.

    Args:
        models: a `Fit`, an adapted model or a `Model` with `log_prior`; or a dict of them by name.
        cluster: as for `compare`.
        **options: those of `loo`, for the scores of several models.

    >>> import heldout as ho
    >>> table = {"x": [0, 1, 2, 3, 4, 5, 6, 7], "y": [1, 2, 2, 4, 6, 9, 14, 20]}
    >>> narrow = ho.fit("y ~ x", table, family="poisson", prior_sd=0.05, seed=1)
    >>> sensitivity(narrow).to_pandas().diagnosis["x"]
    'prior-data conflict'
    """
    checked: dict[str, Model] = {}
    if isinstance(models, Mapping | list | tuple):
        for name, source in named_sources(models).items():
            with concerning(f"Model {name!r}"):
                checked[name] = _with_prior(source)
    else:
        model = _with_prior(models)
        checked[model.name] = model
    settings = Options.of(options, sources=checked.values())
    settings.refuse(("conditional",), "sensitivity")
    if len(checked) == 1:
        result = _of_one(*checked.popitem(), settings)
    else:
        result = _of_several(checked, cluster, settings)
    warn_of_doubts(result.findings, "This check of the priors is not reliable.")
    return result


def _with_prior(source: Any) -> Model:
    if (model := model_of(source)) is None or model.log_prior is None:
        raise InputError(
            "A check of the prior needs the prior apart from the likelihood. Pass a heldout.fit, "
            "a model from from_pymc or another adapter, or a heldout.Model with log_prior."
        )
    return model


def _of_one(name: str, model: Model, options: Options) -> Sensitivity:
    parameters, findings = of_parameters(name, model)
    of_draws = draw_findings(summarise_draws(prepare(model, options), "lppd"))
    doubts = [finding for finding in of_draws if finding.casts_doubt]
    return Sensitivity(models=(parameters,), findings=(*doubts, *findings))


def _of_several(models: dict[str, Model], cluster: Any, options: Options) -> Sensitivity:
    def at_each_power(model: Model, own: Options) -> Scores:
        scores = scaled_scores(model, own)
        return Scores(scores[POWERS.index(1)], lambda: scores)

    every = score_all(models, options, at_each_power)
    scores = {name: own.others() for name, own in every.items() if own.others}
    ranked = sorted(models, key=lambda name: -every[name].main.elpd)
    first = next(iter(models))
    clusters = clusters_of(cluster, models[first], every[first].main)
    by_power = [
        _standings({name: own[place] for name, own in scores.items()}, ranked[0], power, clusters)
        for place, power in enumerate(POWERS)
    ]

    rows, findings = [], []
    for name in ranked:
        parameters, own = of_parameters(name, models[name])
        rows.append(replace(parameters, scores=tuple(one[name] for one in by_power)))
        own = [finding for finding in own if finding.code != "no_scaled_means"]
        own += [one for score in scores[name] for one in score.findings if one.casts_doubt]
        findings += attributed(name, dict.fromkeys(own))
    return Sensitivity(models=tuple(rows), findings=tuple(findings))


def _standings(
    scores: dict[str, Score], best: str, power: float, clusters: Indices | None
) -> dict[str, ScaledScore]:
    """Set each model against the one that was best before the priors were scaled."""
    entries, _ = lined_up(scores)
    design = shared_design(entries, clusters)
    contenders = {entry.name: entry.contender(entries) for entry in entries}
    standings = {best: ScaledScore(power, scores[best].elpd, scores[best].mcse, 0.0, 0.0, "best")}
    for name in scores.keys() - {best}:
        score, gap = scores[name], scores[name].elpd - scores[best].elpd
        behind, ahead = (best, name) if gap > 0 else (name, best)
        found = difference_from(contenders[behind], contenders[ahead], design)
        verdict = "better" if gap > 0 and found.verdict == "worse" else found.verdict
        standings[name] = ScaledScore(power, score.elpd, score.mcse, gap, found.error_diff, verdict)
    return standings
