"""Results saved by R's loo package, as Scores that can be compared."""

import math
from pathlib import Path

import numpy as np

from heldout.core.pareto import k_threshold
from heldout.core.types import Floats, Indices
from heldout.labels.layout import Layout
from heldout.results.finding import Finding
from heldout.results.score import Pointwise, Score
from heldout.sources.loglik import Names
from heldout.sources.opening import refusing_damage
from heldout.sources.readers.choice import quoted
from heldout.sources.readers.r.draws import holds_draws, is_result
from heldout.sources.readers.r.objects import KIND, RValue, parse, set_aside
from heldout.support.errors import InputError
from heldout.support.wording import counted


def read_result(path: Path, names: Names) -> Score | None:
    root = parse(path)
    with refusing_damage(path, KIND):
        if (result := _find(root, names, path)) is not None:
            return _as_score(result, path)
    set_aside(path, root)
    return None


def _find(root: RValue, names: Names, path: Path) -> RValue | None:
    if is_result(root):
        return root
    if root.is_a("brmsfit"):
        return _criterion_of(root, names, path)
    # R counts from 1, and a list from lapply has no names.
    members = ((name or str(at), member) for at, (name, member) in enumerate(root.items, 1))
    results = [
        (name, member) for name, member in members if is_result(member) or member.is_a("brmsfit")
    ]
    named = [member for name, member in results if names == (name,)]
    if len(named) == 1:
        return _find(named[0], (), path)
    if not results or any(holds_draws(member) for _, member in root.items):
        return None
    if len(results) > 1:
        labels = quoted([name for name, _ in results])
        raise InputError(f"{path} has the results {labels}. Name one with var= (--var).")
    return _find(results[0][1], (), path)


def _criterion_of(fit: RValue, names: Names, path: Path) -> RValue:
    """Return the result that brms's add_criterion has stored: the one named, else LOO, else any."""
    stored = dict(fit.items).get("criteria")
    results = {name: one for name, one in (stored.items if stored else ()) if is_result(one)}
    for name in names or ("loo", *results):
        if name in results:
            return results[name]
    wanted = names[0] if names else "loo"
    raise InputError(
        f'The brmsfit in {path} holds no {wanted!r}. In R, save add_criterion(fit, "{wanted}"), '
        "or use heldout_loo(fit), which also repairs the score."
    )


def _as_score(result: RValue, path: Path) -> Score:
    if result.is_a("psis_loo_ss"):
        raise InputError(
            f"{path} is a subsampled result, with values for only some observations. Save the "
            "result of loo() on all of them."
        )
    if result.is_a("sis_loo", "tis_loo"):
        raise InputError(
            f"{path} was computed without Pareto smoothing, so nothing shows whether it is "
            "reliable. Save the result of loo() with the default is_method."
        )
    parts = dict(result.items)
    matrix = parts["pointwise"].array
    assert matrix is not None
    table = dict(zip(parts["pointwise"].last_names, matrix.T.astype(np.float64), strict=True))
    criterion = next((name for name in ("loo", "waic", "kfold") if f"elpd_{name}" in table), None)
    if criterion is None or not np.isfinite(elpd := table[f"elpd_{criterion}"]).all():
        raise InputError(f"{path} has no finite pointwise LOO, WAIC or K-fold values. Rerun loo().")
    unknown = np.full(len(elpd), np.nan)
    p = table.get(f"p_{criterion}", unknown)
    diagnostics = dict(parts["diagnostics"].items) if "diagnostics" in parts else {}

    def diagnostic(name: str) -> Floats:
        values = diagnostics[name].numbers if name in diagnostics else None
        return unknown if values is None else values.astype(np.float64).reshape(len(elpd))

    k, mcse = diagnostic("pareto_k"), table.get("mcse_elpd_loo", unknown)
    n_draws = next(iter(result.counts("dims")), None)
    layout = Layout.of_shape(len(elpd), first_index=1)
    findings = _findings(criterion, k, p, n_draws, layout)
    reliable = np.ones(len(elpd), dtype=bool)
    reliable[[at for finding in findings for at in finding.observations]] = False
    pointwise = Pointwise.of(
        layout,
        "psis" if criterion == "loo" else criterion,
        reliable=reliable,
        elpd=elpd,
        p=p,
        lppd=elpd + p,
        pareto_k=k,
        mcse=mcse,
        ess=diagnostic("n_eff"),
        r_eff=diagnostic("r_eff"),
        fold=_folds(result, len(elpd)),
    )
    discrete = result.counts("discrete")
    return Score.summing(
        pointwise,
        criterion=criterion,
        mcse=math.sqrt(np.sum(mcse**2)) if reliable.all() else math.nan,
        n_draws=n_draws,
        measure=("mass" if discrete[0] else "density") if discrete else None,
        y_hash=_y_hash(result),
        assumptions=("Computed by R's loo package; the chains' convergence cannot be checked.",),
        findings=findings,
    )


def _y_hash(result: RValue) -> str | None:
    """Return the hash of the response with its package's name, since each hashes otherwise."""
    package = "rstanarm" if "discrete" in result.attributes else "brms"
    return next((f"{package}:{digest}" for digest in result.text("yhash")), None)


def _folds(result: RValue, n_obs: int) -> Indices | None:
    """Return the fold of each observation, counting from 0, if brms has recorded it."""
    folds = result.attributes["folds"].numbers if "folds" in result.attributes else None
    if folds is None or len(folds) != n_obs:
        return None
    return np.unique(folds, return_inverse=True)[1]


def _findings(
    criterion: str, k: Floats, p: Floats, n_draws: int | None, layout: Layout
) -> tuple[Finding, ...]:
    findings = []
    if criterion == "waic":
        code, bad, symptom = "high_p_waic", np.flatnonzero(p > 0.4), "p_waic is above 0.4"
        remedy = "Use LOO."
    else:
        threshold = k_threshold(max(n_draws or 4000, 2))
        code, bad = "high_k", np.flatnonzero(k > threshold)
        symptom = f"Pareto k is above {threshold:.2f}"
        remedy = (
            "The refits barely reach them: take more draws, or use more folds."
            if criterion == "kfold"
            else "Repair them in R with moment matching or refits, or use K-fold."
        )
    if len(bad):
        message = (
            f"{symptom} for {counted(len(bad), 'observation')} ({layout.listing(bad)}), which "
            f"probably have much influence on the fit. {remedy}"
        )
        findings.append(Finding(code, message, tuple(bad.tolist())))
    if n_draws is not None and n_draws < 100:
        findings.append(
            Finding("few_draws", f"There were only {n_draws} draws. Take 1,000 or more.")
        )
    return tuple(findings)
