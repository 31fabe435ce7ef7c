# Linear models with weights, offsets, no intercept, aliased columns and no columns at all.
source("tests/r/write_fixture.R")
set.seed(1)
n <- 40
d <- data.frame(x = round(rnorm(n, 50, 10), 1), z = round(rexp(n), 2), g = sample(c("a", "b", "c"), n, TRUE),
                k = sample(rep_len(letters[1:10], n)), w = round(runif(n, 0.2, 4), 1), o = round(rnorm(n), 1))
d$y <- round(with(d, 3 + 0.1 * x - z + (g == "b") + o + rnorm(n) / sqrt(w)), 2)
new <- transform(d[1:3, ], x = x + 1)

record <- function(formula, weights) {
  w <- if (nzchar(weights)) d[[weights]]
  fit <- do.call(lm, list(as.formula(formula), d, weights = w))
  report <- summary(fit)
  interval <- function(kind) suppressWarnings(predict(fit, new, interval = kind, level = 0.9, weights = 2))
  list(formula = formula, weights = if (nzchar(weights)) weights, names = I(as.character(names(coef(fit)))),
       coef = I(coef(fit)), table = coef(report), vcov = vcov(fit),
       confint = if (fit$rank) confint(fit, level = 0.9), fitted = fitted(fit), residuals = residuals(fit),
       pearson = residuals(fit, "pearson"),
       glance = list(r_squared = report$r.squared, adj_r_squared = report$adj.r.squared, sigma = sigma(fit),
                     statistic = if (is.null(report$fstatistic)) NA else report$fstatistic[[1]], loglik = c(logLik(fit)),
                     aic = AIC(fit), bic = BIC(fit), deviance = deviance(fit), df_residual = fit$df.residual, nobs = nobs(fit)),
       confidence = if (fit$rank) interval("confidence"), prediction = if (fit$rank) interval("prediction"))
}
cases <- expand.grid(formula = c("y ~ x", "y ~ x * g + z", "y ~ 0 + x + z", "y ~ 0 + g + x", "y ~ k + x + offset(o)",
                                 "y ~ 0 + x + offset(o)", "y ~ x + z + I(x - z) + g", "y ~ 1", "y ~ 0", "y ~ 0 + offset(o)"),
                     weights = c("", "w"), stringsAsFactors = FALSE)
write_fixture(list(data = d, new = new, cases = unname(Map(record, cases$formula, cases$weights))), "tests/fixtures/lm.json",
              dataframe = "columns", auto_unbox = TRUE, digits = NA, na = "null", null = "null")
