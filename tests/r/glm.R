# Every family and link pair, fitted by R until the coefficients stop moving.
# Usage: Rscript tests/r/glm.R [output] [seed]
source("tests/r/write_fixture.R")
suppressMessages({library(MASS); library(statmod)})
args <- commandArgs(TRUE)
output <- if (length(args) > 0) args[1] else "tests/fixtures/glm.json"
set.seed(if (length(args) > 1) as.integer(args[2]) else 1)

n <- 240
d <- data.frame(x = round(runif(n, 1, 3), 2), z = round(runif(n, -1, 1), 2), g = sample(c("a", "b", "c"), n, TRUE),
                k = sample(rep_len(sprintf("k%02d", 1:12), n)), w = round(runif(n, 0.5, 3), 1),
                m = sample(2:9, n, TRUE), o = round(runif(n, 0.001, 0.02), 3))
d$xz <- d$x - 2 * d$z
mu <- with(d, exp(0.4 + 0.2 * x - 0.15 * z + 0.1 * (g == "b")))
p <- mu / 6
d <- transform(d, amount = signif(mu * rgamma(n, 12, 12), 4), count = rnbinom(n, 4, mu = 3 * mu),
               claim = signif(rgamma(n, 3 * rpois(n, 1.5 * mu)) / 4, 4), hit = rbinom(n, 1, p), s = rbinom(n, m, p))
d <- transform(d, f = m - s, flag = hit == 1, answer = c("no", "yes")[hit + 1])
shown <- 1:4
new <- transform(d[5:7, ], x = x + 0.1, xz = xz + 0.1)

powers <- c(identity = 1, log = 0, inverse = -1, sqrt = 0.5, "1/mu^2" = -2)
r_link <- function(link) if (is.numeric(link)) power(link) else make.link(link)
r_family <- function(family, link, theta = 2.5) switch(family,
  gamma = , exponential = Gamma(r_link(link)),
  inverse_gaussian = inverse.gaussian(r_link(link)),
  negative_binomial = , glm.nb = negative.binomial(theta, r_link(link)),
  tweedie = tweedie(1.5, if (is.numeric(link)) link else powers[[link]]),
  tweedie_2.5 = tweedie(2.5, powers[[link]]),
  get(family)(r_link(link)))

# glm stops on the deviance, which settles long before the coefficients, so it is restarted until they do.
settle <- function(refit, start) {
  for (round in 1:300) {
    fit <- suppressWarnings(refit(start))
    last <- start
    start <- replace(coef(fit), is.na(coef(fit)), 0)
    if (length(last) == length(start) && all(abs(start - last) <= 1e-13 * max(abs(start), 0))) return(fit)
  }
  stop("not settled")
}
on_matrix <- function(fit, X, offset, start) settle(function(start)
  glm.fit(X, fit$y, fit$prior.weights, start = start, offset = offset, family = fit$family), start)

# Where the least deviance with coefficient j fixed has risen by the chi-squared quantile.
profile_bounds <- function(fit, j, dispersion) {
  kept <- !is.na(coef(fit))
  X <- model.matrix(fit)[, kept, drop = FALSE]
  b <- coef(fit)[kept]
  V <- summary.glm(fit, dispersion = dispersion)$cov.scaled
  offset <- if (is.null(fit$offset)) 0 else fit$offset
  excess <- function(value) {
    start <- (b + V[, j] / V[j, j] * (value - b[j]))[-j]
    held <- on_matrix(fit, X[, -j, drop = FALSE], offset + value * X[, j], start)
    (held$deviance - fit$deviance) / dispersion - qchisq(0.95, 1)
  }
  sapply(c(-1, 1), function(side)
    uniroot(excess, b[j] + side * sqrt(V[j, j]) * c(1.4, 2.6), tol = 1e-12 * sqrt(V[j, j]))$root)
}

record <- function(family, link, formula, weights = NULL, profile = FALSE) {
  w <- if (is.null(weights)) rep(1, n) else d[[weights]]
  fit_with <- function(object) function(start) do.call(glm, list(as.formula(formula), object, d, weights = w, start = start))
  object <- r_family(family, link)
  frame <- model.frame(as.formula(formula), d)
  level <- object$linkfun(if (grepl("binomial$", family) && family != "negative_binomial") 0.4 else 2)
  names <- colnames(model.matrix(as.formula(formula), frame))
  start <- level * (if ("(Intercept)" %in% names) names == "(Intercept)" else names %in% c("ga", "gb", "gc"))
  fit <- settle(fit_with(object), start)
  theta <- NULL
  if (family == "glm.nb") {
    fit <- suppressWarnings(do.call(glm.nb, list(as.formula(formula), d, weights = w, link = link,
      start = replace(coef(fit), is.na(coef(fit)), 0), control = glm.control(1e-10, 200))))
    for (round in 1:20) {
      theta <- theta.ml(fit$y, fitted(fit), sum(w), w, limit = 100, eps = 1e-12)
      fit <- settle(fit_with(r_family(family, link, c(theta))), replace(coef(fit), is.na(coef(fit)), 0))
    }
  }
  known <- if (family %in% c("exponential", "glm.nb")) 1
  report <- summary.glm(fit, dispersion = known)
  loglik <- switch(family,
    exponential = sum(w * dexp(fit$y, 1 / fitted(fit), log = TRUE)),
    negative_binomial = , glm.nb = sum(w * dnbinom(fit$y, if (is.null(theta)) 2.5 else c(theta), mu = fitted(fit), log = TRUE)),
    c(logLik(fit)))
  parameters <- switch(family, exponential = fit$rank, glm.nb = fit$rank + 1, attr(logLik(fit), "df"))
  intercept <- attr(terms(fit), "intercept") == 1
  null_deviance <- if (intercept && !is.null(fit$offset)) on_matrix(fit, matrix(1, n), fit$offset, level)$deviance
    else fit$null.deviance
  predicted <- function(type) suppressWarnings(predict.glm(fit, new, type, se.fit = TRUE, dispersion = known))[1:2]
  types <- c("response", "pearson", "deviance", "working")
  list(family = family, link = link, formula = formula, weights = weights, names = I(names), coef = I(coef(fit)),
       se = I(report$coefficients[, 2]), p = I(report$coefficients[, 4]), deviance = fit$deviance,
       null_deviance = null_deviance, df_null = fit$df.null, df_residual = fit$df.residual,
       dispersion = report$dispersion, loglik = loglik, aic = 2 * (parameters - loglik),
       bic = log(n) * parameters - 2 * loglik, theta = c(theta), theta_se = attr(theta, "SE"),
       residuals = sapply(types, function(type) residuals(fit, type)[shown], simplify = FALSE),
       on_link = predicted("link"), on_response = predicted("response"),
       profile = if (profile) t(sapply(1:2, function(j) profile_bounds(fit, j, report$dispersion))),
       confint = if (profile && is.null(known)) suppressMessages(confint(fit, 1:2)))
}

general <- as.list(names(powers))
families <- list(
  gaussian = list("amount", c(general, 0.3)), gamma = list("amount", c(general, 0.3)),
  exponential = list("amount", list("inverse", "log")), inverse_gaussian = list("amount", general),
  binomial = list("cbind(s, f)", list("logit", "probit", "cloglog", "cauchit", "log", "identity")),
  quasibinomial = list("cbind(s, f)", list("logit", "probit", "cloglog", "log")),
  poisson = list("count", list("log", "identity", "sqrt", "inverse", 0.3)),
  quasipoisson = list("claim", list("log", "identity", "sqrt")),
  negative_binomial = list("count", list("log", "identity", "sqrt")), glm.nb = list("count", list("log", "identity", "sqrt")),
  tweedie = list("claim", list("log", "identity", "inverse", -0.5)), tweedie_2.5 = list("amount", list("log", "inverse")))
cases <- list()
add <- function(...) cases[[length(cases) + 1]] <<- record(...)
for (family in names(families)) for (link in families[[family]][[2]]) {
  y <- families[[family]][[1]]
  offset <- if (identical(link, "1/mu^2")) "offset(o / 10)" else "offset(o)"
  add(family, link, paste(y, "~ x + g"), profile = TRUE)
  add(family, link, paste(y, "~ x + z + xz + k +", offset), "w")
  add(family, link, paste(y, "~ 0 + g + g:z +", offset), "w", profile = TRUE)
}
for (link in c("logit", "cloglog")) {
  for (y in c("hit", "flag", "factor(answer)")) add("binomial", link, paste(y, "~ x + g"))
  add("binomial", link, "hit ~ x + g", "m")
  add("binomial", link, "s / m ~ x + g", "m", profile = TRUE)
  add("binomial", link, "hit ~ 1")
}
write_fixture(list(data = d, new = new, cases = cases), output, dataframe = "columns", auto_unbox = TRUE, digits = 12,
              na = "null", null = "null")
