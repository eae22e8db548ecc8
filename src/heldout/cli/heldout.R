# LOO by heldout, as an object of R's loo package. It needs loo, jsonlite and the command.
#
#   source(system2("heldout", "--r-file", stdout = TRUE))
#   loo::loo_compare(heldout_loo(poisson_fit), heldout_loo(negbin_fit))
#
# x        a brmsfit, a cmdstanr fit, or log-likelihood draws as loo() takes them
# ...      options of `heldout score`, such as var = "y", seed = 1 or drop_nan = TRUE.
#          by, r_eff and log_jacobian also take a vector with a value for each observation.
# command  where heldout is, if it is not on the PATH
heldout_loo <- function(x, ..., command = "heldout") {
  loadNamespace("loo")
  dir.create(folder <- tempfile("heldout"))
  on.exit(unlink(folder, recursive = TRUE))
  if (sum(nzchar(names(list(...)))) < ...length()) {
    stop("Name each option, as in heldout_loo(fit, seed = 1).", call. = FALSE)
  }
  path <- function(name) file.path(folder, name)
  inputs <- .heldout_inputs(x, path)
  options <- utils::modifyList(as.list(inputs$options), list(...))
  flags <- Map(.heldout_flags, names(options), options, list(path), list(inputs$order))
  output <- file.path(folder, c("score.json", "errors.txt"))
  arguments <- shQuote(c("score", inputs$sources, unlist(flags), "--json"))
  if (system2(command, arguments, stdout = output[1], stderr = output[2]) != 0) {
    stop(paste(readLines(output[2]), collapse = "\n"), call. = FALSE)
  }
  score <- jsonlite::read_json(output[1], simplifyVector = TRUE)
  if (!identical(score$criterion, "loo")) stop("heldout_loo computes only LOO.", call. = FALSE)
  findings <- paste(score$findings$message, collapse = "\n")
  if (!score$reliable) {
    warning("This score is not reliable.\n", findings, call. = FALSE)
  } else if (nzchar(findings)) {
    message(findings)
  }
  .heldout_as_loo(score, if (is.null(options$by)) inputs$order)
}

# Turn one option into arguments of the command. `order` is as in .heldout_as_loo.
.heldout_flags <- function(name, value, path, order) {
  if (!is.atomic(value) || length(value) == 0 || anyNA(value)) {
    stop(name, " must be a value or a vector, with no NA.", call. = FALSE)
  }
  flag <- chartr("_", "-", name)
  # as.character would write 100000 as 1e+05, and round to 15 digits.
  text <- if (is.numeric(value)) sprintf("%.17g", as.numeric(value)) else as.character(value)
  if (length(value) > 1 && flag %in% c("by", "counts", "log-jacobian", "r-eff")) {
    if (length(order) == length(text)) text[order] <- text
    file <- path(paste0(flag, ".csv"))
    utils::write.csv(data.frame(row = seq_along(text), value = text), file,
                     row.names = FALSE, fileEncoding = "UTF-8")
    paste0("--", flag, "=", file, ":value")
  } else if (length(value) > 1 && flag != "var") {
    stop(name, " takes one value, not ", length(value), ".", call. = FALSE)
  } else if (is.logical(value)) {
    if (value) paste0("--", flag) else if (flag == "correct") "--no-correct"
  } else {
    paste0("--", flag, "=", text)
  }
}

# Write the files that the command reads. `path` gives the place for a file of some name.
.heldout_inputs <- function(x, path) {
  if (inherits(x, "brmsfit")) {
    # brms renames and drops parameters, so its draws do not fit its program, which is sampled anew.
    writeLines(brms::stancode(x), path("model.stan"))
    data <- unclass(brms::standata(x))
    jsonlite::write_json(data, path("data.json"),
                         auto_unbox = TRUE, digits = I(17), na = "string", factor = "integer")
    # For an autocorrelation, brms sorts the rows by group and time.
    order <- attr(brms::standata(x, internal = TRUE), "old_order")
    options <- c(data = path("data.json"), var = if ("Y" %in% names(data)) "Y")
    list(sources = path("model.stan"), options = options, order = order)
  } else if (inherits(x, "CmdStanFit")) {
    writeLines(x$code(), path("model.stan"))
    list(sources = c(path("model.stan"), x$output_files()), options = list(data = x$data_file()))
  } else if (is.numeric(x) && length(dim(x)) %in% 2:3) {
    saveRDS(array(x, dim(x)), path("log_lik.rds"), compress = FALSE)
    list(sources = path("log_lik.rds"))
  } else {
    stop("x must be a brmsfit, a cmdstanr fit or a log-likelihood matrix.", call. = FALSE)
  }
}

# `order` puts the observations back as they stand in the user's table.
.heldout_as_loo <- function(score, order) {
  each <- score$pointwise
  if (!is.null(each$counts)) stop("loo objects cannot hold counts.", call. = FALSE)
  if (length(order) == 0) order <- seq_len(score$n_obs)
  if (length(order) != score$n_obs) {
    stop("The terms are not one for each row, so they cannot be put in order.", call. = FALSE)
  }
  findings <- score$findings
  if (length(findings) > 0) {
    # The command counts from 0, in the program's order.
    findings$observations <- lapply(findings$observations, function(i) match(unlist(i) + 1, order))
  }
  column <- function(name) as.numeric(each[[name]])[order]
  elpd <- column("elpd")
  pointwise <- cbind(elpd_loo = elpd, mcse_elpd_loo = column("mcse"), p_loo = column("p"),
                     looic = -2 * elpd, influence_pareto_k = column("pareto_k"))
  totals <- pointwise[, c("elpd_loo", "p_loo", "looic")]
  # A repaired value no longer rests on the Pareto tail. brms marks a refit in the same way.
  is_repaired <- (each$reliable & !each$method %in% c("psis", "is"))[order]
  structure(
    list(
      estimates = cbind(Estimate = colSums(totals), SE = sqrt(nrow(totals) * diag(var(totals)))),
      pointwise = pointwise,
      diagnostics = list(pareto_k = ifelse(is_repaired, 0, column("pareto_k")),
                         n_eff = column("ess"), r_eff = column("r_eff")),
      reliable = score$reliable,
      findings = findings
    ),
    class = c("psis_loo", "importance_sampling_loo", "loo"),
    dims = c(score$n_draws, score$n_obs),
    # loo_compare warns when these differ.
    yhash = if (length(score$y) == score$n_obs) as.numeric(score$y)[order] else score$y
  )
}
