"""What a check of the priors says: its tables, its conclusion and its methods."""

import numpy as np

from heldout.core.power_scaling import THRESHOLD
from heldout.report.kinds.parts import ResultOutline
from heldout.report.tables import MISSING, PrintedTable, never_zero, number, span
from heldout.results.sensitivity import (
    CONFLICT,
    WEAK_LIKELIHOOD,
    ModelSensitivity,
    Sensitivity,
)
from heldout.support.wording import counted, listing

# The table fits on a screen.
_MOST_ROWS = 30


def outline(result: Sensitivity) -> ResultOutline:
    return ResultOutline(
        _title(result), _tables(result), _notes(result), conclusion(result), result.findings
    )


def _title(result: Sensitivity) -> str:
    if result.compares:
        return f"The verdicts on {len(result.models)} models under weaker and stronger priors"
    return f"Sensitivity of {counted(len(result.models[0].parameters), 'parameter')} to the prior"


def _tables(result: Sensitivity) -> list[PrintedTable]:
    if not result.compares:
        return [_parameter_table(result.models[0])]
    rows = [
        [
            model.name,
            f"{one.power:g}",
            "reference" if one.standing == "best" else one.standing,
            never_zero(one.difference),
            MISSING if one.standing == "best" else span(*one.interval),
            number(one.elpd),
        ]
        for model in result.models
        for one in model.scores
    ]
    return [
        PrintedTable(["model", "power", "verdict", "elpd_diff", "interval", "elpd"], rows, (0, 2))
    ]


def _notes(result: Sensitivity) -> list[str]:
    notes = ["The distribution of any group effects is part of the model, and is not scaled."]
    if result.compares:
        return [
            "Every model's prior is raised to the power, so 0.5 is weaker and 2 is stronger. "
            "Differences are from the model that is best with the priors as they are.",
            *notes,
        ]
    if (n_hidden := len(result.models[0].parameters) - _MOST_ROWS) > 0:
        notes.append(f"The {n_hidden:,} least sensitive parameters are left out here.")
    return [
        "The sensitivities say how fast the posterior moves as the prior or the likelihood is "
        f"raised to a power, and matter from {THRESHOLD} on. The weaker prior has half the power, "
        "and the stronger twice.",
        *notes,
    ]


def conclusion(result: Sensitivity) -> str:
    if not result.compares:
        sentences = _leaning(result.models[0], "") or [_none_flagged(result)]
    else:
        sentences = [_survival(result)]
        for model in result.models:
            sentences += _leaning(model, f" in {model.name!r}")
    if not result.reliable:
        sentences.append("Not every number here is reliable; the findings say why.")
    return " ".join(sentences)


def methods(result: Sensitivity) -> list[str]:
    sentences = [
        "Sensitivity to the top level of the priors was checked by power-scaling (Kallioinen et "
        f"al. 2023), with a threshold of {THRESHOLD}."
    ]
    if result.compares:
        sentences.append(
            "Leave-one-out scores under priors of half and twice the power came from reweighting "
            "the same draws."
        )
    return sentences


def _none_flagged(result: Sensitivity) -> str:
    codes = {finding.code for finding in result.findings}
    if "flat_prior" in codes:
        return "The prior is flat, so there was nothing to scale."
    if not result.reliable:
        return "No parameter was flagged."
    if "unscaled_priors" in codes:
        return (
            "No parameter is sensitive to the priors that were scaled; the findings name the rest."
        )
    return "No parameter is sensitive to the prior."


def _survival(result: Sensitivity) -> str:
    if result.robust:
        survives = "Every verdict survives priors of half and twice the power."
        if any(finding.code in ("flat_prior", "unscaled_priors") for finding in result.findings):
            return f"{survives} The findings name the priors that were not scaled."
        return survives
    changed, unknown = [], []
    for model in result.models:
        standings = {one.standing for one in model.scores}
        if len(standings - {"unreliable"}) > 1:
            changed.append(repr(model.name))
        elif "unreliable" in standings:
            unknown.append(repr(model.name))
    sentences = []
    if changed:
        sentences.append(f"The verdict on {listing(changed)} depends on the priors.")
    if unknown:
        sentences.append(
            f"Whether the verdict on {listing(unknown)} survives could not be checked."
        )
    return " ".join(sentences)


def _leaning(model: ModelSensitivity, where: str) -> list[str]:
    order = np.argsort(-model.prior, kind="stable")
    readings = {
        CONFLICT: "The prior may conflict with the data for",
        WEAK_LIKELIHOOD: "The prior says more than the data about",
    }
    return [
        f"{reading} {listing([model.parameters[j] for j in flagged], most=5)}{where}."
        for diagnosis, reading in readings.items()
        if len(flagged := order[model.diagnosis[order] == diagnosis])
    ]


def _parameter_table(model: ModelSensitivity) -> PrintedTable:
    columns = ("mean_weaker", "mean", "mean_stronger", "sd")
    rows, diagnosis = [], model.diagnosis
    for j in np.sort(np.argsort(-model.prior, kind="stable")[:_MOST_ROWS]):
        # Each row shows two digits of its SD.
        decimals = max(1 - int(np.floor(np.log10(model.sd[j]))), 0) if model.sd[j] > 0 else 2
        slopes = number(model.prior[j], 3), number(model.likelihood[j], 3)
        moments = (number(getattr(model, name)[j], decimals) for name in columns)
        rows.append([model.parameters[j], *slopes, diagnosis[j], *moments])
    return PrintedTable(["parameter", "prior", "likelihood", "diagnosis", *columns], rows, (0, 3))
