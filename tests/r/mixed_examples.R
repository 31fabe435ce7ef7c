# Everything that lmer and glmer report, on example data and on seeded crossed and nested samples.
source("tests/r/write_fixture.R")
suppressMessages({library(lmerTest); library(glmmTMB)})
set.seed(1)

crossed <- expand.grid(a = factor(1:9), b = factor(letters[1:5]), copy = 1:2)[-sample(90, 17), 1:2]
crossed <- within(crossed, {
  x <- round(rnorm(73), 2)
  w <- sample(1:4, 73, TRUE)
  o <- round(runif(73), 2)
  eta <- 0.3 * x + rnorm(9, sd = 0.6)[a] + rnorm(5, sd = 0.7)[b]
  y <- round(2 * eta + rnorm(9)[a] * x + rnorm(73), 2)
  count <- rpois(73, exp(1 + eta + o))
  spread <- rnbinom(73, mu = exp(2 + eta), size = 3)
  time <- round(rgamma(73, 6, 6 / exp(eta)), 3)
  hit <- rbinom(73, 1, pnorm(eta))
  rm(eta)
})
nested <- expand.grid(copy = 1:3, cask = factor(letters[1:3]), batch = factor(LETTERS[1:7]))[-sample(63, 8), -1]
nested$y <- with(nested, round(60 + 2 * rnorm(7)[batch] + 2 * rnorm(21)[batch:cask] + rnorm(55), 1))
sets <- list(crossed = crossed, nested = nested, sleepstudy = sleepstudy, cbpp = cbpp, oats = MASS::oats)

# With a link, the reference is glmmTMB, whose Laplace approximation is exact to more digits than lme4's.
# At most 25 rows' values are kept, evenly spaced.
report <- function(name, formula, family = "gaussian", link = NULL, reml = TRUE, weights = NULL) {
  data <- sets[[name]]
  model <- as.formula(formula)
  tight <- list(rhoend = 1e-12, maxfun = 1e5)
  lme4 <- is.null(link)
  fit <- if (family == "gaussian") {
    w <- if (!is.null(weights)) data[[weights]]
    do.call(lmer, list(model, data, REML = reml, weights = w, control = lmerControl("bobyqa", optCtrl = tight)))
  } else if (lme4) {
    do.call(glmer, list(model, data, family, control = glmerControl("bobyqa", optCtrl = tight, tolPwrss = 1e-12)))
  } else {
    own <- switch(family, binomial = binomial, poisson = poisson, gamma = Gamma, negative_binomial = nbinom2)(link)
    do.call(glmmTMB, list(model, data, own, control = glmmTMBControl(optCtrl = list(rel.tol = 1e-13, sing.tol = 1e-16))))
  }
  table <- if (lme4) coef(summary(fit)) else coef(summary(fit))$cond
  effects <- as.data.frame(ranef(fit))
  rows <- unique(round(seq(1, nrow(data), length.out = 25)))
  types <- c("response", "pearson", "deviance", "working")
  found <- list(
    data = name, formula = formula, family = family, link = link, reml = reml, weights = weights,
    loglik = as.numeric(logLik(fit)), aic = AIC(fit), bic = BIC(fit), sigma = sigma(fit), names = I(rownames(table)),
    coef = I(table[, 1]), se = I(table[, 2]), p = I(table[, ncol(table)]), df = if (family == "gaussian") I(table[, "df"]),
    spreads = if (lme4) as.data.frame(VarCorr(fit))$sdcor else unname(sapply(VarCorr(fit)$cond, attr, "stddev")),
    effects = list(name = with(effects, paste(grpvar, grp, term)), estimate = effects$condval, se = if (lme4) effects$condsd),
    rows = rows - 1, fitted = unname(fitted(fit)[rows]),
    residuals = sapply(types, function(type) unname(residuals(fit, type)[rows]), simplify = FALSE)
  )
  if (family %in% c("gaussian", "binomial") && is.null(weights) && name != "cbpp" && !grepl("||", formula, fixed = TRUE)) {
    shares <- performance::r2_nakagawa(fit)
    found$shares <- unname(c(performance::icc(fit)$ICC_adjusted, shares$R2_marginal, shares$R2_conditional))
  }
  found
}

cases <- list(
  slopes = report("sleepstudy", "Reaction ~ Days + (Days | Subject)"),
  uncorrelated = report("sleepstudy", "Reaction ~ Days + (Days || Subject)", reml = FALSE),
  split_plot = report("oats", "Y ~ N * V + (1 | B/V)"),
  nested = report("nested", "y ~ 1 + (1 | batch/cask)"),
  crossed = report("crossed", "y ~ x + (1 | a) + (1 | b)", reml = FALSE),
  weighted = report("crossed", "y ~ x + offset(o) + (x | a) + (1 | b)", weights = "w"),
  trials = report("cbpp", "cbind(incidence, size - incidence) ~ period + (1 | herd)", "binomial"),
  binary = report("crossed", "hit ~ x + (1 | a) + (1 | b)", "binomial", "logit"),
  poisson = report("crossed", "count ~ x + offset(o) + (1 | a) + (1 | b)", "poisson", "log"),
  probit = report("crossed", "hit ~ x + (1 | a) + (1 | b)", "binomial", "probit"),
  negative_binomial = report("crossed", "spread ~ x + (1 | a) + (1 | b)", "negative_binomial", "log"),
  gamma = report("crossed", "time ~ x + (1 | a) + (1 | b)", "gamma", "log")
)
write_fixture(list(data = lapply(sets[1:2], as.list), cases = cases), "tests/fixtures/mixed_examples.json",
              digits = I(11), auto_unbox = TRUE, null = "null")
