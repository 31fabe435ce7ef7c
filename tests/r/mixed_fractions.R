# Mixed models of counts that are not whole. glmmTMB continues their likelihoods between whole numbers.
source("tests/r/write_fixture.R")
set.seed(5)
d <- data.frame(g = rep(1:12, each = 8), x = round(rnorm(96), 2))
eta <- 0.4 * d$x + rnorm(12)[d$g]
d$hit <- rbinom(96, 1, plogis(eta))
d$w <- round(runif(96, 0.2, 1.8), 2)
d$amount <- rpois(96, 4 * exp(eta / 2)) / 4
criteria <- function(response, family, weights) {
  sapply(c("~ x + (1 | g)", "~ 1 + (1 | g)", "~ x"), function(right) {
    d$w <- weights
    model <- suppressWarnings(glmmTMB::glmmTMB(as.formula(paste(response, right)), d, family, weights = w))
    -2 * as.numeric(logLik(model))
  }, USE.NAMES = FALSE)
}
write_fixture(list(data = as.list(d), binomial = criteria("hit", binomial, d$w), poisson = criteria("amount", poisson, 1)),
              "tests/fixtures/mixed_fractions.json", digits = 8)
