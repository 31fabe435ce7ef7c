# R's own text for numbers, tables and summaries of wild magnitudes, beside the numbers behind it.
# Usage: Rscript tests/r/report.R [cases of each kind] [output file]
source("tests/r/write_fixture.R")
args <- commandArgs(TRUE)
cases <- if (length(args) > 0) as.integer(args[1]) else 30
path <- if (length(args) > 1) args[2] else "tests/fixtures/report.json"
options(useFancyQuotes = FALSE, warn = -1)
set.seed(1)

printed <- function(x, ...) paste(capture.output(print(x, ...)), collapse = "\n")
# JSON has no NaN or infinity, so exact numbers travel as one string.
exact <- function(x) paste(sub("NA", "NaN", sprintf("%.17g", as.numeric(x))), collapse = " ")
magnitude <- function(n = 1) 10^(runif(n, -1, 1) * sample(c(0.5, 2, 5, 12, 60), 1))
pick <- function(...) list(...)[[sample(...length(), 1)]]

vectors <- lapply(seq_len(4 * cases), function(i) {
  n <- sample(4, 1)
  x <- pick(rnorm(n) * magnitude(n), signif(rnorm(n) * magnitude(), sample(4, 1)),
            10^sample(-6:9, n) * (1 - 10^-sample(8, n)), c(runif(n), NA), c(rnorm(n), -Inf, 0),
            runif(n, 1, 10) * 10^sample(c(-101:-98, 98:101), 1))
  p <- pick(runif(n), runif(n)^40, 10^-runif(n, 0, 20))
  digits <- sample(7, 1)
  list(x = exact(x), p = exact(p), digits = digits, format = I(format(x, digits = digits)),
       pval = I(format.pval(p, digits)), zapped = exact(zapsmall(x, digits)))
})

long <- strrep("long_name_", 5)
random_frame <- function(n) {
  d <- data.frame(x = rnorm(n) * magnitude(), z = rnorm(n) * magnitude(),
                  g = rep_len(pick(c("a", "b", "c"), c("對照", "治療組"), c("да", "нет"), c("a", long)), n))
  d$eta <- rnorm(1) + c(scale(d$x)) * pick(0, 0.3, 1)
  d$w <- pick(rep(1, n), rep(1, n), runif(n) * magnitude())
  if (n > 5 && runif(1) < 0.3) d$x[sample(n, sample(2, 1))] <- NA
  d
}
random_formula <- function() pick(y ~ x, y ~ x + z, y ~ x * g, y ~ 0 + x, y ~ x + I(2 * x) + g, y ~ 1, y ~ 0, y ~ g)

shared <- function(fit, s) {
  table <- matrix(NA, length(coef(fit)), 4)
  table[!is.na(coef(fit)), ] <- s$coefficients
  text <- printed(s)
  list(text = substring(text, regexpr("(Weighted )?Residuals:|(No )?Coefficients", text)),
       names = I(as.character(names(coef(fit)))), table = exact(t(table)),
       df_residual = fit$df.residual, dropped = length(fit$na.action))
}

anova_case <- function(table) {
  attr(table, "heading") <- NULL
  list(labels = I(rownames(table)), headers = I(colnames(table)), values = exact(t(as.matrix(table))),
       text = printed(table), frame = printed(as.data.frame(table)))
}

anovas <- list()
linear <- lapply(seq_len(cases), function(i) {
  n <- if (i == 1) 100002 else pick(2, 4, 7, 12, 40, 300)
  d <- random_frame(n)
  d$y <- (d$eta + rnorm(n) * pick(1, 1, 0.1, 1e-5)) * magnitude()
  fit <- if (i == 1) lm(y ~ z, d) else lm(random_formula(), d, weights = w)
  s <- summary(fit)
  if (fit$df.residual > 0 && fit$rank > 0) {
    anovas[[length(anovas) + 1]] <<- anova_case(pick(anova(fit), drop1(fit, test = "F")))
  }
  listed <- fit$df.residual <= 5
  f <- s$fstatistic
  c(shared(fit, s), list(
    residuals = exact(if (listed) s$residuals else quantile(s$residuals)),
    labels = if (listed) I(names(s$residuals)), weighted = length(unique(fit$weights)) > 1,
    numbers = exact(c(s$sigma, s$r.squared, s$adj.r.squared)),
    f = if (!is.null(f)) exact(c(f[1:2], pf(f[1], f[2], f[3], lower.tail = FALSE)))))
})

generalised <- lapply(seq_len(cases), function(i) {
  n <- if (i == 1) 100002 else pick(3, 11, 40, 101, 300)
  d <- random_frame(n)
  family <- if (i == 1) poisson() else pick(binomial(), poisson(), quasipoisson(), Gamma("log"), gaussian(), NULL)
  d$y <- switch(if (is.null(family)) "nb" else family$family,
                binomial = rbinom(n, 1, plogis(d$eta)), Gamma = rgamma(n, 9) * exp(d$eta) * magnitude(),
                gaussian = (d$eta + rnorm(n)) * magnitude(), rnbinom(n, mu = 5 * exp(d$eta), size = 2))
  fit <- if (i == 1) glm(y ~ z, family, d) else tryCatch(
    if (is.null(family)) MASS::glm.nb(y ~ z, d) else glm(random_formula(), family, d), error = function(e) NULL)
  if (is.null(fit) || !is.null(fit$th.warn)) return(NULL)
  s <- summary(fit)
  c(shared(fit, s), list(
    family = fit$family$family, statistic_name = if (any(colnames(s$coefficients) == "z value")) "z" else "t",
    df_null = fit$df.null, iterations = fit$iter,
    numbers = exact(c(s$dispersion, fit$null.deviance, fit$deviance, fit$aic)),
    theta = if (is.null(family)) exact(c(fit$theta, fit$SE.theta, fit$twologlik / 2))))
})

write_fixture(
  list(vectors = vectors, anovas = anovas, lm = linear, glm = Filter(Negate(is.null), generalised)),
  path, auto_unbox = TRUE, null = "null")
