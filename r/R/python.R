# Finding the Python library, and calling it.

state <- new.env()

.onLoad <- function(libname, pkgname) {
  description <- read.dcf(system.file("DESCRIPTION", package = pkgname))
  source <- python_source(as.list(description[1, ]))
  if (!is.null(source)) {
    reticulate::py_require(paste("heldout[r,stan] @", source), python_version = ">=3.11")
  }
}

# The Python library is the root of the repository that this package was installed from. It is in
# no registry, so a bare "heldout" must never be asked for: that could be a stranger's package.
python_source <- function(description) {
  field <- function(name) description[[paste0("Remote", name)]]
  as_url <- function(place) {
    if (dir.exists(place)) {
      return(paste0("file:///", sub("^/", "", normalizePath(place, "/"))))
    }
    sub("^([^/:]+@[^/:]+):", "ssh://\\1/", place)
  }
  switch(
    if (is.null(field("Type"))) "" else field("Type"),
    git = ,
    xgit = ,
    git2r = paste0("git+", as_url(field("Url")), "@", field("Sha")),
    github = sprintf(
      "git+https://github.com/%s/%s@%s",
      field("Username"),
      field("Repo"),
      field("Sha")
    ),
    local = if (file.exists(file.path(dirname(field("Url")), "pyproject.toml"))) {
      as_url(dirname(field("Url")))
    }
  )
}

import_python <- function(module) reticulate::import(module, convert = FALSE)

python_calls <- function() {
  if (!is.null(state$calls)) {
    return(state$calls)
  }
  ours <- as.character(utils::packageVersion("heldout"))
  remedy <- paste0(
    'Install this package by remotes::install_git(url, subdir = "r"), and unset RETICULATE_PYTHON, ',
    "so that it can set up its own Python. Or run `pip install \".[r,stan]\"` in a clone of ",
    "heldout ",
    ours,
    ", and set RETICULATE_PYTHON to that Python. Then restart R."
  )
  library <- tryCatch(import_python("heldout"), error = function(error) {
    cause <- strsplit(conditionMessage(error), "\n")[[1]][1]
    refuse("heldout could not load its Python library (", cause, "). ", remedy, cause = "setup")
  })
  theirs <- format(reticulate::py_get_attr(library, "__version__", silent = TRUE))
  calls <- tryCatch(import_python("heldout.r.calls"), error = function(error) NULL)
  if (is.null(calls) || !identical(reticulate::py_to_r(calls$VERSION), ours)) {
    refuse(
      "This package is version ",
      ours,
      ", and does not match the Python library ",
      theirs,
      " in ",
      reticulate::py_exe(),
      ". ",
      remedy,
      cause = "setup"
    )
  }
  state$calls <- calls
}

# Call a Python function by its name in heldout.r.calls. The value stays a Python object.
python <- function(name, ..., options = list()) {
  progress <- if (isTRUE(getOption("heldout.progress", interactive()))) show_progress
  on.exit(clear_progress())
  answer <- python_calls()$call(name, list(...), options, progress)
  part <- function(key) reticulate::py_to_r(answer$get(key))
  if (!is.null(part("error"))) {
    refuse(part("error"), cause = part("cause"))
  }
  for (message in part("warnings")) {
    warn(message)
  }
  answer$get("value")
}

from_python <- function(name, ...) reticulate::py_to_r(python(name, ...))

refuse <- function(..., cause = "input") {
  stop(errorCondition(paste0(...), class = c(paste0("heldout_", cause, "_error"), "heldout_error")))
}

warn <- function(message, ...) warning(warningCondition(message, ..., class = "heldout_warning"))

show_progress <- function(line) {
  line <- reticulate::py_to_r(line)
  if (!identical(line, state$line)) {
    clear_progress()
    message(state$line <- line, appendLF = FALSE)
  }
}

clear_progress <- function() {
  if (!is.null(state$line)) {
    message("\r", strrep(" ", nchar(state$line)), "\r", appendLF = FALSE)
  }
  state$line <- NULL
}

# R's own serialisation carries factors, dates and NA exactly, and Python has a reader for it.
with_rds <- function(object, use) {
  saveRDS(object, file <- tempfile(fileext = ".rds"), compress = FALSE)
  on.exit(unlink(file))
  use(file)
}

row_labels <- function(frame) {
  labels <- row.names(frame)
  if (all(grepl("^[1-9][0-9]{0,8}$", labels))) as.array(as.integer(labels)) else as.list(labels)
}

python_table <- function(frame) {
  frame <- as.data.frame(frame)
  with_rds(frame, function(file) python("sources.table", file, row_labels(frame)))
}

PER_ROW <- c("by", "cluster", "counts", "folds", "log_jacobian", "r_eff", "stratify", "y")

# Turn the options of a call into Python's. `rows` labels those that have a value for each row.
python_options <- function(options, rows = NULL) {
  if (sum(nzchar(names(options))) < length(options)) {
    refuse("Name each option, as in seed = 1.")
  }
  Map(
    function(value, name) {
      is_column <- name %in% PER_ROW && is.atomic(value) && length(value) > 1 && !is.null(rows)
      if (!is_column) {
        return(python_value(value))
      }
      with_rds(data.frame(value = unname(value)), function(file) {
        python("sources.column", file, if (length(rows) == length(value)) rows)
      })
    },
    options,
    names(options)
  )
}

python_value <- function(value) {
  if (inherits(value, "python.builtin.object") || is.null(value)) {
    return(value)
  }
  if (inherits(value, "heldout_recipe")) {
    return(python(value$name, options = lapply(value$options, python_value)))
  }
  if (inherits(value, c("heldout_result", "heldout_fit"))) {
    return(as_source(value)$python)
  }
  if (is.data.frame(value)) {
    return(python_table(value))
  }
  if (is.list(value)) {
    return(lapply(value, python_value))
  }
  if (
    is.matrix(value) && !is.null(rownames(value)) && identical(rownames(value), colnames(value))
  ) {
    return(python("sources.labelled_matrix", value, as.list(rownames(value))))
  }
  if (is.object(value)) {
    value <- as.character(value)
  }
  if (!is.numeric(value)) {
    return(value)
  }
  # R writes 10 for a count, which Python would take as 10.0.
  is_whole <- all(is.finite(value) & value == round(value) & abs(value) <= .Machine$integer.max)
  storage.mode(value) <- if (is_whole) "integer" else "double"
  if (length(value) == 1) value[[1]] else as.array(unname(value))
}

# A function that draws takes its seed from R's generator, so that set.seed() holds.
with_seed <- function(options) {
  if (is.null(options[["seed"]])) {
    options$seed <- sample.int(.Machine$integer.max, 1)
  }
  options
}
