"""Checking the priors by power-scaling, with no refit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from heldout.comparison.entries import attributed, clusters_of, named_sources, score_all
from heldout.comparison.sensitivity.parameters import of_parameters
from heldout.comparison.sensitivity.scores import scaled_scores
from heldout.core.types import Indices
from heldout.core.verdicts import difference_from
from heldout.models.model import Model, model_of
from heldout.results.comparison import Entry, shared_design
from heldout.results.finding import Finding
from heldout.results.lineup import lined_up
from heldout.results.score import Score
from heldout.results.sensitivity import POWERS, ModelSensitivity, ScaledScore, Sensitivity
from heldout.scoring.assembly import warn_of_doubts
from heldout.scoring.criteria.every import Scores
from heldout.scoring.findings.draws import draw_findings
from heldout.scoring.one_pass import summarise_draws
from heldout.scoring.options import Options
from heldout.scoring.prepare import prepare
from heldout.support.errors import InputError, concerning
from heldout.support.progress import working


@working("Checking the priors")
def sensitivity(models: Any, *, cluster: Any = None, **options: Any) -> Sensitivity:
    """Find what depends on the priors, by raising them to a power (Kallioinen et al. 2023).

    For one model, `to_pandas()` says which parameters lean on the prior or conflict with it. For
    several, `robust` says whether the verdicts of LOO survive priors of half and twice the power.

    Args:
        models: a `Fit`, an adapted model or a `Model` with `log_prior`; or a dict of them by name.
        cluster: as for `compare`.
        **options: those of `loo`, such as `counts`, or `by` for the scores of several models.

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
    data = prepare(model, options)
    parameters, findings = of_parameters(name, model, data)
    of_draws = draw_findings(summarise_draws(data, "lppd"))
    doubts = [finding for finding in of_draws if finding.casts_doubt]
    return Sensitivity(models=(parameters,), findings=(*doubts, *findings))


class _Checked(NamedTuple):
    parameters: ModelSensitivity
    scores: list[Score]
    """There is one for each of `POWERS`."""
    findings: list[Finding]


def _of_several(models: dict[str, Model], cluster: Any, options: Options) -> Sensitivity:
    checked: dict[str, _Checked] = {}
    names = iter(models)

    def check_next(model: Model, own: Options) -> Scores:
        name = next(names)
        checked[name] = _check(name, model, own)
        return Scores(checked[name].scores[POWERS.index(1)])

    # This puts options such as counts in each model's own order of observations.
    unscaled = {name: own.main for name, own in score_all(models, options, check_next).items()}
    ranked = sorted(models, key=lambda name: -unscaled[name].elpd)
    first = next(iter(models))
    clusters = clusters_of(cluster, models[first], unscaled[first])
    entries, findings = lined_up(unscaled)

    by_power = []
    for place, power in enumerate(POWERS):
        scaled = [replace(entry, score=checked[entry.name].scores[place]) for entry in entries]
        by_power.append(_standings(scaled, ranked[0], power, clusters))
    rows = []
    for name in ranked:
        rows.append(replace(checked[name].parameters, scores=tuple(one[name] for one in by_power)))
        findings += attributed(name, checked[name].findings)
    return Sensitivity(models=tuple(rows), findings=tuple(findings))


def _check(name: str, model: Model, options: Options) -> _Checked:
    data = prepare(model, options)
    scores = scaled_scores(model, data)
    parameters, findings = of_parameters(name, model, data)
    findings = [finding for finding in findings if finding.code != "no_scaled_means"]
    findings += [one for score in scores for one in score.findings if one.casts_doubt]
    return _Checked(parameters, scores, list(dict.fromkeys(findings)))


def _standings(
    entries: list[Entry], best: str, power: float, clusters: Indices | None
) -> dict[str, ScaledScore]:
    """Set each model against the one that was best before the priors were scaled."""
    scores = {entry.name: entry.score for entry in entries}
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
