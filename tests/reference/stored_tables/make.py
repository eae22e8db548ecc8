"""Write the saved fits of this folder, whose tables have columns of unusual types.

heldout 0.2.0 wrote them, and could not load them in the same process. They stay as they are.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import heldout as ho

rng, each = np.random.default_rng(1), np.arange(24) % 4
table = pd.DataFrame({"x": rng.normal(size=24), "y": rng.normal(size=24)})


def labels(*four: object) -> pd.Series:
    return pd.Series([four[at] for at in each], dtype=object)


months = pd.Categorical(pd.period_range("2020-09", periods=4, freq="M")[each])
unused = {
    "bands": pd.cut(table["x"].where(each > 0), 3),
    "days": pd.cut(pd.date_range("2020-01-01", periods=24), 3),
    "months": months,
    "pairs": pd.Categorical(labels((1, 2), (2, 3), (10, 3), (4, 4))),
    "lists": pd.array([[at] for at in each.tolist()], pd.ArrowDtype(pa.list_(pa.int64()))),
}
FITS = {
    "unused": ("y ~ x", table.assign(**unused)),
    "intervals": ("y ~ c", table.assign(c=pd.qcut(table["x"] * 20, 4))),
    "interval_objects": ("y ~ c", table.assign(c=pd.cut(table["x"], 3).astype(object))),
    "periods": ("y ~ factor(c)", table.assign(c=months)),
    "mixed": (
        "y ~ factor(c) + d",
        table.assign(c=labels(10, "a", 2, "b"), d=["9a", "10a", "1"] * 8),
    ),
    "tuples": ("y ~ c", table.assign(c=labels((1, 2), (2, 3), (10, 3), (4, 4)))),
    "mixed_tuples": ("y ~ c", table.assign(c=labels(("a", 2), ("a", 10), ("b", 3), ("b", 4)))),
    "unsortable": ("y ~ factor(c)", table.assign(c=labels(1j, 3j, 2j, (1,)))),
    "long_doubles": ("y ~ c", table.assign(c=each.astype(np.longdouble) / 3)),
    "index": ("y ~ x", table.set_index([pd.cut(table["x"], 3), np.arange(24)])),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    here, known = Path(__file__).parent, {}
    for name, (formula, data) in FITS.items():
        fit = ho.fit(formula, data, chains=1, draws=20, seed=1)
        fit.save(here / f"{name}.fit")
        terms = fit.log_lik(fit.flat_points[:1], np.arange(24))[0]
        known[name] = {
            "names": fit.names,
            "terms": terms.tolist(),
            "first": str(fit.layout.labels[0]),
        }
    (here / "known.json").write_text(json.dumps(known) + "\n")
