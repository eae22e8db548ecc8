"""Repairing the Poisson roaches model: error and time, beside R's loo and ArviZ on the same draws.

    python benchmarks/repair.py ROACHES.csv        (see peers.py for where the peers are)

ROACHES.csv is the `roaches` table of rstanarm.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from peers import PYTHONS, RSCRIPT, in_python, in_r

import heldout as ho

FORMULA = "y ~ sqrt(roach1) + treatment + senior + offset(log(exposure2))"
EXACT = -5478.981  # By quadrature, each term as a ratio of two marginal likelihoods.
SEEDS = range(10)

R_MATCHING = """
d <- read.csv(args[1]); beta <- as.matrix(read.csv(args[2], header = FALSE))
X <- cbind(1, sqrt(d$roach1), d$treatment, d$senior); offset <- log(d$exposure2)
term <- function(b, i) { eta <- drop(b %*% X[i, ]) + offset[i]; d$y[i] * eta - exp(eta) - lgamma(d$y[i] + 1) }
total <- switch(args[3],
  dpois = function(eta) colSums(dpois(d$y, exp(eta), log = TRUE)),
  algebra = function(eta) drop(d$y %*% eta) - colSums(exp(eta)))
density <- function(x, upars, ...) total(X %*% t(upars) + offset) - rowSums(upars^2) / 50
ll <- sapply(seq_len(nrow(d)), function(i) term(beta, i))
r_eff <- relative_eff(exp(sweep(ll, 2, apply(ll, 2, max))), chain_id = rep(1:4, each = 1000))
plain <- loo(ll, r_eff = r_eff)
seconds <- Inf
for (cores in 1:2) seconds <- min(seconds, system.time(matched <- loo_moment_match(
  beta, plain, post_draws = function(x, ...) x, log_lik_i = function(x, i, ...) matrix(term(x, i), ncol = 4),
  unconstrain_pars = function(x, pars, ...) pars, log_prob_upars = density,
  log_lik_i_upars = function(x, upars, i, ...) term(upars, i), cores = cores))[["elapsed"]])
cat(seconds, format(matched$estimates[1, 1], digits = 12), "\\n")
"""
ARVIZ_MATCHING = """
import sys, time, arviz as az, numpy as np, pandas as pd, xarray as xr
from scipy.special import gammaln
d, beta = pd.read_csv(sys.argv[1]), np.loadtxt(sys.argv[2], delimiter=",").reshape(4, 1000, 4)
X = np.column_stack([np.ones(len(d)), np.sqrt(d.roach1), d.treatment, d.senior])
y, offset = d.y.to_numpy(), np.log(d.exposure2.to_numpy())
def terms(b, i=slice(None)):
    eta = b @ X[i].T + offset[i]
    return y[i] * eta - np.exp(eta) - gammaln(y[i] + 1)
def per_draw(function):
    def wrapped(upars, *i):
        upars = upars.transpose("chain", "draw", ...)
        return upars[..., 0].drop_vars(upars.dims[-1], errors="ignore").copy(data=function(upars.values, *i))
    return wrapped
data = az.from_dict({"posterior": {"beta": beta}, "log_likelihood": {"y": terms(beta)}, "observed_data": {"y": y}})
plain = az.loo(data, pointwise=True)
start = time.perf_counter()
matched = az.loo_moment_match(
    data, plain, upars=xr.DataArray(beta, dims=("chain", "draw", "parameter")),
    log_prob_upars_fn=per_draw(lambda b: terms(b).sum(-1) - (b**2).sum(-1) / 50),
    log_lik_i_upars_fn=per_draw(terms), var_name="y")
print(time.perf_counter() - start, matched.elpd)
"""


def timed(model, **options):
    """The better of two runs, as R gets."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        elpd = ho.loo(model, threads=2, seed=0, **options).elpd
        times.append(time.perf_counter() - start)
    return min(times), elpd


def main(table):
    warnings.simplefilter("ignore", ho.HeldoutWarning)
    runs = []
    for seed in SEEDS:
        fit = ho.fit(FORMULA, table, family="poisson", prior_sd=5, seed=seed)
        bare = ho.Model(
            draws=fit.points, n_obs=fit.n_obs, log_density=fit.log_density, log_lik=fit.log_lik
        )
        run = {"PSIS alone": timed(fit, repair=False)}
        for name, model in (("heldout, Fit", fit), ("heldout, bare Model", bare)):
            # The peers are timed from a finished PSIS result too.
            seconds, elpd = timed(model)
            run[name] = seconds - timed(model, repair=False)[0], elpd
        with tempfile.TemporaryDirectory() as folder:
            draws = Path(folder, "draws.csv")
            np.savetxt(
                draws, np.stack([v.ravel() for v in fit.draws.values()], axis=1), delimiter=","
            )
            if RSCRIPT:
                for density in ("dpois", "algebra"):
                    run[f"R loo_moment_match, {density}"] = in_r(R_MATCHING, table, draws, density)
            if "ArviZ 1.x" in PYTHONS:
                run["ArviZ loo_moment_match"] = in_python("ArviZ 1.x", ARVIZ_MATCHING, table, draws)
        runs += [(name, seconds, elpd - EXACT) for name, (seconds, elpd) in run.items()]

    by_tool = pd.DataFrame(runs, columns=["tool", "seconds", "error"]).groupby("tool", sort=False)
    summary = by_tool.agg(
        seconds=("seconds", "median"), lowest_error=("error", "min"), highest_error=("error", "max")
    )
    print(summary.assign(times_ours=summary.seconds / summary.seconds["heldout, Fit"]).round(2))


if __name__ == "__main__":
    main(sys.argv[1])
