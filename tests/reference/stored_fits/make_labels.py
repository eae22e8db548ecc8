"""Write the saved fits labels_*.fit, whose labels later versions would read or order otherwise.

They were written by heldout 0.2.0, and stay as they are. labels.json has what it made of each.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import heldout as ho

FITS = {
    "order": ("y ~ site + x:I(site < 'a')", {"priors": {"site[Étang]": stats.norm(1, 2)}}),
    "relabelled": ("y ~ factor(site, labels = c('p', 'q', 'q', 'r', 'r', 'r'))", {}),
    "groups": ("y ~ (1|site) + (1|a:b)", {}),
    "response": ("site ~ x", {"family": "categorical"}),
    "spellings": ("y ~ factor(id) + I(id == '7')", {"shrinkage": True}),
    "times": ("y ~ factor(day) + wait + clock", {}),
    "leak": ("cbind(dead, alive) ~ dead", {"family": "binomial"}),
    "counts": ("y ~ x", {"counts": "alive"}),
}


def table() -> pd.DataFrame:
    rng, row = np.random.default_rng(1), np.arange(36)
    columns = {
        "site": ["Étang", "Forêt", "control", "Treated", "<5", "10+"] * 6,
        "a": np.repeat(["1", "1:1", "2", "2:1"], 9),
        "b": np.repeat(["1:1", "1"] * 2, 9),
        "id": ["7", " 7", "7.0", ""] * 9,
        "day": pd.Timestamp("2024-01-31") + pd.to_timedelta(row % 3, "D"),
        "wait": pd.to_timedelta(row**2, "h"),
        "clock": ["08:00:00", "14:00:00"] * 18,
        "dead": row % 7,
        "alive": 1 + row % 3,
    }
    return pd.DataFrame(columns | {name: rng.normal(size=36).round(2) for name in "xy"})


def answers(fit: ho.Fit) -> dict[str, object]:
    """Return the parameters' means, and terms of the fitted rows and of the same rows as new."""
    new = table().drop(columns=["alive"] * ("cbind" not in fit.formula))
    return {
        "means": {name: float(draws.mean()) for name, draws in fit.draws.items()},
        "log_lik": fit.log_lik(fit.flat_points[:1], np.arange(fit.n_obs))[0].round(8).tolist(),
        "new": fit.log_lik_of(new).fetch(slice(0, 36))[0].round(8).tolist(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    here, known = Path(__file__).parent, {}
    for name, (formula, options) in FITS.items():
        fit = ho.fit(formula, table(), chains=1, draws=20, seed=1, **options)
        fit.save(here / f"labels_{name}.fit")
        known[name] = answers(fit)
    (here / "labels.json").write_text(json.dumps(known) + "\n")
