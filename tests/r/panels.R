# CR2, Newey-West, Driscoll-Kraay and bootstrap covariances on an unbalanced panel with gaps.
# Usage: Rscript tests/r/panels.R
source("tests/r/write_fixture.R")
suppressMessages({library(estimatr); library(sandwich); library(fixest)})
set.seed(1)
d <- expand.grid(t = 1:20, id = 1:24)
d <- d[runif(nrow(d)) < 0.15 + d$id / 50, ]
n <- nrow(d)
d <- transform(d, x = round(rnorm(n) + sin(id), 3), z = round(rexp(n) + cos(t), 3), w = round(runif(n, 0.2, 4), 2),
               g = id %% 6, k = rpois(n, 3))
d$y <- round(d$x + sin(d$t / 2) + cos(d$id) + rnorm(n), 3)
rownames(d) <- NULL
cr2 <- function(fit) list(se = unname(fit$std.error), df = unname(fit$df), p = unname(fit$p.value))
counts <- glm(k ~ x + z, poisson, d, control = glm.control(epsilon = 1e-14))
root <- sqrt(fitted(counts))
working <- root * (predict(counts) + residuals(counts, "working"))
series <- lm(y ~ x + z, d)
none <- ssc(K.adj = FALSE, G.adj = FALSE)
plain <- function(v) matrix(v, nrow(v))
write_fixture(list(
  data = as.list(d),
  cr2 = list(
    plain = cr2(lm_robust(y ~ x + z, d, clusters = id)),
    weighted = cr2(lm_robust(y ~ x + z, d, clusters = id, weights = w)),
    dummies = cr2(lm_robust(y ~ x + factor(g), d, clusters = g)),
    weighted_dummies = cr2(lm_robust(y ~ x + factor(g), d, clusters = g, weights = w)),
    wide = cr2(lm_robust(y ~ x + z + factor(id), d, clusters = id)),
    weighted_wide = cr2(lm_robust(y ~ x + z + factor(t), d, clusters = id, weights = w)),
    rows = cr2(lm_robust(y ~ x + z, d, clusters = seq_len(n))),
    poisson = cr2(lm_robust(working ~ 0 + I(root * model.matrix(counts)), clusters = d$id))
  ),
  bootstrap = unname(sqrt(diag(vcovBS(series, ~ id, R = 20000)))),
  series = plain(NeweyWest(series, lag = 3, prewhite = FALSE, adjust = TRUE)),
  series_poisson = plain(NeweyWest(counts, lag = 3, prewhite = FALSE)),
  panel = plain(vcov(feols(y ~ x + z, d, weights = ~w), NW(3) ~ id + t, ssc = none)) * n / (n - 3),
  dk = plain(vcov(feols(y ~ x + z, d, weights = ~w), DK(3) ~ t)),
  dk_poisson = plain(vcovPL(counts, cluster = d$id, order.by = d$t, adjust = FALSE)) * 20 / 19
), "tests/fixtures/panels.json", digits = I(15), auto_unbox = TRUE)
