"""The sampler of multilevel regressions, against Stan and Bambi, and against the truth.

    python benchmarks/sparse_sampler.py TASK [TABLES] [--only NAME ...] [--chains N]

TASK is one of:

    stan         least bulk ESS a CPU second, and each posterior mean and SD, against Stan (stanli)
    bambi        least bulk ESS a CPU second against Bambi with nutpie
    calibration  simulation-based calibration of a binary model with groups of 3
    insteval     time and memory for 73,421 rows with 4,100 crossed effects

TABLES is a folder with sleepstudy.csv, verbagg.csv and insteval.csv.gz of lme4, wine.csv of ordinal,
mcycle.csv of MASS and salamanders.csv of glmmTMB. Every sampler has the same priors, and is charged
for its warm-up but not for compiling. `--chains` is for the peers.
"""

import argparse
import logging
import resource
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import heldout as ho
from heldout.core.mixing import effective_size, rank_normalised
from heldout.regression.moments import moment_root

CASES = {
    "sleepstudy": ("Reaction ~ Days + (Days|Subject)", "gaussian"),
    "verbagg": ("r2 ~ Anger + Gender + btype + situ + (1|id) + (1|item)", "bernoulli"),
    "poisson": ("y ~ x + (1|g)", "poisson"),
    "wine": ("rating ~ temp + contact + (1|judge)", "cumulative"),
    "mcycle": ("accel ~ s(times)", "gaussian"),
    "salamanders": ("count ~ mined + Wtemp + (Wtemp|site)", "poisson"),
}
TIMED = ("sleepstudy", "verbagg", "poisson")

PROGRAM = """
data {{
  int N; int P; matrix[N, P] X; vector[P] means; matrix[P + 1, P + 1] root; real centre; real s; {data}
}}
parameters {{ real alpha; vector[P] b; {parameters} }}
model {{
  target += normal_lpdf(root * append_row(alpha - centre, b) | 0, 2.5);
  {model}
}}
generated quantities {{ real intercept = alpha - dot_product(means, b); {generated} }}
"""
INTERCEPTS = {
    "data": "array[N] int y; int J; array[N] int g;",
    "parameters": "real<lower=0> tau; vector[J] z;",
    "model": "tau ~ normal(0, 2.5 * s); z ~ std_normal(); vector[N] u = alpha + tau * z[g];",
}
SLOPES = {
    "data": "int J; array[N] int g; vector[N] x; real x_mean; real x_sd;",
    "parameters": "real<lower=0> tau; real<lower=0> tau_x; real<lower=-1, upper=1> rho; vector[J] z; vector[J] z_x;",
    "model": """tau ~ normal(0, 2.5 * s); tau_x ~ normal(0, 2.5 * s / x_sd); z ~ std_normal(); z_x ~ std_normal();
  vector[J] slopes = tau_x * (rho * z + sqrt(1 - rho^2) * z_x);
  vector[N] u = alpha + tau * z[g] + slopes[g] .* (x - x_mean);""",
    "generated": """real tau_0 = sqrt(tau^2 - 2 * rho * tau * tau_x * x_mean + (tau_x * x_mean)^2);
  real rho_0 = (rho * tau - tau_x * x_mean) / tau_0;""",
}
NOISE = {
    "data": "vector[N] y;",
    "parameters": "real<lower=0> sigma;",
    "model": "sigma ~ normal(0, 2.5 * s); y ~ normal_id_glm(X, u, b, sigma);",
}
PIECES = {
    "sleepstudy": [SLOPES, NOISE],
    "verbagg": [
        INTERCEPTS,
        {
            "data": "int K; array[N] int h;",
            "parameters": "real<lower=0> tau_h; vector[K] z_h;",
            "model": "tau_h ~ normal(0, 2.5); z_h ~ std_normal(); y ~ bernoulli_logit_glm(X, u + tau_h * z_h[h], b);",
        },
    ],
    "poisson": [INTERCEPTS, {"model": "y ~ poisson_log_glm(X, u, b);"}],
    "wine": [
        INTERCEPTS,
        {
            "parameters": "vector<lower=0>[3] gaps;",
            "model": """gaps ~ normal(0, 2.5); vector[4] c = cumulative_sum(append_row(0, gaps));
  y ~ ordered_logistic(u + X * b, c - mean(c));""",
            "generated": "vector[4] c = cumulative_sum(append_row(0, gaps)); vector[4] cuts = c - mean(c) - intercept;",
        },
    ],
    "mcycle": [
        {
            "data": "matrix[N, 8] Z;",
            "parameters": "real<lower=0> tau; vector[8] z;",
            "model": "tau ~ normal(0, 10 * s); z ~ normal(0, tau); vector[N] u = alpha + Z * z;",
        },
        NOISE,
    ],
    "salamanders": [SLOPES, {"data": "array[N] int y;", "model": "y ~ poisson_log_glm(X, u, b);"}],
}
# These are the program's variables, in the order of the fit's parameters.
REPORTED = {
    "sleepstudy": "intercept b sigma tau_0 tau_x rho_0",
    "verbagg": "intercept b tau tau_h",
    "poisson": "intercept b tau",
    "wine": "cuts b tau",
    "mcycle": "intercept b sigma tau",
    "salamanders": "intercept b tau_0 tau_x rho_0",
}


def table_of(name, folder):
    if name != "poisson":
        return pd.read_csv(folder / f"{name}.csv")
    rng, group = np.random.default_rng(0), np.repeat(np.arange(1600), 4)
    x = rng.normal(size=len(group))
    y = rng.poisson(np.exp(1 + 0.5 * x + rng.normal(0, 0.5, 1600)[group]))
    return pd.DataFrame({"y": y, "x": x, "g": group})


def cpu_timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def least_ess(draws):
    return min(effective_size(rank_normalised(np.asarray(one))) for one in draws)


def our_fit(name, table):
    """The first fit loads the libraries. The time includes reading the formula and the table."""
    formula, family = CASES[name]
    with warnings.catch_warnings(action="ignore"):
        ho.fit(formula, table.sample(70, random_state=1), family=family, chains=1, draws=10, seed=1)
    fit, seconds = cpu_timed(ho.fit, formula, table, family=family, seed=1)
    return fit, report(name, "heldout", least_ess(fit.draws.values()), seconds)


def report(name, sampler, ess, seconds):
    print(
        f"{name:12} {sampler:8} {seconds:7.2f} s  least ESS {ess:5.0f} {ess / seconds:8.1f}/s",
        flush=True,
    )
    return ess / seconds


def stan_data(name, fit, table):
    """Only the columns, their weighted moments and the smooth's basis are taken from the fit."""
    data, y = fit.regression.data, fit.y
    X = data.matrices["eta"][:, 1:]
    centre = {
        "gaussian": lambda: y.mean(),
        "poisson": lambda: np.log(y.mean()),
        "bernoulli": lambda: special.logit(y.mean()),
        "cumulative": lambda: -special.logit([(y <= k).mean() for k in range(1, 5)]).mean(),
    }[fit.family]()
    values = {"N": len(y), "P": X.shape[1], "X": X, "centre": centre}
    values["root"] = fit.regression.default_priors.root
    values["means"] = fit.regression.predictors["eta"].centring.means[1:]
    values["s"], values["y"] = (
        (y.std(ddof=1), y) if fit.family == "gaussian" else (1, y.astype(int))
    )
    for codes, (index, size) in zip(data.groups.values(), ("gJ", "hK"), strict=False):
        values |= {index: codes + 1, size: codes.max() + 1}
    loadings = next(iter(data.loadings.values()))
    values["Z"] = loadings
    if SLOPES in PIECES[name]:
        (term,) = fit.regression.group_terms
        columns = term.design.matrix(fit.regression.rows)
        mean, sd = moment_root(columns, has_constant=True)[:, 1]
        values |= {"x": columns[:, 1], "x_mean": mean, "x_sd": sd}
    return {key: np.asarray(value).tolist() for key, value in values.items()}


def against_stan(name, table, chains):
    import stanli

    fit, ours = our_fit(name, table)
    blocks = ("data", "parameters", "model", "generated")
    code = PROGRAM.format(
        **{b: " ".join(piece.get(b, "") for piece in PIECES[name]) for b in blocks}
    )
    model = stanli.Model(stan_code=code, data=stan_data(name, fit, table))
    run, seconds = cpu_timed(model.sample, chains=chains, parallel_chains=1, refresh=0)
    parts = [run.draws(one).reshape(chains, 1000, -1) for one in REPORTED[name].split()]
    theirs = np.moveaxis(np.concatenate(parts, axis=-1), -1, 0)
    ratio = ours / report(name, "Stan", least_ess(theirs), seconds)
    gaps = np.array([gap(a, b) for a, b in zip(fit.draws.values(), theirs, strict=True)])
    print(
        f"{name:12} {ratio:.1f} times as fast. Over {len(gaps)} parameters, means differ by at most "
        f"{gaps[:, 0].max():.1f} Monte Carlo errors, and SDs by {gaps[:, 1].max():.1f}.\n",
        flush=True,
    )


def gap(ours, theirs):
    """The differences of the means and of the variances, in their Monte Carlo errors."""
    pairs = (ours, theirs), [np.square(one - one.mean()) for one in (ours, theirs)]
    return [
        abs(a.mean() - b.mean())
        / np.sqrt(a.var() / effective_size(a) + b.var() / effective_size(b))
        for a, b in pairs
    ]


def against_bambi(name, table, chains):
    import bambi
    import nutpie

    logging.getLogger("bambi").setLevel(logging.ERROR)
    (formula, family), (fit, ours) = CASES[name], our_fit(name, table)
    parameters = {one.name: one for one in fit.regression.parameters.all}

    def normal(parameter):
        return bambi.Prior("Normal", mu=parameter.prior.normal[0], sigma=parameter.prior.normal[1])

    def half_normal(parameter):
        return bambi.Prior("HalfNormal", sigma=2.5 * parameter.range.unit)

    # Bambi's slopes are independent of its intercepts, which spares it the correlation.
    priors = {
        key.partition("[")[0]: normal(one) for key, one in parameters.items() if one.prior.normal
    }
    for key, one in parameters.items():
        if key.startswith("sd("):
            term = key[3:-1] if "|" in key else f"1|{key[3:-1]}"
            priors[term] = bambi.Prior("Normal", mu=0, sigma=half_normal(one))
        elif key == "sigma":
            priors[key] = half_normal(one)
    table = table.assign(
        **{formula.split()[0]: fit.y if family == "gaussian" else fit.y.astype(int)}
    )
    model = bambi.Model(formula, table, family=family, priors=priors)
    model.build()
    compiled = nutpie.compile_pymc_model(model.backend.model)
    options = {"chains": chains, "cores": 1, "seed": 1, "progress_bar": False}
    trace, seconds = cpu_timed(nutpie.sample, compiled, **options)
    wanted = [key + "_sigma" * ("|" in key) for key in priors]
    draws = [trace["posterior"][key].to_numpy().reshape(chains, 1000, -1) for key in wanted]
    theirs = report(
        name, "nutpie", least_ess(np.moveaxis(np.concatenate(draws, -1), -1, 0)), seconds
    )
    print(f"{name:12} {ours / theirs:.1f} times as fast.\n", flush=True)


def calibration(n_sets):
    """With the truth drawn from the prior, its rank among the draws is uniform (Talts et al. 2018)."""
    rng, group, ranks = np.random.default_rng(1), np.repeat(np.arange(40), 3), []
    n_doubted = 0
    for seed in range(n_sets):
        x, (a, b), sd = rng.normal(size=120), rng.normal(0, 1.5, 2), abs(rng.normal(0, 2.5))
        y = rng.random(120) < special.expit(a + b * x + rng.normal(0, sd, 40)[group])
        with warnings.catch_warnings(action="ignore"):
            table = {"y": y, "x": x, "g": group}
            fit = ho.fit(
                "y ~ x + (1|g)", table, family="bernoulli", prior_sd=1.5, draws=400, seed=seed
            )
        n_doubted += any(finding.casts_doubt for finding in fit.findings)
        ranks.append([np.mean(d < t) for d, t in zip(fit.draws.values(), (a, b, sd), strict=True)])
    for name, own in zip(fit.names, np.transpose(ranks), strict=True):
        inside, p = np.mean(np.abs(own - 0.5) < 0.45), stats.kstest(own, "uniform").pvalue
        print(f"{name:10} 90% intervals cover {inside:.1%}; uniform ranks have p = {p:.2f}")
    print(f"{n_doubted} of {n_sets} fits were doubted.")


def insteval(folder):
    start = time.perf_counter()
    fit, fitting = cpu_timed(
        ho.fit, "y ~ service + (1|s) + (1|d)", folder / "insteval.csv.gz", seed=1
    )
    score, scoring = cpu_timed(ho.loo, fit)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{score}\nleast ESS {min(fit.ess.values()):.0f}; CPU: fit {fitting:.0f} s, LOO {scoring:.0f} s"
    )
    print(f"{time.perf_counter() - start:.0f} s on the clock; peak memory {peak:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task", choices=["stan", "bambi", "calibration", "insteval"])
    parser.add_argument("tables", nargs="?", type=Path, default=Path())
    parser.add_argument("--only", nargs="+", choices=CASES)
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--sets", type=int, default=300, help="data sets for the calibration")
    given = parser.parse_args()
    if given.task == "calibration":
        calibration(given.sets)
    elif given.task == "insteval":
        insteval(given.tables)
    else:
        compare, names = (against_stan, CASES) if given.task == "stan" else (against_bambi, TIMED)
        for case in given.only or names:
            compare(case, table_of(case, given.tables), given.chains)
