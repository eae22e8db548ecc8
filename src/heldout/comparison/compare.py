"""Ranking models by how well they predict."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from heldout.comparison.caveats import caveats
from heldout.comparison.criteria import criteria_table
from heldout.comparison.entries import attributed, clusters_of, named_sources, score_all
from heldout.comparison.given import given_alike
from heldout.core.logspace import softmax
from heldout.core.pseudo_bma import bootstrapped_pseudo_bma, pseudo_bma_by_design
from heldout.core.stacking import stacking
from heldout.core.totals import SamplingDesign
from heldout.core.types import Floats, Indices
from heldout.core.verdicts import Contender, Difference, difference_from
from heldout.models.model import model_of
from heldout.predicting.on_demand import may_predict, quiet_predictions, reusable
from heldout.results.comparison import Comparison, Entry, PendingCriteria, Row, shared_design
from heldout.results.finding import Finding
from heldout.results.lineup import lined_up
from heldout.results.score import Score
from heldout.scoring.assembly import LEAVING_OUT
from heldout.scoring.criteria.every import CRITERIA, FROM_ONE_FIT, Scores, scores_by
from heldout.scoring.options import COMMON, OF_SOME_CRITERIA, Options
from heldout.scoring.smoothing import Estimates
from heldout.support.errors import InputError, check_choice, warn_quoting
from heldout.support.progress import working
from heldout.support.seeds import settled_seed
from heldout.support.wording import listing

WEIGHTS = ("stacking", "pseudo-bma", "pseudo-bma+")

_MISLEADING = ("mixed_measures", "different_groups", "effects_see_future", "neighbours_decide")
_IN_SAMPLE = (
    "{} on the data that the models were fitted to always favours the more flexible model, so it "
    "cannot rank them. Use loo; or, for a separate test set, heldout.lppd(..., held_out=True)."
)


@working("Comparing")
def compare(
    models: Any,
    *,
    criterion: str | None = None,
    weights: str | None = "stacking",
    cluster: Any = None,
    **options: Any,
) -> Comparison:
    """Rank models, with the uncertainty of each difference and a verdict.

    Observations are paired by label or index, so the models may store them in different orders.

    Args:
        models: a dict of sources or scores by name.
        criterion: "loo", "waic", "dic", "aic", "aicc", "bic", "kfold" or "lfo". By default that
            of the scores passed, and otherwise "loo".
        weights: "stacking", "pseudo-bma", "pseudo-bma+" or None.
        cluster: a label per observation of the first model, or a column of its table. The SE of
            a difference then allows for dependence within each cluster.
        **options: those of `loo`, for every source. Values per observation are in the order of
            the first source, and follow each observation in the others. K-fold also takes `k`,
            `stratify`, `near` and `folds`, which the models share; leave-future-out takes `start`
            and `horizon`; and LOO takes `subsample`, the size of a `loo_subsample`.

    >>> import numpy as np, heldout as ho
    >>> rng = np.random.default_rng(1)
    >>> y = rng.normal(size=200)
    >>> def log_lik(sd):
    ...     mean = y.mean() + sd * rng.normal(size=(4, 1000, 1)) / np.sqrt(200)
    ...     return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))
    >>> ranking = ho.compare({"sd 1": log_lik(1), "sd 2": log_lik(2)})
    >>> ranking.best, ranking["sd 2"].verdict
    ('sd 1', 'worse')
    """
    sources = named_sources(models)
    checked = Options.of(options, (*COMMON, *OF_SOME_CRITERIA), sources=sources.values())
    if len(sources) < 2:
        raise InputError(
            "A comparison needs two models or more. For one, use loo or heldout score."
        )
    if criterion in ("lppd", "deviance") and not all(
        isinstance(s, Score) for s in sources.values()
    ):
        raise InputError(_IN_SAMPLE.format(criterion))
    if isinstance(weights, str):
        weights = weights.lower().replace("_", "-")
    if weights is not None:
        check_choice("weights", weights, WEIGHTS)

    given = [source.criterion for source in sources.values() if isinstance(source, Score)]
    if criterion is not None and criterion not in given:
        check_choice("criterion", criterion, CRITERIA)
    # Draws beside a finished K-fold score get LOO, which it may be compared with.
    wanted = criterion or next((name for name in given if name in FROM_ONE_FIT), "loo")
    sources = given_alike(sources) if wanted in LEAVING_OUT else sources
    every = score_all(sources, checked, scorer := _Scorer(wanted))
    scores = {name: own.main for name, own in every.items()}
    _check_comparable(scores, criterion)
    entries, findings = lined_up(scores)
    _check_same_buffers(entries)

    clusters = clusters_of(cluster, sources[entries[0].name], entries[0].score)
    pending = PendingCriteria(list(every), partial(criteria_table, every, findings))
    table = pending if any(one.others for one in every.values()) else None
    comparison = _ranked(entries, findings, weights, clusters, checked.seed, table)
    _warn_about(comparison)
    regressions = {
        name: model
        for name, source in sources.items()
        if (model := model_of(source)) and model.description and model.description.fitted
    }
    comparison = replace(comparison, sources=regressions)
    best = comparison.models[0]
    if may_predict(sources[best.name], best.score, checked):
        known = scorer.estimates if scorer.best is scores[best.name] else None
        predict = cache(partial(quiet_predictions, sources[best.name], checked, known))
        return replace(comparison, predict_best=predict)
    return comparison


@dataclass
class _Scorer:
    """Scores sources by a criterion, and keeps the estimates of the best alone, for its report."""

    criterion: str
    best: Score | None = None
    estimates: Estimates | None = None

    def __call__(self, source: Any, options: Options) -> Scores:
        main, others, estimates = scores_by(self.criterion, source, options)
        if self.best is None or main.elpd > self.best.elpd:
            self.best, self.estimates = main, reusable(estimates)
        return Scores(main, others)


def _check_comparable(scores: dict[str, Score], criterion: str | None) -> None:
    kinds = {}
    for name, score in scores.items():
        if score.criterion in ("lppd", "deviance") and score.variant != "held-out":
            raise InputError(f"Model {name!r}: " + _IN_SAMPLE.format(score.criterion))
        if not math.isfinite(score.elpd):
            raise InputError(f"Model {name!r}: its elpd is {score.elpd}, so it has no difference.")
        kind = f"{score.variant} {score.criterion}" if score.variant else score.criterion
        kinds[name] = f"{kind} {score.horizon} steps ahead" if score.horizon > 1 else kind
    if criterion is not None and criterion not in {score.criterion for score in scores.values()}:
        raise InputError(
            f"criterion is {criterion!r}, but these are finished scores of "
            f"{listing(sorted(set(kinds.values())))}. Leave criterion out, or pass the draws."
        )
    if len(set(kinds.values())) > 1 and set(kinds.values()) != {"loo", "kfold"}:
        which = listing([f"{name!r} has {kind}" for name, kind in kinds.items()])
        raise InputError(
            f"The models were scored by different criteria: {which}. The gap between two criteria "
            "would pass for a gap between the models. Score all by the same one."
        )


def _check_same_buffers(entries: list[Entry]) -> None:
    """Refuse scores that did not keep the same neighbours out of each prediction."""
    first, *others = entries
    shared = _kept_apart(first)
    for other in others:
        if not np.array_equal(shared, _kept_apart(other)):
            ours, theirs = (_separation_in_words(one.score) for one in (first, other))
            raise InputError(
                f"Model {first.name!r} was scored {ours}, and {other.name!r} "
                f"{theirs if theirs != ours else 'so too, but at other places'}. Those are "
                "different prediction tasks. Score all with the same near, and radius or k."
            )


def _kept_apart(entry: Entry) -> Any:
    """Return something that is equal for scores with the same buffers, blocks, or neither."""
    separation, folds = entry.score.separation, entry.score.pointwise.fold
    if separation is None:
        return "neither"
    if separation.radius is not None:
        return separation.buffers(entry.order)
    assert folds is not None
    # Each block is known by its first unit, whatever its number.
    _, firsts, blocks = np.unique(entry.aligned(folds), return_index=True, return_inverse=True)
    return firsts[blocks]


def _separation_in_words(score: Score) -> str:
    if (separation := score.separation) is None:
        return "without near"
    if separation.radius is not None:
        return f"with a buffer of radius {separation.radius:g}{separation.along}"
    assert score.pointwise.fold is not None
    return f"on {score.pointwise.fold.max() + 1} blocks{separation.along}"


def _ranked(
    entries: list[Entry],
    findings: list[Finding],
    method: str | None,
    clusters: Indices | None,
    seed: int | None,
    table: PendingCriteria | None,
) -> Comparison:
    design = shared_design(entries, clusters)
    entries = sorted(entries, key=lambda entry: -entry.score.elpd)
    contenders = [entry.contender(entries) for entry in entries]
    if method is not None and any(contender.pointwise is None for contender in contenders):
        method = "pseudo-bma"
    seed = settled_seed(seed) if method == "pseudo-bma+" else seed
    weights, weight_findings = _weights(contenders, design, method, seed)

    best = entries[0].score
    rows: list[Row] = []
    for entry, contender, weight in zip(entries, contenders, weights.tolist(), strict=True):
        if rows:
            difference = difference_from(contender, contenders[0], design)
            mcse_diff = math.hypot(entry.score.mcse, best.mcse)
        else:
            difference, mcse_diff = Difference(0.0, 0.0, 0.0, math.nan, "best"), 0.0
        columns: dict[str, Any] = difference._asdict() | {"mcse_diff": mcse_diff, "weight": weight}
        rows.append(Row(entry.name, entry.score, entry.order, **columns))
    own = [finding for row in rows for finding in attributed(row.name, row.score.findings)]
    return Comparison(
        models=tuple(rows),
        weights=method,
        findings=(*own, *findings, *caveats(rows, design), *weight_findings),
        other_criteria=table,
        clusters=clusters,
        seed=seed,
    )


def _weights(
    contenders: list[Contender], design: SamplingDesign, method: str | None, seed: int | None
) -> tuple[Floats, list[Finding]]:
    if method is None:
        return np.full(len(contenders), np.nan), []
    if method == "pseudo-bma":
        return softmax(np.array([contender.elpd for contender in contenders])), []
    elpd = [contender.pointwise for contender in contenders if contender.pointwise is not None]
    if method == "pseudo-bma+":
        rng = np.random.default_rng(seed)
        if design.survey is not None:
            return pseudo_bma_by_design(np.array(elpd).T, design.survey, rng), []
        return bootstrapped_pseudo_bma(np.array(elpd).T, design.counts, rng), []
    weights, shortfall = stacking(elpd, design.counts)
    if shortfall < 1e-6:
        return weights, []
    message = (
        f"The stacking weights may fall short of the best mixture by {shortfall:.2g} per "
        'observation. Use weights="pseudo-bma+".'
    )
    return weights, [Finding("weights_not_optimal", message)]


def _warn_about(comparison: Comparison) -> None:
    serious = [f for f in comparison.findings if f.casts_doubt or f.code in _MISLEADING]
    if not serious:
        return
    if not comparison.reliable:
        lead = "This comparison is not reliable."
    elif any(finding.casts_doubt for finding in serious):
        lead = "The verdicts hold, but not every score is reliable."
    else:
        lead = "This comparison may mislead."
    warn_quoting(lead, (f"[{finding.code}] {finding.message}" for finding in serious))
