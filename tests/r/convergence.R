# Small, hard, random GLM problems, and how far R's glm gets on each.
# Usage: Rscript tests/r/convergence.R [output] [count] [seed]
source("tests/r/write_fixture.R")
suppressMessages({library(MASS); library(statmod)})
args <- commandArgs(TRUE)
output <- if (length(args) > 0) args[1] else "tests/fixtures/convergence.json"
count <- if (length(args) > 1) as.integer(args[2]) else 360
set.seed(if (length(args) > 2) as.integer(args[3]) else 1)

links <- list(
  gaussian = c("log", "inverse", "sqrt"),
  binomial = c("logit", "probit", "cloglog", "cauchit", "log", "identity"),
  poisson = c("log", "identity", "sqrt", "inverse"),
  gamma = c("inverse", "log", "identity", "sqrt"),
  inverse_gaussian = c("1/mu^2", "inverse", "log", "identity"),
  negative_binomial = c("log", "sqrt", "identity"),
  glm.nb = c("log", "sqrt", "identity"),
  tweedie = c("log", "identity", "inverse"))
pairs <- data.frame(family = rep(names(links), lengths(links)), link = unlist(links))

r_family <- function(family, link) switch(family,
  gamma = Gamma(make.link(link)),
  inverse_gaussian = inverse.gaussian(make.link(link)),
  negative_binomial = negative.binomial(1.5, make.link(link)),
  tweedie = tweedie(1.5, c(log = 0, identity = 1, inverse = -1)[[link]]),
  get(family)(make.link(link)))

# The mean follows a logit or log model whatever the link to be fitted, and some rows are outliers.
problem <- function(family, link) {
  n <- sample(c(6, 8, 12, 20, 40), 1)
  d <- data.frame(x = signif(switch(sample(4, 1), rnorm(n), runif(n, 0, 10), rlnorm(n), rt(n, 2)), 3),
                  z = round(rnorm(n), 2), g = sample(rep_len(c("a", "b", "c"), n)))
  formula <- sample(c("y ~ x", "y ~ x", "y ~ x + z", "y ~ x + g", "y ~ 0 + g + x", if (n >= 20) "y ~ x * g + z"), 1)
  eta <- rnorm(1) + rnorm(1) * scale(d$x)[, 1] + rnorm(1, 0, 0.5) * d$z + rnorm(3, 0, 0.5)[factor(d$g)]
  eta <- eta + 2 * rnorm(n) * (runif(n) < 0.1)
  w <- if (runif(1) < 0.3) sample(5, n, TRUE) else rep(1, n)
  mu <- exp(eta + 0.5)
  d$y <- switch(family,
    gaussian = signif(abs(mu + rnorm(n, 0, 0.5)), 3),
    binomial = rbinom(n, w, plogis(eta)) / w,
    poisson = rpois(n, mu),
    gamma = signif(mu * rgamma(n, sample(c(0.5, 2, 10), 1)), 3),
    inverse_gaussian = signif(rinvgauss(n, mu, 3), 3),
    tweedie = signif(rgamma(n, 2 * rpois(n, sqrt(mu))) * sqrt(mu), 3),
    rnbinom(n, 1.5, mu = 2 * mu))
  if (any(w > 1)) d$w <- w
  if (runif(1) < 0.2) {
    d$o <- round(runif(n, -0.2, 0.2), 2)
    formula <- paste(formula, "+ offset(o)")
  }
  fit <- tryCatch(suppressWarnings(
    if (family == "glm.nb") do.call(glm.nb, list(as.formula(formula), d, weights = w, link = link))
    else do.call(glm, list(as.formula(formula), r_family(family, link), d, weights = w))),
    error = function(e) NULL)
  converged <- !is.null(fit) && fit$converged && is.null(fit$th.warn)
  # With theta estimated, fits compare by likelihood. R's log link floors the mean, which can flatter the deviance.
  loss <- if (is.null(fit)) NA else if (family == "glm.nb") -fit$twologlik else
    sum(fit$family$dev.resids(fit$y, if (link == "log") exp(fit$linear.predictors) else fitted(fit), w))
  list(family = family, link = link, formula = formula, data = d[intersect(names(d), c(all.vars(as.formula(formula)), "w"))],
       converged = converged, loss = loss)
}

chosen <- pairs[rep_len(seq_len(nrow(pairs)), count), ]
problems <- unname(Map(problem, chosen$family, chosen$link))
write_fixture(problems, output, dataframe = "columns", auto_unbox = TRUE, digits = NA, na = "null")
