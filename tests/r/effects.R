# Marginal effects from marginaleffects, the delta method from car, and emmeans' interaction and one-sided contrasts.
source("tests/r/write_fixture.R")
suppressMessages({
  library(marginaleffects); library(car); library(emmeans); library(splines); library(lme4); library(mvtnorm)
})
options(useFancyQuotes = FALSE, warn = -1, width = 120)
emm_options(lmer.df = "satterthwaite")
set.seed(1)

packaged <- function(name) read.csv(sprintf("python/linmod/datasets/%s.csv", name), stringsAsFactors = TRUE)
births <- with(MASS::birthwt, data.frame(
  low, bwt, age, lwt, smoke, ftv, race = factor(c("white", "black", "other")[race]), ht = ht > 0, w = 1 + ptl + ui))
frames <- list(births = births, warpbreaks = transform(warpbreaks, tension = factor(as.character(tension))))
frame <- function(name) if (name %in% names(frames)) frames[[name]] else packaged(name)

# A model is the name of linmod's function, and its arguments.
fit <- function(m) {
  d <<- frame(m$data)
  given <- list(as.formula(m$formula, env = globalenv()), data = quote(d))
  if (!is.null(m$weights)) given$weights <- as.name(m$weights)
  if (!is.null(m$family)) given$family <- do.call(m$family, as.list(m$link))
  switch(m$call,
    lm = do.call("lm", given),
    glm = do.call("glm", c(given, list(control = glm.control(1e-14, 200)))),
    lmer = do.call("lmer", c(given, list(control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-11))))),
    glmer = do.call("glmer", c(given, list(
      control = glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-11))))))
}
model <- function(call, data, formula, ...) list(call = call, data = data, formula = formula, ...)
named <- function(x) setNames(x, as.character(names(x)))  # so that an empty list is still a JSON object
columns <- function(x) lapply(as.list(as.data.frame(x)), function(v) I(if (is.numeric(v)) v else as.character(v)))

# `ours` are the keywords of marginal_effects, and the rest are those of `how`.
effects <- list()
effect <- function(m, ours = list(), how = avg_slopes, ..., at = ours$at) {
  fitted <- fit(m)
  d$averaged_by <- if (is.null(ours$weights) && m$call != "lmer") weights(fitted, "prior") else 1
  if (is.null(d$averaged_by)) d$averaged_by <- 1
  rows <- if (is.null(at)) d else merge(d[setdiff(names(d), names(at))], expand.grid(at))
  by <- c(names(at), ours$by)
  found <- how(fitted, newdata = rows, wts = if (all(d$averaged_by == 1)) FALSE else "averaged_by",
               by = if (is.null(by)) TRUE else by, eps = 2e-3,
               numderiv = list("fdcenter", eps = if (is.null(m$step)) 5e-5 else m$step), ...)
  kept <- intersect(c("term", "contrast", "group", by, "estimate", "std.error"), names(found))
  m$step <- NULL
  effects[[length(effects) + 1]] <<- list(model = m, options = named(ours), table = columns(found)[kept])
}

logit <- model("glm", "births", "low ~ age * race + log(lwt) * smoke + ht", family = "binomial")
effect(logit)
effect(logit, list(by = c("race", "smoke")))
effect(logit, list(at = list(age = c(20, 30), race = c("black", "other", "white"))))
effect(logit, list(at = list(lwt = c(100, 150)), by = "ht"))
effect(logit, list(vcov = "HC3"), vcov = "HC3")
effect(logit, list(cluster = "ftv"), vcov = function(x) sandwich::vcovCL(x, d$ftv, type = "HC0"))
effect(logit, list(scale = "ratio"), avg_comparisons, comparison = "ratio")
effect(logit, list(scale = "ratio", by = "race"), avg_comparisons, comparison = "ratio")
for (variables in list(list(age = 10, lwt = c(100, 130), race = "pairwise"), list(race = "sequential"))) {
  effect(logit, list(variables = variables), avg_comparisons, variables = variables)
}
for (slope in c("eyex", "eydx", "dyex")) {
  effect(logit, list(variables = c("age", "lwt"), slope = slope), variables = c("age", "lwt"), slope = slope)
}
# With a basis in a GLM, marginaleffects 0.32 differs from R's own predictions, so these come from predict().
from_predictions <- function(fitted, ...) {
  averages <- function(b) {
    fitted$coefficients <- b
    at <- function(...) mean(predict(fitted, transform(d, ...), type = "response"))
    c((at(age = age + 1e-3) - at(age = age - 1e-3)) / 2e-3, (at(lwt = lwt + 1e-2) - at(lwt = lwt - 1e-2)) / 2e-2,
      at(race = "other") - at(race = "black"), at(race = "white") - at(race = "black"))
  }
  gradient <- numDeriv::jacobian(averages, coef(fitted), method.args = list(d = 1e-2, r = 2))
  data.frame(term = c("age", "lwt", "race", "race"), contrast = c("dY/dX", "dY/dX", "other - black", "white - black"),
             estimate = averages(coef(fitted)), std.error = sqrt(diag(gradient %*% vcov(fitted) %*% t(gradient))))
}
for (link in c("probit", "cloglog", "cauchit")) {
  effect(model("glm", "births", "low ~ ns(age, 3) + sqrt(lwt) + race", family = "binomial", link = link),
         how = from_predictions)
}
effect(model("lm", "births", "bwt ~ poly(age, 2) * smoke + bs(log(lwt), 4) + race", step = 1))
effect(model("lm", "births", "bwt ~ scale(age) * I(lwt / age) + pmax(lwt - 120, 0) + factor(ftv > 1)", step = 1),
       list(variables = c("age", "lwt")), variables = c("age", "lwt"))
effect(model("glm", "births", "bwt ~ age * smoke + race", family = "Gamma", link = "inverse", step = 1e-10))
counts <- model("glm", "births", "ftv ~ age * race + log(lwt) + offset(log(lwt))", family = "poisson", weights = "w")
effect(counts)
effect(counts, list(weights = FALSE))
effect(counts, list(by = "smoke", scale = "ratio"), avg_comparisons, comparison = "ratio")
effect(model("glm", "cbpp", "cbind(incidence, size - incidence) ~ factor(period)", family = "binomial"),
       variables = "period")
slopes <- model("lmer", "sleepstudy", "Reaction ~ Days + I(Days^2) + (Days | Subject)", step = 1e-2)
effect(slopes, list(by = "Subject"), variables = "Days")
herds <- model("glmer", "cbpp", "cbind(incidence, size - incidence) ~ factor(period) + (1 | herd)", family = "binomial")
effect(herds, variables = "period")
effect(herds, list(random = FALSE), variables = "period", re.form = NA)

deltas <- lapply(list(
  list(model("lm", "mtcars", "mpg ~ wt + hp"), "-wt / hp"),
  list(model("lm", "mtcars", "mpg ~ wt + hp"), "Intercept^0.5 * exp(hp)^wt - log2(-wt)"),
  list(model("lm", "mtcars", "mpg ~ hp + I(hp^2)"), "-hp / (2 * `I(hp^2)`)"),
  list(model("glm", "births", "low ~ lwt + smoke", family = "binomial"), "pnorm(Intercept + 1e2 * lwt) / tan(smoke)"),
  list(model("lmer", "sleepstudy", "Reaction ~ Days + (Days | Subject)"), "Days / Intercept")
), function(one) {
  found <- deltaMethod(fit(one[[1]]), one[[2]])
  list(model = one[[1]], expression = one[[2]], estimate = found$Estimate, std_error = found$SE)
})

means <- list()
mean_case <- function(m, term, options = list(), ours = NULL, ..., side = "=") {
  found <- suppressMessages(do.call(emmeans, c(list(fit(m), term), options)))
  if (!is.null(ours)) found <- suppressMessages(summary(contrast(found, ...), infer = TRUE, side = side))
  means[[length(means) + 1]] <<- list(
    model = m, term = I(term), options = named(options), contrast = ours, table = columns(found),
    text = paste(capture.output(suppressMessages(print(found))), collapse = "\n"))
}
cells <- model("lm", "oats", "Y ~ N * V + B")
mean_case(cells, c("N", "V"), ours = list(interaction = "pairwise"), interaction = "pairwise")
mean_case(cells, c("N", "V"), ours = list(interaction = c("poly", "consec"), adjust = "holm"),
          interaction = c("poly", "consec"), adjust = "holm")
mean_case(cells, c("V", "N"), ours = list(method = "trt.vs.ctrl", interaction = TRUE),
          method = "trt.vs.ctrl", interaction = TRUE)
odds <- model("glm", "births", "low ~ race * smoke + ht", family = "binomial")
mean_case(odds, c("race", "smoke"), list(by = "ht", type = "response"), list(interaction = "revpairwise"),
          interaction = "revpairwise")
logs <- model("lm", "warpbreaks", "log(breaks) ~ wool + tension")
for (adjust in c("tukey", "none", "holm", "bonferroni", "fdr")) {
  mean_case(cells, "N", list(by = "V"), list(method = "pairwise", adjust = adjust, alternative = "less"),
            "pairwise", adjust = adjust, side = "<")
  mean_case(logs, "tension", list(type = "response"),
            list(method = "revpairwise", adjust = adjust, alternative = "greater"), "revpairwise", adjust = adjust, side = ">")
}
mean_case(model("lm", "warpbreaks", "scale(breaks) ~ wool + tension"), "tension", list(type = "response"))

# One-sided Dunnett tests, from the multivariate t itself. Some statistics are on the wrong side of 0.
chicks <- contrast(emmeans(lm(weight ~ feed, chickwts), "feed"), "trt.vs.ctrl", ref = 4)
ratios <- summary(chicks, adjust = "none")$t.ratio
below <- function(t) pmvt(upper = rep(t, 5), df = 65, corr = cov2cor(vcov(chicks)),
                          algorithm = GenzBretz(2e5, 1e-6))[1]
dunnett <- list(
  data = as.list(chickwts), greater = 1 - sapply(ratios, below), less = 1 - sapply(-ratios, below),
  critical = uniroot(function(t) below(t) - 0.95, c(2.2, 2.4), tol = 1e-5)$root)

write_fixture(list(frames = lapply(frames, as.list), effects = effects, deltas = deltas, means = means, dunnett = dunnett),
              "tests/fixtures/effects.json", auto_unbox = TRUE, digits = 12, null = "null", na = "string")
