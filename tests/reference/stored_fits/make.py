"""Write the saved fits of this folder, and what the version that saved them made of each.

The files of format 1 were written by heldout 0.2.0, with `python make.py v1`, and stay as they are.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import heldout as ho

FITS = {
    "plain": ("y ~ year + I(year^2)", {}),
    "factor": ("y ~ 0 + x + f", {}),
    "origin": ("y ~ 0 + x", {}),
    "priors": ("y ~ x + year", {"priors": {"x": stats.halfnorm(0, 2), "Intercept": stats.t(3)}}),
    "prior_sd": ("n ~ x * f", {"family": "negbin", "prior_sd": 3}),
    "shrinkage": ("y ~ x + f + year", {"shrinkage": True}),
    "intercept": ("n ~ x + (1|g)", {"family": "poisson"}),
    "many_rows": ("n ~ x + (1|g)", {"family": "poisson", "counts": "many"}),
    "slopes": ("y ~ x + (x|g) + (0 + year|f)", {}),
    "smooth": ("y ~ s(x, k = 5)", {}),
    "sigma": ("y ~ x; sigma ~ year", {"family": "student"}),
    "counts": ("rating ~ x", {"family": "cumulative", "counts": "few"}),
    "categories": ("f ~ x", {"family": "categorical"}),
    "zeros": ("n ~ x", {"family": "zip"}),
}


def table() -> pd.DataFrame:
    rng, g = np.random.default_rng(1), np.arange(36) % 6
    x, year = rng.normal(3, 1, 36).round(2), np.arange(1985.0, 2021)
    y = x + rng.normal(size=6)[g] + ((year - 2003) / 10) ** 2 + rng.normal(size=36)
    columns = {"x": x, "year": year, "y": y.round(2), "g": g, "f": rng.choice([*"abc"], 36)}
    columns |= {"n": rng.poisson(np.exp(x / 2)), "rating": rng.integers(1, 5, 36)}
    return pd.DataFrame(columns | {"few": rng.integers(1, 4, 36), "many": 30})


def answers(fit: ho.Fit) -> dict[str, object]:
    points = fit.flat_points[:3]
    return {
        "means": {name: float(draws.mean()) for name, draws in fit.draws.items()},
        "priors": fit.summary().parameters["prior"].tolist(),
        "log_density": fit.log_density(points).tolist(),
        "log_lik": fit.log_lik(points, np.arange(2)).tolist(),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    here, known = Path(__file__).parent, {}
    for name, (formula, options) in FITS.items():
        fit = ho.fit(formula, table(), chains=1, draws=20, seed=1, **options)
        fit.save(here / f"{sys.argv[1]}_{name}.fit")
        known[name] = answers(fit)
    (here / f"{sys.argv[1]}.json").write_text(json.dumps(known) + "\n")
