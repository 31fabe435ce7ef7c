# Tests of mixed models' terms, means and random terms, on small unbalanced designs.
source("tests/r/write_fixture.R")
suppressMessages({library(lmerTest); library(pbkrtest); library(emmeans)})
options(warn = -1)
set.seed(7)

n <- 90
d <- data.frame(g = sample(12, n, TRUE, 4:15), h = sample(6, n, TRUE), b = sample(c("u", "v", "w"), n, TRUE, 3:1),
                x = round(rnorm(n), 2), z = round(runif(n, 0, 3), 2))
d$a <- c("p", "q", "r")[d$g %% 3 + 1]
d$k <- d$h %% 2
shift <- rnorm(12)[d$g] + rnorm(12, sd = 0.7)[d$g] * d$x + rnorm(6, sd = 0.7)[d$h]
d$y <- round(shift + 0.5 * d$x + (d$b == "v") + rnorm(12, sd = 0.7)[d$g] * (d$k - 0.5) * 2 + rnorm(n), 2)
d$count <- rpois(n, exp(1 + shift / 2 + 0.3 * (d$b == "v")))
d$time <- round(rgamma(n, 4, 4 / exp(shift / 3)), 3)
d$flat <- round(resid(lm(rnorm(n) ~ factor(g), d)) + d$x, 2)

tight <- list(rhoend = 1e-12)
linear <- function(formula, ...) eval(bquote(lmer(.(as.formula(formula)), d, ..(list(...)),
  control = lmerControl("bobyqa", optCtrl = tight, check.conv.singular = "ignore")), splice = TRUE))
counts <- function(formula) eval(bquote(glmer(.(as.formula(formula)), d, poisson,
  control = glmerControl("bobyqa", optCtrl = tight, tolPwrss = 1e-13))))
numbers <- function(x) unname(as.matrix(Filter(is.numeric, as.data.frame(x))))
methods <- c(satterthwaite = "Satterthwaite", "kenward-roger" = "Kenward-Roger")
each <- function(x, f) sapply(x, f, simplify = FALSE)

formulas <- c("y ~ a * b + x + (1 | g)", "y ~ a + b + x + (x | g)", "y ~ a + b + (1 | g) + (1 | h)",
              "y ~ a + b + (1 | g / k)", "y ~ b + x + (x || g) + (1 | h)", "y ~ a + (1 | g)",
              "y ~ a + b + (x | g) + (1 | h)", "y ~ 0 + a + b + (1 | g)")
fits <- each(formulas, linear)
singular <- linear("flat ~ a + x + (1 | g)")
crossed <- fits[[3]]
rows <- rbind(c(0, 2, -1, 0, 0), c(0, 0, 0, 1, 1), c(0, 0, 1, 0, 3))
poisson_fit <- counts("count ~ a * b + x + (1 | g)")
additive <- counts("count ~ b + x + (1 | g) + (1 | h)")
small <- linear("y ~ x + (1 | g)")
plain <- glm(count ~ b + x, poisson, d)
gamma_fits <- each(c("time ~ x", "time ~ x + (1 | g)"), function(f) glmmTMB::glmmTMB(as.formula(f), d, Gamma("log")))
nb_fits <- each(c("count ~ x", "count ~ x + (1 | g)"), function(f) glmmTMB::glmmTMB(as.formula(f), d, glmmTMB::nbinom2))
by_reml <- function(...) sapply(list(...), logLik, REML = TRUE)

write_fixture(list(
  data = as.list(d),
  terms = lapply(fits, function(fit) lapply(methods, function(m) list(
    coefficients = numbers(coef(summary(fit, ddf = m))),
    anova = lapply(1:3, function(type) numbers(anova(fit, type = type, ddf = m))),
    drop1 = numbers(drop1(fit, ddf = m))))),
  adjusted = unname(as.matrix(vcovAdj(fits[[7]]))),
  singular = numbers(coef(summary(singular, ddf = "Kenward-Roger"))),
  rows = rows,
  contest = lapply(methods, function(m) numbers(contest(crossed, rows, ddf = m))),
  means = each(names(methods), function(m) {
    means <- emmeans(fits[[1]], ~ a | b, lmer.df = m)
    list(means = numbers(means), pairs = numbers(pairs(means)),
         tukey = numbers(pairs(emmeans(crossed, "a", lmer.df = m), reverse = TRUE)),
         trends = numbers(emtrends(linear("y ~ a * x + (x | g)"), "a", "x", lmer.df = m)))
  }),
  modcomp = unlist(KRmodcomp(fits[[1]], small)$test[1, c("ndf", "ddf", "stat", "p.value")], use.names = FALSE),
  refitted = numbers(anova(small, linear("y ~ b + x + (1 | g)"), fits[[2]])),
  restricted = numbers(anova(linear("y ~ a + b + (1 | g)"), crossed, refit = FALSE)),
  against_lm = list(reml = by_reml(lm(y ~ x, d), small), ml = numbers(anova(small, lm(y ~ 1, d)))),
  against_glm = numbers(anova(additive, plain)),
  gamma = unname(sapply(gamma_fits, logLik)),
  negative_binomial = unname(sapply(nb_fits, logLik)),
  ranova = each(c(formulas[c(1, 2, 4, 7)], "y ~ x + (x + k | g)", "y ~ x + (0 + factor(k) | g)"), function(f) {
    table <- ranova(linear(f))
    list(labels = rownames(table), values = numbers(table))
  }),
  uncorrelated = by_reml(linear("y ~ x + (x || g)"), linear("y ~ x + (0 + x | g)"), small),
  glmer_ranova = sapply(list(additive, counts("count ~ b + x + (1 | h)"), counts("count ~ b + x + (1 | g)")), logLik),
  wald = lapply(2:3, function(type) numbers(car::Anova(
    update(poisson_fit, contrasts = list(a = "contr.sum", b = "contr.sum")), type = type))),
  glmer_drop1 = numbers(drop1(additive, test = "Chisq")),
  lmer_drop1 = numbers(drop1(as(linear(formulas[2], REML = FALSE), "lmerMod"), test = "Chisq", k = log(n))),
  response = numbers(emmeans(additive, "b", type = "response")),
  ratios = numbers(pairs(emmeans(additive, "b", type = "response"))),
  vif = list(lmer = unname(car::vif(fits[[1]])[, 1]), glmer = unname(car::vif(additive)[, 1]))
), "tests/fixtures/mixed_inference.json", digits = I(10), na = "null")
