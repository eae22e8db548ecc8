"""Simulate the manual's tables, from birds.csv on, into examples/.

python scripts/make_examples.py
"""

from pathlib import Path

import numpy as np
import pandas as pd


def birds(rng):
    """Overdispersed counts that peak at 1,100 m and differ by habitat. The wind does nothing."""
    elevation = rng.uniform(200, 2000, 150).round(-1).astype(int)
    habitat = rng.choice(["forest", "meadow", "scrub"], 150)
    gain = pd.Series(habitat).map({"forest": 0, "meadow": -0.9, "scrub": -0.3})
    mean = np.exp(2.7 - ((elevation - 1100) / 650) ** 2 + gain)
    count = rng.negative_binomial(4, 4 / (4 + mean))
    wind = rng.gamma(3, 1, 150).round(1)
    return {"count": count, "elevation": elevation, "habitat": habitat, "wind": wind}


def pupils(rng):
    """Marks that rise with the hours of study, in 30 schools whose levels differ."""
    school = np.arange(30).repeat(5)
    hours = rng.uniform(0, 10, 150).round(1)
    mark = 50 + 2 * hours + rng.normal(0, 8, 30)[school] + rng.normal(0, 6, 150)
    return {"mark": mark.round(), "hours": hours, "school": [f"S{j + 1:02}" for j in school]}


def lake(rng):
    """A level with no trend, whose departures have a correlation of 0.8 from year to year."""
    lags = np.abs(np.subtract.outer(np.arange(100), np.arange(100)))
    level = 12 + 0.5 * np.linalg.cholesky(0.8**lags) @ rng.normal(size=100)
    return {"year": np.arange(1921, 2021), "level": level.round(2)}


def patients(rng):
    """Relapses that depend on age and the marker alone. A quarter of the scans are missing."""
    age, marker, noise, *others = rng.normal(size=(8, 300))
    relapse = rng.exponential(4 * np.exp(-0.5 * age - 0.8 * marker))
    follow_up = rng.uniform(1, 6, 300)
    scan = np.where(rng.random(300) < 0.25, np.nan, marker + 0.5 * noise)
    table = {"age": (60 + 10 * age).round(), "marker": marker, "scan": scan}
    table |= dict(zip(["pulse", "sodium", "glucose", "iron", "urea"], others, strict=True))
    table |= {"early": relapse < 1.5, "years": np.minimum(relapse, follow_up) + 0.01}
    return pd.DataFrame(table | {"relapsed": relapse < follow_up}).mul(1).round(2)


def households(rng):
    """A survey of 80 villages in 4 regions. Income depends on age, and not on altitude."""
    village = np.arange(80).repeat(5)
    age = rng.integers(20, 70, 400)
    income = 20 + 0.3 * age + rng.normal(0, 5, 80)[village] + rng.normal(0, 5, 400)
    table = {"income": income.round(1), "age": age, "altitude": rng.integers(0, 900, 80)[village]}
    design = {"village": village + 1, "region": village // 20 + 1}
    return table | design | {"weight": rng.integers(50, 200, 400)}


if __name__ == "__main__":
    folder = Path(__file__).parents[1] / "examples"
    for table, seed in {birds: 1, pupils: 1, lake: 4, patients: 1, households: 1}.items():
        rows = pd.DataFrame(table(np.random.default_rng(seed)))
        rows.to_csv(folder / f"{table.__name__}.csv", index=False, float_format="%g")
