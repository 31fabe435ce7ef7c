# Means and contrasts that each have their own degrees of freedom: Welch's, in a one-way layout.
source("tests/r/write_fixture.R")
suppressMessages({library(emmeans); library(mvtnorm)})
options(width = 120)
set.seed(1)

d <- transform(chickwts, feed = as.character(feed))
n <- c(table(d$feed))
v <- c(tapply(d$weight, d$feed, var)) / n
welch <- function(k, dfargs) sum(k^2 * v)^2 / sum((k^2 * v)^2 / (n - 1))
means <- emmobj(c(tapply(d$weight, d$feed, mean)), diag(v), levels = list(feed = names(n)), df = 1)
means@dffun <- welch
means@misc$estName <- "emmean"
means@misc$infer <- c(TRUE, FALSE)
printed <- function(x) paste(capture.output(print(x)), collapse = "\n")
columns <- function(x, ...) unname(Filter(is.numeric, as.list(summary(x, infer = TRUE, ...))))

# Dunnett's p-values exactly, by integrating over the control's mean and the error's scale.
control <- summary(contrast(means, "trt.vs.ctrl"), adjust = "none")
shared <- sqrt(v[1] / (v[1] + v[-1]))
inside <- function(t) integrate(function(z) dnorm(z) * sapply(z, function(z)
  prod(pnorm((t - shared * z) / sqrt(1 - shared^2)) - pnorm((-t - shared * z) / sqrt(1 - shared^2)))),
  -Inf, Inf, rel.tol = 1e-11)$value
dunnett <- mapply(function(t, df) 1 - integrate(function(u) dchisq(u, df) * sapply(abs(t) * sqrt(u / df), inside),
  0, Inf, rel.tol = 1e-10)$value, control$t.ratio, control$df)

two <- t.test(weight ~ feed, d[d$feed %in% c("casein", "linseed"), ])
adjustments <- c("tukey", "holm", "sidak", "scheffe", "none")
write_fixture(list(
  data = as.list(d), means = columns(means), printed_means = printed(means), printed_pairs = printed(summary(pairs(means), infer = TRUE)),
  pairs = sapply(adjustments, function(a) columns(pairs(means), adjust = a), simplify = FALSE),
  reversed = columns(pairs(means, reverse = TRUE)), dunnett = list(df = control$df, p = dunnett),
  t_test = list(t = two$statistic, df = two$parameter, p = two$p.value)
), "tests/fixtures/welch.json", digits = NA, auto_unbox = TRUE)
