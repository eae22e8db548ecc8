# Writes the files named survey.* and odd*.rds, and in labelled.json what R makes of them.
#   Rscript labelled.R, in this folder (needs haven, hms, jsonlite and survival)
suppressMessages({library(haven); library(survival)})
set.seed(2)
n <- 60
survey <- data.frame(y = round(rnorm(n), 2), time = round(rexp(n) + 0.05, 2))
survey$job <- labelled(rep(c(1, 2, 8, 9), length.out = n), c(clerk = 1, Nurse = 2, other = 8, other = 9))
survey$rating <- labelled(sample(c(1, 2, 5), n, TRUE), c(poor = 1, fair = 2, excellent = 5))
survey$status <- labelled(rbinom(n, 1, 0.7), c(censored = 0, died = 1))
survey$y <- survey$y + 3 * (survey$job == 9) + as.numeric(survey$rating)
write_dta(survey, "survey.dta")

survey$spell <- hms::hms(hours = round(20 + 6 * survey$y + rnorm(n)))
survey$town <- labelled_spss(rep(c("a", "b", "ZZ"), each = n / 3), na_values = "ZZ")
survey$sex <- labelled(rep(c("m", "f"), length.out = n), c(Male = "m", Female = "f"))
write_sav(survey, "survey.sav")
saveRDS(read_sav("survey.sav", user_na = TRUE), "survey.rds")

survey <- read_sav("survey.sav")
fitted <- function(model) c(rows = nobs(model), aic = AIC(model))
figures <- list(
  "y ~ job" = fitted(lm(y ~ factor(job), survey)),
  "y ~ town" = fitted(lm(y ~ town, survey)),
  "y ~ spell" = fitted(lm(y ~ as.numeric(spell), survey)),
  "Surv(time, status) ~ y" = fitted(survreg(Surv(time, status) ~ y, survey)),
  "Surv(time, status, type = 'right') ~ y" = fitted(survreg(Surv(time, status, type = "right") ~ y, survey)),
  "Surv(time) ~ y" = fitted(survreg(Surv(time) ~ y, survey))
)
for (formula in c(
  "y ~ as.numeric(rating)", "y ~ as.numeric(as.character(rating))", "y ~ I(rating > 1)", "rating ~ y",
  "y ~ (job == 9)", "y ~ I(job %in% c(1, 8))", "y ~ ifelse(job == 9, rating, 0)", "y ~ (sex == 'm')",
  "y ~ factor(job, c(1, 2, 8, 9), c('p', 'p', 'q', 'r'))", "y ~ relevel(factor(job), ref = '8')"
)) figures[[formula]] <- fitted(lm(as.formula(formula), zap_labels(survey)))

odd <- data.frame(y = survey$y[1:12])
two_ways <- c("Étang", "Forêt", iconv(c("Étang", "Forêt"), "UTF-8", "latin1"))
odd$site <- rep(two_ways, 3)
odd[[iconv("côté", "UTF-8", "latin1")]] <- structure(rep(1:4, 3), levels = two_ways, class = "factor")
odd$id <- bit64::as.integer64(c(NA, paste0("7656119796026572", rep(1:4, length.out = 11))))
odd$complex <- complex(real = 1:12, imaginary = 1)
odd$raw <- as.raw(1:12)
odd$moment <- as.POSIXlt("2024-01-31", tz = "UTC") + 1:12
odd$parts <- as.POSIXlt(odd$moment)
odd$never <- as.Date(c(Inf, -Inf, 2932896, 1:9))
odd$items <- I(as.list(1:12))
odd$nothing <- I(vector("list", 12))
odd$matrix <- matrix(1:24, 12)
odd$narrow <- matrix(0, 12, 0)
odd$cube <- array(1:24, c(12, 1, 2))
odd$inner <- data.frame(a = 1:12)
odd$hollow <- data.frame(row.names = 1:12)
odd$surv <- Surv(1:12, rep(1, 12))
odd$calls <- I(rep(list(quote(a + b), globalenv(), sum), 4))
odd$with_na <- addNA(factor(c(NA, rep("a", 11))))
odd$version <- numeric_version(paste0("1.", 1:12))
odd$gap <- as.difftime(1:12, units = "mins")
odd$series <- ts(1:12)
odd$mislabelled <- structure(1:12, labels = list(a = 1))
saveRDS(odd, "odd.rds")
figures[["y ~ site"]] <- fitted(lm(y ~ site, odd))
writeLines(jsonlite::toJSON(lapply(figures, as.list), auto_unbox = TRUE, digits = 6, pretty = TRUE), "labelled.json")
