# Writes formulas.json: what R's terms and model.matrix make of generated and chosen formulas.
#   Rscript tests/regression/formulas.R [how many to generate] [file]      (needs jsonlite)
# A design is kept as its rank and the squared length of `real` projected on it, which pin its space.
suppressMessages({library(splines); library(jsonlite)})
arguments <- commandArgs(TRUE)
n_generated <- if (length(arguments)) as.integer(arguments[1]) else 300
icuSetCollate(locale = "en_US")
set.seed(11)
d <- expand.grid(a = c("p", "q", "r"), b = c("s", "t"), f = c("u", "v"), stringsAsFactors = FALSE)
d <- d[rep(1:12, 9), ]
rownames(d) <- NULL
n <- nrow(d)
d <- cbind(d, x = round(rnorm(n), 2), z = round(rnorm(n, 1), 2), real = round(rnorm(n), 2))
d$x[5] <- NA
d$a[18] <- NA
d$z[40] <- NA
d$real[77] <- NA
k <- sample(1:4, n, TRUE)

pick <- function(...) sample(c(...), 1)
generate <- function(depth) {
  if (depth == 0 || runif(1) < 0.12) return(pick("a", "b", "f", "x", "z", "a", "x", "exp(z)"))
  left <- generate(depth - 1)
  right <- generate(depth - 1)
  text <- switch(pick("+", "+", "-", "*", ":", "/", "%in%", "^", "intercept", "dot"),
    "+" = paste(left, "+", right), "-" = paste(left, "-", right), "*" = paste(left, "*", right),
    ":" = paste0(left, ":", right), "/" = paste0(left, "/", right),
    "%in%" = paste(left, "%in%", right),
    "^" = sprintf("(%s + %s)^%s", left, right, pick(2, 2, 3)),
    intercept = sprintf(pick("%s + 1", "%s - 1", "%s + 0", "%s - 0", "0 + %s", "-1 + %s"), left),
    dot = paste(pick(".", ".", ".^2", "a:.", ". * x"), "-", right)
  )
  if (runif(1) < 0.6 || grepl("(^|[ -])[01]( |$)", text)) paste0("(", text, ")") else text
}
algebra <- c(
  "x %in% a", "z + (x - 1)", "z + (0 + x)", "(x + z - 1)^2", "a:(x + 1)", "a * (x + 1)", "a:b",
  "a:b:f", "0 + a:b", "0 + x + x:a", "a:x + a:b", "x - (z - 1) - 1", "(a + b) %in% (f + x)",
  "(a + b)/(f + x)", "a/b/f", "x + -1", "(x)^99", ".^3", "x + (z + offset(z)) + offset(z)",
  replicate(n_generated, generate(pick(1, 2, 2, 3)))
)
helpers <- c(
  "I(z > 1 | (x > 0 & log(x) > 0))", "I(x <= 0 | log(x) > 0)", "0 + z:I(!(x > 0 & sqrt(x) > 1))",
  "I(log(x) %in% c(0, 1) | z > 1)", "ifelse(x > 0 & log(x) > -1, z, 0)", "I(x * !z > 1)",
  "0 + z:ifelse(x > 0, z > 1, FALSE)", "pmax(log(x), -1, na.rm = TRUE)",
  "I(x > mean(log(z), na.rm = TRUE))", "I(2 * k %in% c(1, 4) + x)", "I(k %in% 2:3)",
  "I(-k^2^0.5 / 2)", "I(2^-k)", "I(k %% 2 + -k %/% 3)", "I(k %in% c(1, '3'))",
  "cut(x, c(-Inf, 0, Inf))", "cut(x, 3)", "cut(x, breaks = seq(-4, 4, 2))",
  "cut(k, 1:4, include.lowest = TRUE)", "cut(k, 1:4, c('l', 'm', 'h'), TRUE, FALSE)",
  "cut(x, c(-Inf, quantile(x, c(0.3, 0.6)), Inf), labels = FALSE)", "cut(log(k - 1), c(-Inf, 0, 5), inc = TRUE)",
  "cut(z, seq(from = -3, to = 5, length.out = 3), dig.lab = 1, ordered_result = TRUE)",
  "factor(k, labels = c('one', 'two', 'three', 'four'))", "factor(k, labels = 'dose')",
  "factor(k, 4:1, c('high', 'high', 'low', 'none'))", "factor(x = a, lev = c('r', 'q', 'p'))",
  "I(ordered(k, labels = c('d', 'c', 'b', 'a')) > 'c')", "relevel(factor(a), 'q')",
  "interaction(a, b, sep = '_')", "poly(x, z, degree = 2)", "poly(x, z, k, degree = 2, raw = TRUE)",
  "0 + poly(x, z, degree = 3):b", "poly(x, deg = 2)", "poly(x, z)", "bs(x, 5, degree = 1)",
  "0 + ns(x, 3, intercept = TRUE)", "ns(df = 2, x = z)", "bs(z, knots = seq(0, 2, by = 1))",
  "0 + scale(x, 2, 3)", "0 + scale(z, center = FALSE)", "round(x, 1)", "round(k * 5, digits = -1)",
  "round(k / 2)", "floor(log(10^k, 10))", "log(k, base = 3)", "sign(x) + trunc(z) + tan(x)",
  "as.integer(3 * x)", "0 + I(x / var(x) + k / sum(k))", "(k == 1)", "z * (a != 'p')",
  "(x > 0 & z < 1) + (!(k > 2))", "(k %% 2) + (k %/% 3):z", "plogis(x)", "plogis(x, 1, scale = 2)",
  "as.character(k)", "as.numeric(as.character(factor(k)))", "droplevels(factor(k, 1:5))",
  "atan(x) + tanh(z) + acos(x / 9)", "as.logical(k - 1) + as.double(k) + as.ordered(b)",
  "I(ifelse(b == 's', 'Zoo', 'ant') < 'm')", "I(ordered(k, levels = 4:1) > '2')"
)
# These keep rows in which a column is missing.
gaps <- c(
  "is.na(x)", "is.na(x) + ifelse(is.na(x), 0, x)", "ifelse(is.na(a), 'none', a)", "z + (!is.na(a))",
  "ifelse(is.na(x), z, x)", "I(is.na(a) | a == 'p')",
  "I(!is.na(x) & z > 1)", "log(ifelse(is.na(z), 1, z) + 9) * b", "is.na(x) + z * b",
  "ifelse(is.na(a), x, a == 'q')", "factor(ifelse(is.na(x), a, b))"
)

case <- function(right, table) {
  formula <- as.formula(paste("real ~", right))
  terms <- terms(formula, data = table, simplify = FALSE)
  labels <- attr(terms, "term.labels")
  # R also drops rows for a variable that was subtracted again, which heldout leaves out of account.
  kept <- reformulate(c(sprintf("(%s)", labels), attr(terms, "intercept")))
  table <- table[complete.cases(table[c("real", all.vars(kept))]), ]
  frame <- suppressWarnings(model.frame(terms, table, na.action = na.pass))
  decomposed <- qr(model.matrix(terms, frame))
  offset <- if (is.null(model.offset(frame))) 0 else model.offset(frame)
  explained <- qr.qty(decomposed, table$real - offset)[seq_len(decomposed$rank)]
  list(right, paste(labels, collapse = " + "), nrow(table), decomposed$rank, sum(explained^2))
}
gap_case <- function(right, table) {
  model <- lm(as.formula(paste("real ~", right)), table)
  list(right, nobs(model), model$rank, sum(fitted(model)^2))
}
lines <- function(formulas, table, describe = case) {
  cases <- lapply(unique(formulas), describe, table)
  paste(sapply(cases, toJSON, auto_unbox = TRUE, digits = I(9)), collapse = ",\n")
}
writeLines(
  sprintf(
    '{"table": %s,\n"algebra": [\n%s],\n"helpers": [\n%s],\n"gaps": [\n%s]}',
    toJSON(as.list(cbind(d, k)), na = "null"), lines(algebra, d), lines(helpers, cbind(d, k)),
    lines(gaps, d, gap_case)
  ),
  if (length(arguments) > 1) arguments[2] else "tests/regression/formulas.json"
)
