# Marginal effects and marginal means of the kinds of model beyond lm, glm and the mixed ones.
source("tests/r/write_fixture.R")
suppressMessages({library(marginaleffects); library(emmeans); library(nnet); library(ordinal); library(pscl)})
options(warn = -1)
set.seed(1)

n <- 150
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n, 1, 3), 2), g = factor(sample(c("a", "b", "c"), n, TRUE)),
                h = factor(sample(c("u", "v"), n, TRUE)), firm = sample(8, n, TRUE))
d$y <- round(d$x * (1 + (d$h == "v")) + as.integer(d$g) / 2 + sin(d$firm) + rlogis(n), 3)
d$grade <- cut(d$y, c(-Inf, 0, 1, 2.5, Inf), paste0("k", 1:4))
d$count <- rnbinom(n, 3, mu = d$z * exp(0.3 * d$x + (d$g == "b") / 2)) * rbinom(n, 1, plogis(d$z - 1))

columns <- function(x) lapply(as.list(as.data.frame(x)), function(v) I(if (is.numeric(v)) v else as.character(v)))
named <- function(x) setNames(x, as.character(names(x)))  # so that an empty list is still a JSON object
effects <- means <- list()
effect <- function(model, fit, ours = list(), how = avg_slopes, ...) {
  found <- how(fit, newdata = d, eps = 1e-3, numderiv = list("fdcenter", eps = 1e-4), ...)
  kept <- intersect(c("term", "contrast", "group", ours$by, "estimate", "std.error"), names(found))
  effects[[length(effects) + 1]] <<- list(model = model, options = named(ours), table = columns(found)[kept])
}
mean_case <- function(described, fit, term, ..., by = NULL, call = "emmeans") {
  extra <- if (call == "emtrends") list(delta.var = 1e-6)
  found <- suppressMessages(do.call(call, c(list(fit, term, by = by, ...), extra)))
  pick <- function(x) list(estimate = I(predict(x)), std_error = I(summary(x)$SE))
  means[[length(means) + 1]] <<- list(
    model = described, call = call, term = term, options = named(list(...)), means = pick(found), pairs = pick(pairs(found)))
}

terms <- "x * h + log(z) + g"
model <- list(call = "multinom", formula = paste("grade ~", terms))
fit <- multinom(grade ~ x * h + log(z) + g, d, reltol = 1e-16, abstol = 0, maxit = 2000, trace = FALSE, Hess = TRUE)
effect(model, fit)
effect(model, fit, list(by = "h", variables = "x"), by = "h", variables = "x")
mean_case(model, fit, "g", by = "grade")
mean_case(model, fit, "g", by = "grade", weights = "proportional")
mean_case(model, fit, "g", by = "grade", mode = "latent")
mean_case(model, fit, "h", by = "grade", var = "x", call = "emtrends")

for (link in c("logit", "probit")) {
  model <- list(call = "ordinal", formula = paste("grade ~", terms), link = link)
  fit <- clm(grade ~ x * h + log(z) + g, data = d, link = link, gradTol = 1e-11)
  effect(model, fit)
  mean_case(model, fit, "g")
  mean_case(model, fit, "g", by = "grade", mode = "prob")
  mean_case(model, fit, "g", by = "cut", mode = "cum.prob")
  mean_case(model, fit, "g", mode = "mean.class")
  mean_case(model, fit, "h", var = "x", call = "emtrends")
}

# emmeans 2.0.4 has these modes' estimates right, but not always their gradients.
from_predictions <- function(fit, mode) {
  grid <- expand.grid(x = 0:1, h = levels(d$h), g = levels(d$g), z = mean(d$z))
  averages <- function(b) {
    fit$coefficients <- relist(b, fit$coefficients)
    each <- if (mode == "zero") predict(fit, grid, "zero") else predict(fit, grid, "prob")[, 1]
    c(found <- tapply(each, grid$x, mean), -diff(found))
  }
  gradient <- numDeriv::jacobian(averages, coef(fit))
  found <- data.frame(estimate = averages(coef(fit)), std_error = sqrt(diag(gradient %*% vcov(fit) %*% t(gradient))))
  list(columns(found[1:2, ]), columns(found[3, ]))
}
for (call in c("zero_inflated", "hurdle")) for (family in c("poisson", "negbin")) {
  model <- list(call = call, formula = "count ~ x * h + g + offset(log(z))", family = family, zero = "~ z + x")
  how <- if (call == "hurdle") hurdle else zeroinfl
  fit <- how(count ~ x * h + g + offset(log(z)) | z + x, d, dist = family, reltol = 1e-16)
  effect(model, fit)
  effect(model, fit, list(mode = "count", variables = "x"), type = "count", variables = "x")
  # emmeans fails on a hurdle whose two parts differ.
  model[c("formula", "zero")] <- list("count ~ x * h + g", if (call == "hurdle") "~ x * h + g" else "~ z + x")
  fit <- how(as.formula(paste(model$formula, "|", substring(model$zero, 2))), d, dist = family, reltol = 1e-16)
  for (mode in c("response", "count", "zero", "prob0")) {
    mean_case(model, fit, "x", at = list(x = 0:1), mode = mode)
    if (mode %in% c("zero", "prob0")) means[[length(means)]][c("means", "pairs")] <- from_predictions(fit, mode)
  }
  mean_case(model, fit, "g")
}

model <- list(call = "rlm", formula = paste("y ~", terms))
fit <- MASS::rlm(y ~ x * h + log(z) + g, d, acc = 1e-13, maxit = 200)
effect(model, fit)
mean_case(model, fit, "g")

write_fixture(list(data = as.list(d), effects = effects, means = means), "tests/fixtures/effects_kinds.json",
              auto_unbox = TRUE, digits = 10)
