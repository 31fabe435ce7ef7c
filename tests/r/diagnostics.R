# Summaries, influence, robust covariances and diagnostic tests of assorted fits.
source("tests/r/write_fixture.R")
source("tests/r/repaired.R")
suppressMessages({ library(sandwich); library(lmtest) })
options(useFancyQuotes = FALSE, warn = -1)
set.seed(3)
n <- 120
d <- data.frame(x = round(runif(n, 1, 5), 2), g = sample(c("a", "b", "c"), n, TRUE), firm = rep_len(1:7, n),
                year = rep_len(1:4, n), w = round(runif(n, 0.3, 3), 1), trials = sample(3:9, n, TRUE))
d$z <- round(10 + 2 * d$x + rnorm(n), 2)
d$y <- round(exp(0.3 * d$x + (d$g == "b") / 2 + rnorm(n) / 4), 3)
d$count <- rnbinom(n, mu = d$y * d$w, size = 4)
d$wins <- rbinom(n, d$trials, plogis(d$x / 2 - 1.5))
d$won <- as.numeric(d$wins > 2)
d$w0 <- replace(d$w, c(2, 9, 17), 0)
d$alone <- as.numeric(seq_len(n) == 5)
d$gap <- replace(d$z, c(3, 11), NA)

model <- function(formula, family = NULL, weights = NULL, rows = 24) {
  list(formula = formula, family = family, weights = weights, rows = rows)
}
models <- list(
  plain = model("y ~ x + z"), factors = model("y ~ x * g + poly(z, 2)"), long = model("y ~ x + z + g", rows = 120),
  weights = model("y ~ x + g", weights = "w"), zero_weights = model("y ~ x + g", weights = "w0"),
  aliased = model("y ~ x + I(2 * x) + z + g"), leverage_one = model("y ~ x + alone"),
  missing = model("log(y) ~ x + gap"), cell_means = model("y ~ 0 + g + x"), few = model("y ~ x + z", rows = 7),
  logit = model("won ~ x + z", "binomial"), grouped = model("cbind(wins, trials - wins) ~ x + g", "binomial"),
  poisson = model("count ~ x + g + offset(log(w))", "poisson"),
  poisson_zero_weights = model("count ~ x + z", "poisson", "w0"),
  quasi_aliased = model("count ~ x + I(2 * x) + gap", "quasipoisson"),
  gamma = model("y ~ x + g", "Gamma", "w"), inverse_gaussian = model("y ~ x + z", "inverse.gaussian")
)

fit_model <- function(m, data) {
  data$weight <- if (is.null(m$weights)) 1 else data[[m$weights]]
  formula <- as.formula(m$formula)
  if (is.null(m$family)) return(if (is.null(m$weights)) lm(formula, data) else lm(formula, data, weights = weight))
  fit <- glm(formula, m$family, data, weights = weight)
  # Each restart takes one more step, so the final weights are those of the estimate.
  for (i in 1:8) fit <- glm(formula, m$family, data, weights = weight, start = replace(coef(fit), is.na(coef(fit)), 0))
  fit
}
printed <- function(x) paste(capture.output(print(x)), collapse = "\n")
outcome <- function(test) unname(c(test$statistic, test$p.value))

record <- function(m) {
  data <- d[seq_len(m$rows), ]
  text <- printed(summary(fit_model(m, data)))
  # A row of zero weight is as good as absent, which sandwich does not see.
  if (!is.null(m$weights)) data <- data[data[[m$weights]] > 0, ]
  data <- data[complete.cases(data[all.vars(as.formula(m$formula))]), ]
  fit <- fit_model(m, data)
  kept <- !is.na(coef(fit))
  X <- unname(model.matrix(fit)[, kept])
  root <- sqrt(if (is.null(fit$weights)) rep(1, nrow(X)) else unname(fit$weights))
  found <- c(m, list(summary = substring(text, regexpr("(Weighted )?Residuals:|Coefficients", text))))
  if (m$rows < 100) {
    found$influence <- unname(cbind(hatvalues(fit), cooks.distance(fit), rstandard(fit), rstudent(fit), dffits(fit), dfbetas(fit)))
  }
  types <- if (max(hatvalues(fit)) < 1) paste0("HC", 0:3) else c("HC0", "HC1")
  variances <- function(v) unname(c(diag(v), v[1, 2]))
  found$robust <- sapply(types, function(type) variances(vcovHC(fit, type)), simplify = FALSE)
  # Weighted least squares is ordinary least squares on rows times the root of their weight. Only on those
  # rows is vcovCL's HC3 the jackknife over clusters, as it should be, and its HC2 Bell and McCaffrey's.
  working <- unname(residuals(fit, "working"))
  unweighted <- lm(I(root * working) ~ 0 + I(root * X))
  found$clustered <- sapply(types, function(type) {
    variances(vcovCL(if (type %in% c("HC2", "HC3")) unweighted else fit, data$firm, type))
  }, simplify = FALSE)
  ways <- data[c("firm", "year")]
  found$repaired <- min(relative_eigen(fit, ways)$values) < -1e-10
  found$two_way <- variances(if (found$repaired) repaired(fit, ways) else vcovCL(fit, ways))
  if (all(kept)) {
    v <- suppressMessages(car::vif(fit))
    found$vif <- as.list(if (is.matrix(v)) v[, 1] else v)
    found$kappa <- kappa(root * X, exact = TRUE)
    if (attr(terms(fit), "intercept")) {
      correlation <- cov.wt(X[, -1], root^2, cor = TRUE)$cor
      found$scaled_kappa <- sqrt(kappa(correlation, exact = TRUE))
    }
  }
  if (is.null(m$family)) {
    y <- unname(model.response(model.frame(fit)))
    ordinary <- lm(I(root * y) ~ 0 + I(root * X))
    found$bp <- lapply(c(TRUE, FALSE), function(s) outcome(bptest(ordinary, ~ 0 + X, studentize = s)))
    found$dw <- sapply(c("greater", "less", "two.sided"), function(a) {
      outcome(dwtest(ordinary, alternative = a, iterations = 500))
    }, simplify = FALSE)
    found$dw_normal <- outcome(dwtest(ordinary, exact = FALSE))
    powers <- cbind(fitted(fit)^2, fitted(fit)^3)
    reset <- anova(lm(y ~ 0 + X, weights = root^2), lm(y ~ 0 + X + powers, weights = root^2))
    found$reset <- c(reset$F[2], reset$`Pr(>F)`[2])
    if (min(y) <= 0) return(found)
    scaled <- y / exp(mean(log(y)))
    loglik <- function(power) -length(y) / 2 * log(deviance(lm((scaled^power - 1) / power ~ 0 + X, weights = root^2)))
    best <- optimize(loglik, c(-5, 5), maximum = TRUE, tol = 1e-10)
    limit <- function(end) uniroot(function(p) loglik(p) - best$objective + qchisq(0.95, 1) / 2, c(best$maximum, end), tol = 1e-10)$root
    found$box_cox <- c(best$maximum, limit(-20), limit(20))
    found$profile <- if (is.null(m$weights)) MASS::boxcox(y ~ 0 + X, lambda = -2:2, plotit = FALSE)$y
  } else {
    powers <- outer(drop(X %*% coef(fit)[kept]), 2:3, `^`)
    reset <- anova(lm(working ~ 0 + X, weights = root^2), lm(working ~ 0 + X + powers, weights = root^2))
    found$reset <- c(reset$F[2], reset$`Pr(>F)`[2])
  }
  found
}

texts <- list(bp = printed(bptest(y ~ x + z, data = d)), dw = printed(dwtest(y ~ x + z, data = d, alternative = "two.sided")),
              nb = sub("(?s).*(Coefficients)", "\\1", printed(summary(MASS::glm.nb(count ~ x + g, d, epsilon = 1e-13))), perl = TRUE))
write_fixture(list(data = as.list(d), models = lapply(models, record), texts = texts), "tests/fixtures/diagnostics.json",
              auto_unbox = TRUE, digits = I(11), null = "null", na = "null")
