# Profile intervals of mixed models, and the spread of lme4's parametric bootstrap.
source("tests/r/write_fixture.R")
suppressMessages(library(lme4))
data <- function(name) read.csv(sprintf("python/linmod/datasets/%s.csv", name))
tight <- list(rhoend = 1e-10)
linear <- function(formula, name) {
  lmer(formula, data(name), REML = FALSE, control = lmerControl("bobyqa", optCtrl = tight))
}
herds <- glmer(cbind(incidence, size - incidence) ~ factor(period) + (1 | herd), data("cbpp"), binomial,
               control = glmerControl("bobyqa", optCtrl = tight, tolPwrss = 1e-12))
# lme4 interpolates between the points of a profile, so they are made close.
bounds <- function(fit) unname(confint(profile(fit, delta = 0.1, alphamax = 0.02)))
spread <- function(fit) {
  values <- function(one) c(fixef(one), as.data.frame(VarCorr(one))$sdcor)
  time <- system.time(draws <- bootMer(fit, values, nsim = 500, seed = 1)$t)
  message("CPU seconds: ", time[["user.self"]])
  list(draws = nrow(draws), mean = unname(colMeans(draws)), sd = unname(apply(draws, 2, sd)))
}
write_fixture(list(
  sleepstudy = bounds(linear(Reaction ~ Days + (Days | Subject), "sleepstudy")),
  oats = bounds(linear(Y ~ N + V + (1 | B / V), "oats")),
  cbpp = bounds(herds),
  bootstrap = list(
    sleepstudy = spread(lmer(Reaction ~ Days + (Days | Subject), data("sleepstudy"))),
    cbpp = spread(glmer(formula(herds), data("cbpp"), binomial))
  )
), "tests/fixtures/mixed_profile.json", digits = 7, auto_unbox = TRUE)
