# M-estimates by MASS, converged tightly, and quantiles by quantreg: on their example data and on random problems.
# Usage: Rscript tests/r/robust.R [output] [count]
source("tests/r/write_fixture.R")
suppressMessages({library(MASS); library(quantreg); library(sandwich)})
args <- commandArgs(TRUE)
output <- if (length(args) > 0) args[1] else "tests/fixtures/robust.json"
count <- if (length(args) > 1) as.integer(args[2]) else 30
set.seed(1)

# Stack loss is from Brownlee (1965), Belgian phone calls from Rousseeuw and Leroy (1987), and food expenditure from
# Engel (1857) by way of Koenker and Bassett (1982).
data(engel)
sets <- list(
  stackloss = setNames(stackloss, c("air", "water", "acid", "loss")),
  phones = data.frame(phones),
  engel = round(engel, 2)
)
sets$stackloss$w <- rep_len(c(1, 2.3, 0.7, 4.1), 21)
sets$stackloss$run <- rep(1:7, each = 3)
sets$engel$w <- round(1000 / sets$engel$income, 3)

fit_rlm <- function(formula, d, psi, weighted = FALSE, ...) {
  given <- list(as.formula(formula), d, psi = get(paste0("psi.", psi)), acc = 1e-14, maxit = 20000, ...)
  suppressWarnings(do.call(rlm, c(given, if (weighted) list(weights = d$w))))
}
fit_rq <- function(formula, d, tau, weighted = FALSE) {
  suppressWarnings(do.call(rq, c(list(as.formula(formula), tau, d), if (weighted) list(weights = d$w))))
}
nid <- function(fit) suppressWarnings(summary(fit, se = "nid", covariance = TRUE))
printed <- function(x, from) {
  lines <- capture.output(print(x))
  lines[grep(from, lines)[1]:length(lines)]
}

m_case <- function(data, formula, psi, weighted = FALSE, k = NULL) {
  tuning <- if (!is.null(k)) setNames(list(k), if (psi == "huber") "k" else "c")
  fit <- do.call(fit_rlm, c(list(formula, sets[[data]], psi, weighted), tuning))
  found <- list(data = data, formula = formula, psi = psi, weighted = weighted, k = k, coef = coef(fit), vcov = vcov(fit),
                scale = fit$s, w = fit$w, criteria = c(AIC(fit), BIC(fit)), summary = printed(summary(fit), "^Residuals"))
  # sandwich drops the sign of the bisquare's psi', and does not take weights as inverse variances.
  if (data == "stackloss" && psi == "huber" && !weighted) {
    found$robust <- list(HC0 = vcovHC(fit, "HC0"), HC1 = vcovHC(fit, "HC1"), HC3 = vcovHC(fit, "HC3"),
                         run = vcovCL(fit, sets$stackloss$run, "HC0"))
  }
  found
}
q_case <- function(data, formula, tau, weighted = FALSE) {
  fit <- fit_rq(formula, sets[[data]], tau, weighted)
  list(data = data, formula = formula, tau = tau, weighted = weighted, coef = coef(fit), vcov = nid(fit)$cov,
       rho = fit$rho, aic = AIC(fit)[1], summary = printed(nid(fit), "^tau"))
}

problem <- function(i) {
  n <- sample(c(15, 25, 40), 1)
  d <- data.frame(x = round(rnorm(n), 3), g = sample(rep_len(c("a", "b", "c"), n)), w = sample(4, n, TRUE))
  tied <- i %% 3 == 0
  d$y <- if (tied) rpois(n, 4 + (d$g == "b")) else round(d$x + rt(n, sample(c(1, 3, 30), 1)), 3)
  formula <- sample(c("y ~ x", "y ~ g", "y ~ x + g", "y ~ x * g"), 1)
  tau <- sample(c(0.1, 0.25, 0.5, 0.8), 1)
  r <- d$y - model.matrix(as.formula(formula), d) %*% coef(fit_rq(formula, d, tau, TRUE))
  m <- lapply(c(huber = "huber", bisquare = "bisquare"), function(psi) {
    fit <- tryCatch(fit_rlm(formula, d, psi, TRUE), error = function(e) NULL)
    if (!is.null(fit) && tail(fit$conv, 1) < 1e-12 && fit$s > 1e-6 && !anyNA(coef(fit))) {
      c(coef(fit), sqrt(diag(vcov(fit))), fit$s)
    }
  })
  c(list(data = d, formula = formula, tau = tau, objective = sum(d$w * r * (tau - (r < 0)))), m)
}

loss <- "loss ~ air + water + acid"
large <- rq(loss ~ air + water + acid, data = sets$stackloss)
tested <- function(x) unlist(suppressWarnings(x)$table)
write_fixture(list(
  sets = sets,
  rlm = list(
    m_case("stackloss", loss, "huber"), m_case("stackloss", loss, "bisquare"),
    m_case("stackloss", loss, "huber", TRUE), m_case("stackloss", loss, "bisquare", TRUE),
    m_case("stackloss", loss, "huber", k = 2), m_case("stackloss", loss, "bisquare", k = 6),
    m_case("phones", "calls ~ year", "huber"), m_case("phones", "calls ~ year", "bisquare")
  ),
  rq = c(
    list(q_case("stackloss", loss, 0.5), q_case("stackloss", loss, 0.5, TRUE)),
    lapply(c(0.05, 0.25, 0.5, 0.9), function(tau) q_case("engel", "foodexp ~ income", tau)),
    list(q_case("engel", "foodexp ~ income", 0.75, TRUE), q_case("engel", "foodexp ~ 0 + income", 0.5))
  ),
  nested = tested(anova(large, rq(loss ~ air, data = sets$stackloss))),
  drop1 = drop1(large)$AIC,
  slopes = tested(anova(rq(foodexp ~ income + log(income), c(0.25, 0.5, 0.75), sets$engel))),
  slopes_printed = capture.output(print(anova(rq(foodexp ~ income, c(0.25, 0.5), sets$engel)))),
  random = lapply(seq_len(count), problem)
), output, dataframe = "columns", auto_unbox = TRUE, digits = I(12), null = "null")
