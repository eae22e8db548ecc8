#' @export
as_source.brmsfit <- function(x, data = NULL, var = NULL) {
  if (!length(x$fit@sim)) {
    refuse("The brms model has no draws. Fit it first.")
  }
  if (inherits(x, "brmsfit_multiple")) {
    refuse(
      "The fit pools several imputed tables, and holds only the first. Their imputations have also ",
      "seen the outcome. Use mi() in brms, or heldout_fit(missing = \"impute\")."
    )
  }
  data <- brms::standata(x, internal = TRUE)
  if (isTRUE(data$prior_only == 1)) {
    refuse("The fit has draws from the prior alone. Fit it again without sample_prior = \"only\".")
  }
  responses <- x$formula$responses
  # Like brms, leave out all of a row's responses together, unless the user names them.
  are_separate <- is.null(var) && length(responses) > 1 && !isTRUE(x$formula$rescor)
  if (is.null(var)) {
    var <- if (are_separate) {
      paste0("Y_", responses)
    } else if (is.null(responses)) {
      "Y"
    }
  }
  model <- attempt({
    check_sampled(approximation_of(x$fit))
    draws <- under_stan_names(x)
    python(
      "sources.stan_fit",
      as.character(brms::stancode(x)),
      stan_data(brms::standata(x)),
      draws,
      as.list(dimnames(draws)[[3]]),
      var
    )
  })
  if (is_failure(model)) {
    y <- if (is.null(responses)) brms::get_y(x, warn = FALSE)
    return(unrebuilt_source(model, brms::log_lik(x), x$fit, x$data, y))
  }
  # For an autocorrelation, brms sorts the rows by group and time.
  places <- attr(data, "old_order")
  table <- if (length(places)) x$data[order(places), , drop = FALSE] else x$data
  formulas <- if (is.null(responses)) list(x$formula) else x$formula$forms
  outcome <- unlist(lapply(formulas, function(one) all.vars(one$formula[[2]])), use.names = FALSE)
  written <- lapply(formulas, function(one) lapply(c(one$formula, one$pforms), deparse1))
  formula <- paste(unlist(written), collapse = "; ")
  model <- python("sources.as_regression", model, formula, python_table(table), as.list(outcome))
  c(list(python = model, options = if (are_separate) list(by = ".row")), labels_of(x$data))
}

# brms renames and reorders Stan's output. To undo that, number the elements of a copy, let brms
# rename the copy too, and see where each number lands.
under_stan_names <- function(fit) {
  sim <- fit$fit@sim
  names <- sim$fnames_oi_old
  if (is.null(names)) {
    refuse("It is from a version of brms that did not record Stan's names.")
  }
  numbered <- fit
  numbered$fit@sim[c("pars_oi", "dims_oi", "fnames_oi")] <- sim[c(
    "pars_oi_old",
    "dims_oi_old",
    "fnames_oi_old"
  )]
  numbered$fit@sim$samples[] <- list(as.list(stats::setNames(as.numeric(seq_along(names)), names)))
  origins <- tryCatch(
    unlist(brms::rename_pars(numbered)$fit@sim$samples[[1]]),
    error = function(error) {
      refuse("brms could not retrace its names: ", conditionMessage(error))
    }
  )
  draws <- stanfit_draws(fit$fit)
  own <- dimnames(draws)[[3]]
  dimnames(draws)[[3]] <- ifelse(own %in% names(origins), names[origins[own]], own)
  draws
}
