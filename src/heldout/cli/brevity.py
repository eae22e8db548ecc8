"""What `heldout fit` leaves out of a ranking's text, so that the answer fits on a screen."""

from dataclasses import replace
from typing import Any


def condensed(ranking: Any, *, verbose: bool) -> Any:
    """Return the ranking with each finding that all its models share given once.

    Unless `verbose`, it also lacks the details of integrating effects out, which a note mentions.
    """
    from heldout.comparison.entries import attributed

    first, *others = (row.score.findings for row in ranking.models)
    shared = [one for one in first if not one.casts_doubt and all(one in own for own in others)]
    repeats = [one for name in ranking for one in attributed(name, shared)]
    findings = [*shared, *(one for one in ranking.findings if one not in repeats)]
    return replace(
        ranking, findings=tuple(one for one in findings if verbose or one.code != "integrated")
    )
