# Profile intervals of mixed models, and the spread of lme4's parametric bootstrap.
source("tests/r/write_fixture.R")
suppressMessages(library(lme4))
read <- function(name) read.csv(sprintf("python/linmod/datasets/%s.csv", name))
timed <- function(what, value) {
  message(what, ", CPU seconds: ", system.time(force(value))[["user.self"]])
  value
}
bounds <- function(fit, ...) timed("profile", unname(confint(profile(fit, alphamax = 0.04, ...))))
spread <- function(fit) {
  values <- function(one) c(fixef(one), as.data.frame(VarCorr(one))$sdcor)
  draws <- timed("bootstrap", bootMer(fit, values, nsim = 200, seed = 1)$t)
  list(draws = nrow(draws), mean = unname(colMeans(draws)), sd = unname(apply(draws, 2, sd)))
}
slopes <- Reaction ~ Days + (Days | Subject)
herds <- cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)
write_fixture(list(
  bootstrap = list(
    sleepstudy = spread(lmer(slopes, read("sleepstudy"))),
    cbpp = spread(glmer(herds, read("cbpp"), binomial))
  ),
  cbpp = bounds(glmer(herds, read("cbpp"), binomial, control = glmerControl("bobyqa", tolPwrss = 1e-12))),
  slopes = bounds(lmer(slopes, read("sleepstudy"), REML = FALSE), which = "beta_"),
  sleepstudy = bounds(lmer(Reaction ~ Days + (1 | Subject), read("sleepstudy"), REML = FALSE))
), "tests/fixtures/mixed_profile.json", digits = 7, auto_unbox = TRUE)
