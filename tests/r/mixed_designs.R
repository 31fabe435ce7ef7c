# Fits the designs that mixed_agreement.py wrote to a folder, and writes a line of JSON for each.
# Usage: Rscript mixed_agreement.R FOLDER
suppressMessages({library(lmerTest); library(glmmTMB)})

tight <- list(rhoend = 1e-12, maxfun = 1e5)

# Standard deviations and correlations, named "group term" and "group term term2".
spreads <- function(blocks) {
  found <- list()
  for (b in seq_along(blocks)) {
    group <- sub("\\.[0-9]+$", "", names(blocks)[b])
    terms <- rownames(blocks[[b]])
    for (i in seq_along(terms)) {
      found[[paste(group, terms[i])]] <- attr(blocks[[b]], "stddev")[[i]]
      for (j in seq_len(i - 1)) found[[paste(group, terms[j], terms[i])]] <- attr(blocks[[b]], "correlation")[i, j]
    }
  }
  found
}

with_lme4 <- function(case, formula, data) {
  if (case$family == "gaussian") {
    control <- lmerControl("bobyqa", optCtrl = tight, calc.derivs = FALSE)
    fit <- do.call(lmer, list(formula, data, REML = as.logical(case$reml), weights = data$w, control = control))
  } else {
    control <- glmerControl("bobyqa", optCtrl = list(rhoend = 1e-9, maxfun = 1e5), tolPwrss = 1e-12)
    fit <- glmer(formula, data, case$family, nAGQ = case$nagq, control = control)
  }
  criterion <- -2 * as.numeric(logLik(fit))
  if (case$nagq > 1) {  # lme4 then measures from the saturated model
    saturated <- if (case$family == "poisson") dpois(data$y, data$y, TRUE) else dbinom(data$y, data$n, data$y / data$n, TRUE)
    criterion <- criterion - 2 * sum(saturated)
  }
  table <- coef(summary(fit))
  if (case$family != "gaussian" && isSingular(fit)) {  # lme4's errors then hold the variances fixed
    deviance <- glmer(formula, data, case$family, nAGQ = case$nagq, control = control, devFunOnly = TRUE)
    curvature <- numDeriv::hessian(function(step) deviance(unlist(getME(fit, c("theta", "beta"))) + step),
                                   numeric(length(fit@theta) + nrow(table)), method.args = list(eps = 0.01, r = 3))
    table[, 2] <- sqrt(tail(diag(MASS::ginv(curvature / 2)), nrow(table)))
  }
  list(criterion = criterion, coef = I(table[, 1]), se = I(table[, 2]), sigma = sigma(fit),
       df = if (case$family == "gaussian") I(table[, "df"]), spreads = spreads(VarCorr(fit)))
}

with_glmmTMB <- function(case, formula, data) {
  family <- switch(case$family, binomial = binomial, gamma = Gamma, negative_binomial = nbinom2)(case$link)
  control <- glmmTMBControl(optCtrl = list(iter.max = 1000, eval.max = 1000, rel.tol = 1e-13, sing.tol = 1e-16))
  fit <- glmmTMB(formula, data, family, control = control)
  list(criterion = 2 * fit$fit$objective, coef = I(fixef(fit)$cond), se = I(sqrt(diag(vcov(fit)$cond))),
       sigma = sigma(fit), spreads = spreads(VarCorr(fit)$cond))
}

folder <- commandArgs(TRUE)[1]
cases <- read.csv(file.path(folder, "cases.csv"))
rows <- read.csv(file.path(folder, "rows.csv"), stringsAsFactors = TRUE)
rows <- split(rows, rows$case)
answers <- file(file.path(folder, "answers.jsonl"), "w")
for (i in seq_len(nrow(cases))) {
  case <- cases[i, ]
  fit <- get(paste0("with_", case$reference))
  answer <- tryCatch(
    suppressWarnings(suppressMessages(fit(case, as.formula(case$formula), droplevels(rows[[i]])))),
    error = function(error) list(error = conditionMessage(error))
  )
  writeLines(jsonlite::toJSON(c(case = case$case, answer), auto_unbox = TRUE, digits = NA, na = "null", null = "null"), answers)
  flush(answers)
}
