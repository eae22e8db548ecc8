# Writes loo.json: what R's loo and posterior give on fixed draws.
#   Rscript tests/reference/loo.R      (needs loo 2.9, posterior and jsonlite)
# Each case stores draws of a normal model's mean and SD; the tests rebuild the log-likelihood.
suppressMessages({library(loo); library(posterior); library(jsonlite)})
set.seed(20)

autoregressive <- function(n, rho) {
  as.numeric(arima.sim(list(ar = rho), n, sd = sqrt(1 - rho^2)))
}
metropolis <- function(n) {
  x <- numeric(n)
  for (s in 2:n) {
    proposal <- x[s - 1] + rnorm(1, sd = 3)
    x[s] <- if (log(runif(1)) < (x[s - 1]^2 - proposal^2) / 2) proposal else x[s - 1]
  }
  x
}
# The SD moves only when the mean does, so that a Metropolis chain repeats whole draws.
model <- function(y, chains, draws, sampler, spread, sd = 1) {
  z <- replicate(chains, sampler(draws))
  list(y = round(y, 4), mean = round(spread * z, 5), sd = round(sd * exp(spread * sin(7 * z) / 2), 5))
}
log_lik <- function(m) sapply(m$y, dnorm, m$mean, m$sd, log = TRUE, simplify = "array")

scored <- function(m, by_chain) {
  ll <- log_lik(m)
  # Unshifted, R takes a column of very small likelihoods for a constant and gives NA.
  r_eff <- if (by_chain) relative_eff(exp(sweep(ll, 3, apply(ll, 3, max)))) else 1
  fit <- suppressWarnings(loo(ll, r_eff = r_eff))
  w <- suppressWarnings(waic(ll))
  list(
    y = m$y, mean = t(m$mean), sd = t(m$sd), by_chain = by_chain,
    elpd = fit$pointwise[, "elpd_loo"], p = fit$pointwise[, "p_loo"],
    mcse = fit$pointwise[, "mcse_elpd_loo"], pareto_k = fit$diagnostics$pareto_k,
    ess = fit$diagnostics$n_eff, r_eff = fit$diagnostics$r_eff,
    se = fit$estimates["elpd_loo", "SE"],
    elpd_waic = w$pointwise[, "elpd_waic"], p_waic = w$pointwise[, "p_waic"],
    r_hat_of_sd = rhat(m$sd), ess_of_sd = ess_mean(m$sd)
  )
}

light <- rnorm(19)
heavy <- c(rnorm(9), 3 * rt(10, 3), 9, -12)
cases <- list(
  light_matrix = scored(model(light, 1, 1000, rnorm, 0.1), FALSE),
  heavy_matrix = scored(model(heavy, 1, 1000, rnorm, 0.3), FALSE),
  light_chains = scored(model(light, 4, 250, function(n) autoregressive(n, 0.5), 0.1), TRUE),
  heavy_chains = scored(model(heavy, 3, 333, function(n) autoregressive(n, 0.3), 0.3), TRUE),
  antithetic = scored(model(light, 2, 301, function(n) autoregressive(n, -0.7), 0.02), TRUE),
  sticky = scored(model(light, 2, 300, function(n) autoregressive(n, 0.98), 0.1), TRUE),
  one_chain = scored(model(light, 1, 401, rnorm, 0.2), TRUE),
  short_chains = scored(model(light, 9, 11, rnorm, 0.2), TRUE),
  metropolis = scored(model(heavy, 2, 1000, metropolis, 0.2), TRUE)
)

y <- rt(60, 3)
rivals <- lapply(c(a = 0.9, b = 1.6, c = 4), function(sd) model(y, 1, 300, rnorm, 0.08, sd))
loos <- lapply(rivals, function(m) suppressWarnings(loo(log_lik(m))))
table <- loo_compare(loos)
pointwise <- sapply(loos, function(fit) fit$pointwise[, "elpd_loo"])
comparison <- list(
  models = lapply(rivals, function(m) list(y = m$y, mean = t(m$mean), sd = t(m$sd))),
  order = rownames(table), elpd_diff = table[, "elpd_diff"], se_diff = table[, "se_diff"],
  stacking = as.numeric(stacking_weights(pointwise, optim_control = list(reltol = 1e-14))),
  pseudo_bma = as.numeric(pseudobma_weights(pointwise, BB = FALSE)),
  pseudo_bma_plus = as.numeric(pseudobma_weights(pointwise, BB_n = 50000))
)

ratios <- round(cbind(rnorm(200), 3 * rexp(200)), 4)
weighted <- function(method) weights(suppressWarnings(method(ratios, r_eff = c(1, 0.4))))
importance <- list(log_ratios = ratios, psis = weighted(psis), tis = weighted(tis), is = weighted(sis))

here <- dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE)))
parts <- list(
  versions = list(loo = format(packageVersion("loo")), posterior = format(packageVersion("posterior"))),
  cases = cases, comparison = comparison, importance = importance
)
text <- toJSON(parts, digits = I(14), auto_unbox = TRUE)
writeLines(gsub('([]},]),"', '\\1,\n"', text), file.path(here, "loo.json"))
