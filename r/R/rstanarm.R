#' @export
as_source.stanreg <- function(x, data = NULL, var = NULL) {
  if (identical(x$algorithm, "optimizing")) {
    refuse("The fit is only a mode. Fit it again with algorithm = \"sampling\".")
  }
  if (deparse1(x$call$prior_PD) %in% c("TRUE", "T")) {
    refuse("The fit has draws from the prior alone. Fit it again without prior_PD = TRUE.")
  }
  table <- rstanarm_table(x)
  log_lik <- rstanarm::log_lik(x)
  model <- attempt(python("sources.rstanarm_fit", rstanarm_parts(x, log_lik)))
  if (is_failure(model)) {
    return(unrebuilt_source(model, log_lik, x$stanfit, table, x$y))
  }
  formula <- stats::formula(x)
  outcome <- as.list(all.vars(formula[[2]]))
  model <- python("sources.as_regression", model, deparse1(formula), python_table(table), outcome)
  c(list(python = model), labels_of(table))
}

# The fitted rows, with every column of the data if the fit has kept them.
rstanarm_table <- function(fit) {
  frame <- stats::model.frame(fit)
  rows <- match(row.names(frame), row.names(fit$data))
  if (is.data.frame(fit$data) && !anyNA(rows)) {
    frame <- as.data.frame(fit$data)[rows, , drop = FALSE]
  }
  frame
}

# The design matrices, priors and draws from which Python writes the model's program.
rstanarm_parts <- function(fit, log_lik) {
  check_sampled(approximation_of(fit$stanfit))
  priors <- rstanarm::prior_summary(fit)
  regressions <- c("stan_glm", "stan_glm.nb", "stan_glmer", "stan_glmer.nb", "stan_lmer")
  if (!fit$stan_function %in% regressions) {
    refuse("heldout has no program for ", fit$stan_function, ".")
  }
  if (isTRUE(attr(priors, "QR")) || isTRUE(attr(priors, "sparse"))) {
    refuse("heldout has no program for the priors of a fit with QR or sparse set.")
  }
  all_draws <- aperm(as.array(fit), c(2, 1, 3))
  names <- dimnames(all_draws)[[3]]
  draws <- function(which, shape = length(which)) {
    array(all_draws[,, which], c(dim(all_draws)[1:2], shape))
  }
  x <- as.matrix(rstanarm::get_x(fit))
  slopes <- setdiff(intersect(colnames(x), names), "(Intercept)")
  aux <- intersect(c("sigma", "shape", "reciprocal_dispersion"), setdiff(names, slopes))
  y <- if (is.factor(fit$y)) fit$y != levels(fit$y)[1] else fit$y
  family <- stats::family(fit)
  numbers <- function(values) as.array(as.numeric(values))
  list(
    family = family$family,
    link = family$link,
    priors = lapply(unclass(priors), identity),
    y = numbers(as.matrix(y)[, 1]),
    trials = if (family$family == "binomial") {
      numbers(if (NCOL(y) == 2) rowSums(y) else rep(1, nrow(x)))
    },
    offset = numbers(if (length(fit$offset)) fit$offset else rep(0, nrow(x))),
    weights = if (length(fit$weights) && any(fit$weights != 1)) numbers(fit$weights),
    x = x[, slopes, drop = FALSE],
    slopes = draws(slopes),
    intercept = if ("(Intercept)" %in% names) draws("(Intercept)", NULL),
    aux = if (length(aux)) draws(aux, NULL),
    terms = rstanarm_terms(fit$glmod$reTrms, draws, names),
    divergent = t(divergent_of(fit$stanfit)),
    log_lik = log_lik[seq_len(min(20, dim(all_draws)[2])), , drop = FALSE]
  )
}

# Each group term's design, with the draws of its effects and of their covariance matrix.
rstanarm_terms <- function(terms, draws, names) {
  effects <- which(startsWith(names, "b["))
  covariances <- which(startsWith(names, "Sigma["))
  sizes <- lengths(terms$cnms)
  first_entries <- cumsum(c(0, sizes * (sizes + 1) / 2))
  lapply(seq_along(sizes), function(term) {
    size <- sizes[[term]]
    levels <- as.integer(terms$flist[[attr(terms$flist, "assign")[term]]])
    columns <- seq(terms$Gp[term] + 1, terms$Gp[term + 1])
    cells <- cbind(
      columns[1] - 1 + rep(seq_len(size), each = length(levels)) + (levels - 1) * size,
      seq_along(levels)
    )
    entry <- matrix(0, size, size)
    entry[lower.tri(entry, diag = TRUE)] <- seq_len(size * (size + 1) / 2)
    list(
      levels = as.array(levels),
      design = matrix(terms$Zt[cells], ncol = size),
      effects = aperm(draws(effects[columns], c(size, length(columns) / size)), c(1, 2, 4, 3)),
      covariance = draws(covariances[first_entries[term] + pmax(entry, t(entry))], c(size, size))
    )
  })
}
