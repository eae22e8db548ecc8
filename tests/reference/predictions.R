# Writes predictions.json: R loo's leave-one-out expectations and metrics on fixed draws.
#   Rscript tests/reference/predictions.R      (needs loo 2.9 and jsonlite)
# The tests rebuild each log-likelihood from `y`, `x` and the stored parameters.
suppressMessages({library(loo); library(jsonlite)})
set.seed(7)
draws <- 500
probs <- c(0.05, 0.3, 0.5, 0.95)

summarised <- function(y, x, slope, log_lik, simulate, metrics) {
  y_rep <- simulate()
  smoothed <- suppressWarnings(psis(-log_lik, r_eff = 1))
  expect <- function(type, ...) E_loo(y_rep, smoothed, type = type, log_ratios = -log_lik, ...)
  list(
    y = y, x = x, slope = slope, y_rep = y_rep, probs = probs,
    mean = expect("mean")$value, mean_k = expect("mean")$pareto_k, sd = expect("sd")$value,
    quantiles = expect("quantile", probs = probs)$value,
    metrics = sapply(metrics, function(metric) {
      loo_predictive_metric(y_rep, y, log_lik, metric = metric, r_eff = 1)
    }, simplify = FALSE)
  )
}

x <- round(rnorm(15), 3)
y <- round(x + rnorm(15), 3)
slope <- round(rnorm(draws, sum(x * y) / sum(x^2), 1 / sqrt(sum(x^2))), 4)
centre <- outer(slope, x)
log_lik <- t(dnorm(y, t(centre), log = TRUE))
simulate <- function() round(centre + rnorm(length(centre)), 4)
normal <- summarised(y, x, slope, log_lik, simulate, c("mse", "rmse", "mae"))
# R pairs its draws at random with a second sample; several such samples average that noise away.
for (name in c("crps", "scrps")) {
  score <- get(paste0("loo_", name))
  runs <- replicate(40, suppressWarnings(score(normal$y_rep, simulate(), y, log_lik, r_eff = 1))$pointwise)
  normal[[name]] <- rowMeans(runs)
}

x <- round(rnorm(30), 3)
y <- rbinom(30, 1, plogis(1.5 * x))
slope <- round(rnorm(draws, 1.5, 0.4), 4)
chance <- plogis(outer(slope, x))
log_lik <- t(dbinom(y, 1, t(chance), log = TRUE))
simulate <- function() matrix(rbinom(length(chance), 1, chance), draws)
binary <- summarised(y, x, slope, log_lik, simulate, c("mse", "acc", "balanced_acc"))

here <- dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE)))
parts <- list(version = format(packageVersion("loo")), normal = normal, binary = binary)
text <- toJSON(parts, digits = I(14), auto_unbox = TRUE)
writeLines(gsub('([]},]),"', '\\1,\n"', text), file.path(here, "predictions.json"))
