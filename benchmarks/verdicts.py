"""How often each verdict rule names the wrong winner, and how often the right one.

    python benchmarks/verdicts.py [--data-sets 2000]

Every model is conjugate, so LOO is exact. The true winner is the model that, fitted to the same
data set, scores better on fresh observations. The output is the tables of docs/verdicts.md.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln

from heldout.core.totals import INDEPENDENT
from heldout.core.types import Floats
from heldout.core.verdicts import Contender, Difference, difference_from

SIZES = (20, 80, 300)
FRESH = 4000
AT_ONCE = 100
PRIOR_SD, SHAPE, RATE = 10.0, 2.0, 2.0
GROUPS = 4

RULES: dict[str, Callable[[Difference], bool]] = {
    "heldout": lambda d: d.verdict == "worse",
    "2 SE": lambda d: -d.elpd_diff > 2 * d.se_diff,
    "elpd by 4": lambda d: -d.elpd_diff > 4,
    "LOOIC by 4": lambda d: -2 * d.elpd_diff > 4,
    "highest": lambda d: d.elpd_diff < 0,
}


class Scored(NamedTuple):
    loo: Floats
    """(data set, observation)"""
    fresh: Floats
    """Per data set, the mean log density of the fresh observations."""


Pair = tuple[Scored, Scored]
Experiment = Callable[[np.random.Generator, int], Pair]


def normal_model(x: Floats, y: Floats, n: int) -> Scored:
    """beta | sigma ~ N(0, (10 sigma)^2), sigma^2 ~ inverse-gamma(2, 2), on the first n rows."""
    x = np.concatenate([np.ones_like(y)[..., None], x], axis=-1)
    seen, y_seen = x[:, :n], y[:, :n, None]
    covariance = np.linalg.inv(seen.mT @ seen + np.eye(x.shape[-1]) / PRIOR_SD**2)
    residuals = y - (x @ (covariance @ (seen.mT @ y_seen)))[..., 0]
    leverage = np.einsum("dij,dij->di", x @ covariance, x)
    shape, rate = SHAPE + n / 2, RATE + (y * residuals)[:, :n].sum(axis=1, keepdims=True) / 2

    def student(residual: Floats, shape: float, spread: Floats) -> Floats:
        constant = gammaln(shape + 0.5) - gammaln(shape) - np.log(2 * np.pi * spread) / 2
        return constant - (shape + 0.5) * np.log1p(residual**2 / (2 * spread))

    own, kept = residuals[:, :n], 1 - leverage[:, :n]
    loo = student(own / kept, shape - 0.5, (rate - own**2 / (2 * kept)) / kept)
    fresh = student(residuals[:, n:], shape, rate * (1 + leverage[:, n:]))
    return Scored(loo, fresh.mean(axis=1))


def grouped_model(predictive: Callable[..., Floats], groups: Floats, y: Floats, n: int) -> Scored:
    """One rate or probability per group. `predictive` takes y, the group's sum and its size."""
    member = groups[:, :n, None] == np.arange(GROUPS)
    sums, sizes = (
        np.take_along_axis(per_group.sum(axis=1), groups, axis=1)
        for per_group in (member * y[:, :n, None], member)
    )
    loo = predictive(y[:, :n], sums[:, :n] - y[:, :n], sizes[:, :n] - 1)
    return Scored(loo, predictive(y[:, n:], sums[:, n:], sizes[:, n:]).mean(axis=1))


def poisson_gamma(y: Floats, sums: Floats, sizes: Floats) -> Floats:
    """With a gamma(1, 0.25) prior."""
    shape, rate = 1 + sums, 0.25 + sizes
    log_factorial = gammaln(1 + np.arange((y + shape).max()))
    ways = log_factorial[y + shape - 1] - log_factorial[shape - 1] - log_factorial[y]
    return ways + shape * np.log(rate) - (shape + y) * np.log1p(rate)


def beta_bernoulli(y: Floats, sums: Floats, sizes: Floats) -> Floats:
    """With a uniform prior."""
    return np.log(np.where(y == 1, sums + 1, sizes - sums + 1) / (sizes + 2))


def gaussian(
    slopes: list[float], a: slice, b: slice, noise: str, rng: np.random.Generator, n: int
) -> Pair:
    size = (AT_ONCE, n + FRESH)
    x = rng.normal(size=(*size, len(slopes)))
    errors = rng.standard_t(3, size) if noise == "t(3) noise" else rng.normal(size=size)
    if noise == "outliers":
        errors *= np.where(rng.random(size) < 0.03, 10, 1)
    y = x @ slopes + errors
    return normal_model(x[..., a], y, n), normal_model(x[..., b], y, n)


def discrete(family: str, effect: float, rivals: bool, rng: np.random.Generator, n: int) -> Pair:
    """A factor against none, or against another that matters as much."""
    size, levels = (AT_ONCE, n + FRESH), np.linspace(-1, 1, GROUPS)
    factor = rng.integers(GROUPS, size=size)
    other = rng.integers(GROUPS, size=size) if rivals else np.zeros_like(factor)
    eta = effect * (levels[factor] + rivals * levels[other]) / levels.std()
    if family == "binary":
        y, predictive = (rng.random(size) < expit(eta)).astype(int), beta_bernoulli
    else:
        mixing = rng.gamma(1, size=size) if family == "overdispersed counts" else 1
        y, predictive = rng.poisson(4 * np.exp(eta) * mixing), poisson_gamma
    return grouped_model(predictive, other, y, n), grouped_model(predictive, factor, y, n)


def settings(n: int) -> Iterator[tuple[str, Experiment]]:
    """A faint effect is two of its standard errors, where a decision is hardest."""
    faint, first, second, every = 2 / n**0.5, slice(1), slice(1, 2), slice(None)
    for noise, sd in (("normal", 1), ("t(3) noise", 1.7), ("outliers", 2)):
        for name, slope in (("no", 0), ("faint", faint * sd), ("clear", 0.6 * sd)):
            yield f"{noise}, {name} effect", partial(gaussian, [1, slope], first, every, noise)
        yield f"{noise}, equal rivals", partial(gaussian, [0.6 * sd] * 2, first, second, noise)
    many = [1, *[faint / 2] * 8]
    yield "normal, 8 fainter effects", partial(gaussian, many, first, every, "normal")
    for family, sd in (("counts", 0.5), ("overdispersed counts", 1.1), ("binary", 2)):
        for name, effect in (("no", 0), ("faint", faint * sd), ("clear", 0.5 * sd)):
            yield f"{family}, {name} effect", partial(discrete, family, effect, False)
        yield f"{family}, equal rivals", partial(discrete, family, 0.5 * sd, True)


def rates(experiment: Experiment, n: int, data_sets: int, seed: list[int]) -> Floats:
    """Per rule, the percentage of data sets in which it names the wrong and the right winner."""
    rng, tally = np.random.default_rng(seed), np.zeros((len(RULES), 2))
    rounds = -(-data_sets // AT_ONCE)
    for _ in range(rounds):
        pair = experiment(rng, n)
        for i in range(AT_ONCE):
            behind, ahead = sorted(pair, key=lambda model: model.loo[i].sum())
            contenders = (Contender(m.loo[i].sum(), m.loo[i], None, False) for m in (behind, ahead))
            difference = difference_from(*contenders, INDEPENDENT)
            right = int(ahead.fresh[i] > behind.fresh[i])
            tally[:, right] += [names_winner(difference) for names_winner in RULES.values()]
    return 100 * tally / (rounds * AT_ONCE)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=2000)
    data_sets = parser.parse_args().data_sets
    print_row("setting", "N", *RULES)
    print_row("---", *["---:"] * (len(RULES) + 1))
    every = []
    for number in range(len(list(settings(SIZES[0])))):
        for n in SIZES:
            name, experiment = list(settings(n))[number]
            every.append(rates(experiment, n, data_sets, [number, n]))
            cells = [f"{wrong:.1f} / {right:.0f}" for wrong, right in every[-1]]
            print_row(name, n, f"**{cells[0]}**" if every[-1][0, 0] > 4 else cells[0], *cells[1:])

    wrong, right = np.transpose(every)
    print()
    print_row(f"over {len(every)} settings", *RULES)
    print_row("---", *["---:"] * len(RULES))
    print_row("wrong, at worst", *(f"{rate:.1f}%" for rate in wrong.max(axis=1)))
    print_row("wrong, on average", *(f"{rate:.1f}%" for rate in wrong.mean(axis=1)))
    print_row("settings above 4% wrong", *(wrong > 4).sum(axis=1))
    print_row("right, on average", *(f"{rate:.0f}%" for rate in right.mean(axis=1)))


if __name__ == "__main__":
    main()
