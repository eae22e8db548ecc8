# Writes contrasts.json: simulated data, and marginaleffects' contrasts of maximum-likelihood fits.
#   Rscript tests/reference/contrasts.R      (needs marginaleffects, MASS, pscl, lme4 and jsonlite)
suppressMessages({library(marginaleffects); library(jsonlite); library(lme4)})
set.seed(24)
n <- 600
d <- data.frame(
  x = round(rnorm(n), 2), arm = sample(c("a", "b", "c"), n, TRUE, c(0.45, 0.3, 0.25)),
  time = round(runif(n, 0.5, 4), 1), site = sprintf("s%02d", rep(1:30, each = 20))
)
d$x <- round(d$x + 0.5 * (d$arm == "b"), 2)
shift <- c(a = 0, b = 0.6, c = -0.4)[d$arm]
site <- as.integer(factor(d$site))
d$height <- round(10 + shift + (1 + shift) * d$x + rnorm(n), 2)
d$ill <- rbinom(n, 1, plogis(-0.7 + shift + 0.9 * d$x))
d$visits <- rpois(n, d$time * exp(0.2 + shift + 0.3 * d$x))
d$grade <- findInterval(shift + 0.8 * d$x + rlogis(n), c(-1, 0.3, 1.5)) + 1
d$eggs <- rbinom(n, 1, plogis(0.8 - 0.6 * d$x)) * rpois(n, exp(1.1 + shift + 0.3 * d$x))
d$speed <- round(shift + rnorm(30)[site] + (0.5 + rnorm(30, 0, 0.5)[site]) * d$x + rnorm(n), 2)

fits <- list(
  linear = lm(height ~ arm * x, d),
  logistic = glm(ill ~ arm + x, binomial, d),
  poisson = glm(visits ~ arm + x + offset(log(time)), poisson, d),
  ordinal = MASS::polr(factor(grade) ~ arm + x, d, Hess = TRUE),
  zero_inflated = pscl::zeroinfl(eggs ~ arm + x | x, d),
  mixed = lmer(speed ~ arm + x + (1 + x | site), d)
)

# The order is that of heldout's table: by contrast, then by subset, then by category.
tidy <- function(result) {
  result <- as.data.frame(result)
  keys <- intersect(c("contrast", "arm", "group"), names(result))
  result[do.call(order, unname(result[keys])), c("estimate", "std.error")]
}
contrasts_of <- function(fit) {
  options <- if (inherits(fit, "merMod")) list(re.form = NA)
  ask <- function(f, ...) tidy(suppressWarnings(do.call(f, c(list(fit, newdata = d, ...), options))))
  found <- list(
    levels = ask(avg_comparisons, variables = "arm"),
    slope = ask(avg_slopes, variables = "x"),
    slope_by = ask(avg_slopes, variables = "x", by = c(if (inherits(fit, "polr")) "group", "arm")),
    at = ask(avg_comparisons, variables = list(x = c(-1, 1)))
  )
  if (is.null(options)) found$ratio <- ask(avg_comparisons, variables = "arm", comparison = "ratioavg")
  found
}
write_json(
  list(version = as.character(packageVersion("marginaleffects")), data = d,
       models = lapply(fits, contrasts_of)),
  "tests/reference/contrasts.json", dataframe = "columns", digits = 7, auto_unbox = TRUE
)
