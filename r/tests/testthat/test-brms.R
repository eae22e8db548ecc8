skip_if_not_installed("brms")

for (name in setdiff(names(brms_calls()), "horseshoe")) {
  test_that(paste("the", name, "model is rebuilt with brms's own likelihood"), {
    fit <- brms_fit(name)
    expect_own_lppd(fit, brms::log_lik(fit))
  })
}

test_that("dropped parameters that do not follow from the rest leave the fit's own log_lik", {
  score <- quietly(heldout_loo(brms_fit("horseshoe")))
  expect_match(score$findings$message, "no repair was possible.*save_pars", all = FALSE)
})

test_that("roaches with an intercept per row is reliable and right", {
  score <- heldout_loo(brms_fit("roaches"), seed = 1)
  expect_true(score$reliable)
  expect_lt(
    abs(score$estimates[1, 1] - exact_roaches(function(sd) dnorm(sd, 0, 2.5, log = TRUE))),
    0.6
  )
})

# These come with brms, and so need no compiler. They have measurement error and multiple
# membership; a mixture with by-groups; and a Gaussian process.
example_fit <- function(number) {
  brms::rename_pars(getFromNamespace(paste0("brmsfit_example", number), "brms"))
}

test_that("brms's own examples are rebuilt with its likelihood, in the order of their tables", {
  withr::local_package("brms")
  for (fit in lapply(c(3, 5, 6), example_fit)) {
    expect_own_lppd(fit, brms::log_lik(fit))
  }
})

test_that("draws that do not reproduce lp__ leave the fit's own log_lik", {
  fit <- example_fit(5)
  fit$fit@sim$samples[[1]]$lp__ <- rev(fit$fit@sim$samples[[1]]$lp__)
  score <- quietly(heldout_loo(fit))
  expect_match(score$findings$message, "no repair was possible.*not the lp__", all = FALSE)
  expect_equal(as.data.frame(score)$lppd, log(colMeans(exp(brms::log_lik(fit)))))
})

test_that("a fit that pools several tables is refused", {
  pooled <- structure(example_fit(5), class = c("brmsfit_multiple", "brmsfit"))
  expect_error(heldout_loo(pooled), "several imputed tables", class = "heldout_input_error")
})

test_that("a report gives the formula of a brms fit", {
  withr::local_package("brms")
  page <- withr::local_tempfile(fileext = ".html")
  heldout_report(quietly(heldout_loo(example_fit(5), repair = FALSE)), page)
  expect_match(readLines(page), "the formula count ~ Age + ", fixed = TRUE, all = FALSE)
})
