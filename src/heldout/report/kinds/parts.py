"""The parts that every result's outline has."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from heldout.report.tables import (
    PrintedTable,
)
from heldout.results.finding import Finding
from heldout.results.result import Result
from heldout.support.wording import listing


class ResultOutline(NamedTuple):
    title: str
    tables: Sequence[PrintedTable]
    notes: Sequence[str]
    """They say how to read the tables, and what was assumed."""
    conclusion: str
    findings: Sequence[Finding]
    key: Mapping[str, str] = {}
    """This explains the short names, if the tables have any."""
    question: str = ""
    """What the result answers, in plain words. It heads a page whose title is technical."""


def doubt_codes(result: Result) -> list[str]:
    return list(dict.fromkeys(finding.code for finding in result.findings if finding.casts_doubt))


def with_owners(sentences: Mapping[str, Sequence[str]]) -> list[str]:
    """Give each model's sentences once, and say whose they are unless they are every model's."""
    shared, owned = [], []
    for text in dict.fromkeys(text for own in sentences.values() for text in own):
        whose = [repr(name) for name, own in sentences.items() if text in own]
        if len(whose) == len(sentences):
            shared.append(text)
        else:
            start = text[:1].lower() if text.partition(" ")[0].istitle() else text[:1]
            owned.append(f"For {listing(whose)}, {start}{text[1:]}")
    return shared + owned
