"""The rows of a test table on which several regressions can all be scored."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from heldout.regression.formula.gaps import merged
from heldout.regression.reading import complete_rows
from heldout.regression.regression import Regression, read_for_all
from heldout.regression.specification import advice_to_impute
from heldout.results.finding import Finding
from heldout.sources.tables.rows import Rows


def common_new_rows(
    regressions: Sequence[Regression], source: Any, labels: Sequence[str], hints: Mapping[str, Any]
) -> tuple[list[pd.DataFrame], tuple[Finding, ...]]:
    """Return the table as each regression reads it, less the rows that any of them cannot use.

    Each table also keeps the columns in `labels`. A finding lists the rows that were left out.
    """
    tables = read_for_all(regressions, source, observed=True, **hints)
    pairs = zip(regressions, map(Rows.of, tables), strict=True)
    gaps = merged(one.gaps(rows, observed=True) for one, rows in pairs)
    advice = advice_to_impute([one.specification for one in regressions], tables[0], gaps)
    complete, findings = complete_rows(tables[0], gaps, f"The others are scored.{advice}")

    kept = []
    for regression, table in zip(regressions, tables, strict=True):
        rows = Rows(table, complete.used)
        # A bad value is refused here, while its row still has the number that it has in the file.
        regression.observations_of(rows)
        counts = [name for name in rows.names if name == regression.rows.counts_column]
        columns = [*regression.columns(), *counts, *labels]
        kept.append(pd.DataFrame({name: rows.column(name) for name in columns}))
    return kept, findings
