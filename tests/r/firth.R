# Bias-reduced binomial and Poisson fits by brglm2 (conda-forge: r-brglm2), on small data that are often separated.
# Usage: Rscript tests/r/firth.R [output] [count]
source("tests/r/write_fixture.R")
suppressMessages({library(brglm2)})
args <- commandArgs(TRUE)
output <- if (length(args) > 0) args[1] else "tests/fixtures/firth.json"
count <- if (length(args) > 1) as.integer(args[2]) else 40
set.seed(1)

problem <- function(link) {
  n <- sample(c(10, 20, 50), 1)
  d <- data.frame(x = round(rnorm(n), 2), g = sample(rep_len(c("a", "b", "c"), n)), o = round(runif(n, -1, 1), 1),
                  w = if (runif(1) < 0.4) sample(4, n, TRUE) else 1)
  d$y <- rbinom(n, d$w, plogis(sample(c(1, 4, 20), 1) * (d$x + (d$g == "b") - 0.5))) / d$w
  formula <- sample(c("y ~ x", "y ~ g", "y ~ x + g", "y ~ 0 + g + x + offset(o)"), 1)
  fit <- tryCatch(suppressWarnings(do.call(glm, list(as.formula(formula), binomial(link), d, weights = d$w,
    method = "brglmFit", type = "AS_mean", epsilon = 1e-12, maxit = 2000, slowit = 0.5))), error = function(e) NULL)
  settled <- !is.null(fit) && fit$converged && max(abs(coef(fit))) < 1e3
  list(link = link, formula = formula, data = d, coef = if (settled) coef(fit),
       se = if (settled) sqrt(diag(vcov(fit))), deviance = if (settled) fit$deviance)
}
problems <- lapply(rep_len(c("logit", "probit", "logit", "cloglog", "cauchit"), count), problem)

# Counts so small that a level often has only zeros.
counts <- function(link) {
  n <- sample(c(9, 20, 50), 1)
  d <- data.frame(x = round(rnorm(n), 2), g = sample(rep_len(c("a", "b", "c"), n)), o = round(runif(n, 0, 0.5), 1),
                  w = if (runif(1) < 0.4) sample(4, n, TRUE) else 1)
  d$y <- rpois(n, sample(c(0.2, 1, 30), 1) * exp(0.5 * d$x - 4 * (d$g == "b")))
  formula <- sample(c("y ~ x", "y ~ g", "y ~ x + g", "y ~ 0 + g + x + offset(o)", "y ~ x * g"), 1)
  fit <- tryCatch(suppressWarnings(do.call(glm, list(as.formula(formula), poisson(link), d, weights = d$w,
    method = "brglmFit", type = "AS_mean", epsilon = 1e-12, maxit = 2000, slowit = 0.5))), error = function(e) NULL)
  if (is.null(fit) || !fit$converged || max(abs(coef(fit))) > 1e3) return(NULL)
  if (link == "sqrt" && min(fit$linear.predictors) <= 0) return(NULL)  # a root outside the link's range
  list(family = "poisson", link = link, formula = formula, data = d, coef = coef(fit), se = sqrt(diag(vcov(fit))),
       deviance = fit$deviance)
}
problems <- c(problems, Filter(Negate(is.null), lapply(rep_len(c("log", "log", "sqrt"), count * 0.6), counts)))
write_fixture(problems, output, dataframe = "columns", auto_unbox = TRUE, digits = 12, null = "null")
