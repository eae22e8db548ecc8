# Writes validation.json: Rscript validation.R
library(pROC)
library(survival)
set.seed(1)
n <- 80
eta <- round(rnorm(n), 1) # Rounding makes ties, of predictions and of times.
y <- rbinom(n, 1, plogis(0.7 * eta - 0.4))
event_time <- ceiling(8 * rexp(n, exp(eta)))
end <- sample(20, n, replace = TRUE)
time <- pmin(event_time, end)
status <- as.numeric(event_time <= end)

curve <- roc(y, eta, direction = "<", quiet = TRUE)
harrell <- concordance(Surv(time, status) ~ eta, reverse = TRUE)
km <- summary(survfit(Surv(time, status) ~ 1), times = 6)
last <- function(fit) {
  x <- model.matrix(fit)
  sandwich <- vcov(fit) %*% crossprod(x * residuals(fit, "response")) %*% vcov(fit)
  c(tail(coef(fit), 1), sqrt(tail(diag(sandwich), 1)))
}
exactly <- glm.control(epsilon = 1e-14)
values <- list(
  eta = eta, y = y, time = time, status = status,
  auc = c(auc(curve), sqrt(var(curve))),
  c_index = c(harrell$concordance, sqrt(harrell$var)),
  slope = last(glm(y ~ eta, binomial, control = exactly)),
  intercept = last(glm(y ~ offset(eta), binomial, control = exactly)),
  risk_by_6 = c(1 - km$surv, km$std.err)
)
rows <- sprintf('"%s": [%s]', names(values), sapply(values, paste, collapse = ", "))
writeLines(c("{", paste(rows, collapse = ",\n"), "}"), "validation.json")
