"""What predictions say: their metrics, their calibration and their methods."""

import math

import numpy as np

from heldout.report.kinds.calibration import calibration_verdict, checking_calibration
from heldout.report.kinds.parts import ResultOutline
from heldout.report.kinds.score import (
    CRITERION_NAMES,
    repairing,
)
from heldout.report.references import CITED_CRITERIA
from heldout.report.tables import (
    PrintedTable,
    number,
)
from heldout.results.predictions import Predictions, interval_levels
from heldout.results.score import REPAIRS
from heldout.support.wording import counted


def outline(predictions: Predictions) -> ResultOutline:
    title = (
        f"Predictions by {CRITERION_NAMES[predictions.criterion]} of "
        f"{counted(predictions.n_obs, 'observation')}, from {counted(predictions.n_draws, 'draw')}"
    )
    notes = [
        "Errors are those of the predictive mean. The CRPS has the sign that it has in R's loo.",
        *predictions.assumptions,
    ]
    has_coverage = not (predictions.binary or predictions.censored.any())
    quantiles = predictions.quantiles.values
    if has_coverage and (quantiles == np.round(quantiles)).all():
        notes.append(
            "Intervals of counts include their ends, so even a true model's hold more than their "
            "nominal share. The PIT check allows for that."
        )
    conclusion = calibration_verdict(predictions)
    if not predictions.reliable:
        conclusion += " These estimates are NOT reliable; the findings say why."
    shown = [metrics_table(predictions)]
    if has_coverage:
        shown.append(coverage_table(predictions))
    return ResultOutline(title, shown, notes, conclusion, predictions.findings)


def methods(result: Predictions) -> list[str]:
    size, method = counted(result.n_obs, "observation"), CITED_CRITERIA[result.criterion]
    return [
        f"We predicted {size} by {method}, from {counted(result.n_draws, 'draw')}.",
        *result.assumptions,
        *repairing([one for one in result.method[result.weights_reliable] if one in REPAIRS]),
        "Accuracy was measured by the errors of the predictive means, the CRPS (Gneiting and "
        "Raftery 2007) and the scaled CRPS (Bolin and Wallin 2023).",
        *checking_calibration(result),
    ]


def metrics_table(predictions: Predictions) -> PrintedTable:
    rows = [
        [name, *_to_its_error(one.value, one.se), "higher" if one.higher_is_better else "lower"]
        for name, one in predictions.metrics.items()
    ]
    return PrintedTable(["metric", "estimate", "SE", "better"], rows, (0, 3))


def coverage_table(predictions: Predictions) -> PrintedTable:
    """Tabulate where the observations lie against the intervals that `interval` gives."""
    rows, y = [], predictions.y
    for p in (0.5, 0.8, 0.9, 0.95):
        low, high = predictions.at_levels(interval_levels(p)).values
        below, above = (y < low).mean(), (y > high).mean()
        rows.append([f"{p:.0%}", *(f"{part:.1%}" for part in (below, 1 - below - above, above))])
    return PrintedTable(["nominal", "below", "inside", "above"], rows)


def _to_its_error(value: float, se: float) -> tuple[str, str]:
    """Round both to the third digit of the SE, since a metric has the units of the data."""
    decimals = max(2 - math.floor(math.log10(se)), 0) if 0 < se < math.inf else 3
    if decimals > 8:
        return f"{value:.4g}", f"{se:.3g}"
    return number(value, decimals), number(se, decimals)
