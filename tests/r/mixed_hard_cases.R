# Small mixed models on which other software goes wrong. Each reference is taken where R is reliable.
source("tests/r/write_fixture.R")
suppressMessages({library(lmerTest); library(glmmTMB)})
set.seed(2)

d <- data.frame(g = rep(1:7, each = 5), x = rep(0:4, 7), w = sample(c(1, 2, 4, 8), 35, TRUE))
d <- within(d, {
  late <- as.numeric(x >= 2)
  y <- round(10 + 4 * rnorm(7)[g] + (2 + rnorm(7)[g]) * x + rnorm(35), 1)
  count <- rpois(35, exp(1.2 + rnorm(7)[g]))
  time <- round(rgamma(35, 8, 8 / exp(0.2 * x + 0.8 * rnorm(7)[g])), 2)
  hit <- rbinom(35, 1, plogis(x - 2 + 2 * rnorm(7)[g]))
})
tight <- list(rhoend = 1e-12, maxfun = 1e5)
control <- lmerControl("bobyqa", optCtrl = tight)
linear <- function(fit, ...) {
  table <- unname(coef(summary(fit, ...)))
  list(criterion = -2 * as.numeric(logLik(fit)), coef = table[, 1], se = table[, 2], df = table[, 3],
       spreads = as.data.frame(VarCorr(fit))$sdcor)
}
generalised <- function(formula, family) {
  fit <- glmmTMB(formula, d, family, control = glmmTMBControl(optCtrl = list(rel.tol = 1e-13, sing.tol = 1e-16)))
  list(criterion = -2 * as.numeric(logLik(fit)), coef = unname(fixef(fit)$cond),
       se = unname(sqrt(diag(vcov(fit)$cond))), sd = sqrt(VarCorr(fit)$cond$g[1]))
}

# The likelihood by numerical integration.
exact <- optim(c(1, 1), function(p) -2 * sum(tapply(d$count, d$g, function(y) log(integrate(function(u)
  dnorm(u) * sapply(u, function(u) prod(dpois(y, exp(p[1] + p[2] * u)))), -8, 8, rel.tol = 1e-12, abs.tol = 0)$value))),
  control = list(reltol = 1e-15))

# Weighted rows are unweighted ones times the weights' roots, on which pbkrtest is right.
scaled <- with(d, data.frame(g, one = sqrt(w), x = x * sqrt(w), y = y * sqrt(w)))
weighted <- lmer(y ~ 0 + one + x + (0 + one | g), scaled, control = control)

# The first sample on which lme4 stops at a variance of zero, though other starts do much better.
repeat {
  trap <- data.frame(g = rep(1:6, each = 4), x = rep(0:3, 6))
  trap$y <- with(trap, round(x + rnorm(6)[g] * (x - 0.5) + rnorm(24), 1))
  usual <- suppressMessages(lmer(y ~ x + (x | g), trap, control = control))
  best <- suppressMessages(lmer(y ~ x + (x | g), trap, control = control, start = c(0.3, -1, 0.1)))
  if (REMLcrit(best) < REMLcrit(usual) - 0.3 && isSingular(best)) break
}

slopes <- lmer(y ~ x + (x | g), d, control = control)
write_fixture(list(
  data = as.list(d), slopes = linear(slopes), at_group = predict(slopes, data.frame(x = 2, g = 5))[[1]],
  uncorrelated = linear(lmer(y ~ late + (late || g), d, control = control)),
  kenward_roger = linear(weighted, ddf = "Kenward-Roger"),
  quadrature = list(criterion = exact$value, intercept = exact$par[1], sd = abs(exact$par[2])),
  gamma = generalised(time ~ x + (1 | g), Gamma("log")), binary = generalised(hit ~ x + (1 | g), binomial),
  trap = list(data = as.list(trap), best = linear(best), usual = REMLcrit(usual))
), "tests/fixtures/mixed_hard_cases.json", digits = I(11), auto_unbox = TRUE)
