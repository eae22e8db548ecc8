"""Each term's worth: the model is fitted again without it, and the two are compared."""

import warnings
from dataclasses import replace
from typing import Any

from heldout.comparison.compare import compare
from heldout.comparison.entries import attributed, clusters_of
from heldout.regression.fit import Fit
from heldout.regression.refitting import can_relearn
from heldout.regression.submodels import formulas_without_one, with_formula
from heldout.results.comparison import Comparison
from heldout.results.drop1 import Drop1, DroppedTerm
from heldout.scoring.assembly import warn_of_doubts
from heldout.scoring.criteria.loo import loo
from heldout.support.errors import HeldoutWarning, InputError, concerning
from heldout.support.progress import waiting, working
from heldout.support.seeds import settled_seed

_FULL = "full"


@working("Dropping each term")
def drop1(fit: Fit, seed: int | None = None, *, cluster: Any = None, **options: Any) -> Drop1:
    """Say what each term adds to prediction, by the LOO of the model without it.

    Each smaller model is fitted to the same rows, with the fit's family, priors and sampler. A term
    that is part of another, as x is of x:z, is not dropped.

    Args:
        fit: a result of `heldout.fit`.
        seed: by default the fit's own.
        cluster: as for `heldout.compare`.
        **options: those of `loo`. With `by=`, terms are judged by how they predict new groups.

    >>> import heldout as ho
    >>> counts = {"x": range(8), "z": [0, 1, 1, 0] * 2, "y": [1, 2, 2, 6, 9, 14, 25, 41]}
    >>> worth = ho.drop1(ho.fit("y ~ x + z", counts, family="poisson", seed=1))
    >>> worth.to_pandas().formula.to_dict()
    {'x': 'y ~ z', 'z': 'y ~ x'}
    """
    formulas = _smaller_formulas(fit)
    seed = settled_seed(fit.seed if seed is None else seed)
    # One warning, below, speaks for all the scores and comparisons.
    with warnings.catch_warnings(action="ignore", category=HeldoutWarning):
        full = loo(fit, seed=seed, **options)
        clusters = clusters_of(cluster, fit, full)
        rows, findings = [], list(full.findings)
        for term, formula in formulas.items():
            if formula is None:
                continue
            name, settings = f"without {term}", fit.settings._replace(seed=seed)
            with concerning(f"Without {term}"), waiting(f"Without {term}"):
                smaller = Fit(with_formula(fit.regression, formula), settings)
                score = loo(smaller, seed=seed, **options)
            pair = compare({_FULL: full, name: score}, weights=None, cluster=clusters)
            rows.append(_row(term, formula, pair, name))
            # What the full model's score has said, such as the rows left out, is said only once.
            said = attributed(_FULL, full.findings) + attributed(name, full.findings)
            findings += [finding for finding in pair.findings if finding not in said]

    result = Drop1(
        formula=fit.formula,
        score=full,
        terms=tuple(rows),
        kept=tuple(term for term, formula in formulas.items() if formula is None),
        n_clusters=None if clusters is None else int(clusters.max()) + 1,
        findings=tuple(dict.fromkeys(findings)),
    )
    held = "The verdicts hold, but not every score is reliable."
    warn_of_doubts(result.findings, held if result.reliable else "Some verdicts are not reliable.")
    return result


def _smaller_formulas(fit: Fit) -> dict[str, str | None]:
    """Return each term's formula without it, or refuse a model that has no term to drop."""
    if not isinstance(fit, Fit):
        raise InputError(
            "drop1 takes one result of heldout.fit, as it needs the formula. For another model, "
            "fit each version yourself and pass them to heldout.compare."
        )
    if not can_relearn(fit.regression):
        raise InputError(
            f"{fit.formula} was saved with the default priors of an earlier version, which the "
            "smaller models would not share. Fit it again."
        )
    formulas = formulas_without_one(fit.regression)
    if not any(formulas.values()):
        raise InputError(f"{fit.formula} has no term that can be dropped. Pass a larger model.")
    return formulas


def _row(term: str, formula: str, pair: Comparison, name: str) -> DroppedTerm:
    """Turn a ranking of two models into the difference of the one named from the other."""
    trailing, score = pair.models[1], pair[name].score
    row = DroppedTerm(
        term=term,
        formula=formula,
        elpd=score.elpd,
        p=score.p,
        elpd_diff=trailing.elpd_diff,
        se_diff=trailing.se_diff,
        error_diff=trailing.error_diff,
        mcse_diff=trailing.mcse_diff,
        standing=trailing.verdict,
    )
    if trailing.name == name:
        return row
    standing = "better" if row.verdict == "worse" else row.verdict
    return replace(row, elpd_diff=abs(row.elpd_diff), standing=standing)
