# Tightly converged glmnet, under family objects so that it leaves the response's scale alone.
# Usage: Rscript tests/r/penalised.R
source("tests/r/write_fixture.R")
suppressMessages({library(glmnet); library(MASS); library(statmod)})
glmnet.control(epsnr = 1e-15, mxitnr = 500, fdev = 0, devmax = 1)
set.seed(1)

n <- 80
d <- data.frame(a = round(rnorm(n), 2), b = round(rnorm(n, 50, 10)), c = round(runif(n) / 100, 4),
                g = sample(c("p", "q", "r", "s"), n, TRUE), o = round(runif(n, 0, 0.5), 2), w = sample(3, n, TRUE),
                fold = sample(rep_len(1:4, n)))
eta <- with(d, 0.7 * a + (b - 50) / 25 + 0.6 * (g == "q"))
d <- transform(d, normal = round(3 * eta + rnorm(n), 2), binary = rbinom(n, 1, plogis(eta)), count = rpois(n, exp(eta)),
               positive = round(rgamma(n, 4, 4 / exp(eta / 2)), 3), class = 1 + (eta + rlogis(n) > -0.5) + (a + rlogis(n) > 1))
x <- model.matrix(~ a + b + c + g, d)[, -1]
lambdas <- c(0.3, 0.1, 0.02, 0.001)
models <- list(
  list("normal", gaussian(), "gaussian", "identity"), list("binary", binomial(), "binomial", "logit"),
  list("binary", binomial("probit"), "binomial", "probit"), list("binary", binomial("cloglog"), "binomial", "cloglog"),
  list("count", poisson(), "poisson", "log"), list("count", negative.binomial(2), "negative_binomial", "log"),
  list("count", tweedie(1.5, 0), "tweedie", "log"), list("positive", Gamma("log"), "gamma", "log")
)
slopes <- function(fit) t(unname(as.matrix(coef(fit))))
cases <- list()
for (model in models) for (alpha in c(1, 0.4, 0)) {
  standardize <- alpha != 0.4
  fit <- glmnet(x, d[[model[[1]]]], model[[2]], d$w, d$o, alpha, lambda = lambdas, standardize = standardize,
                thresh = 1e-24, maxit = 1e8)
  cases[[length(cases) + 1]] <- list(response = model[[1]], family = model[[3]], link = model[[4]], l1_ratio = alpha,
                                     standardize = standardize, coef = slopes(fit))
}
validated <- lapply(models[c(1, 2, 5)], function(model) {
  y <- d[[model[[1]]]]
  grid <- glmnet(x, y, model[[3]], d$w)$lambda
  fit <- cv.glmnet(x, y, d$w, family = model[[2]], lambda = grid[seq(2, 50, 4)], foldid = d$fold, thresh = 1e-24, maxit = 1e8)
  list(response = model[[1]], family = model[[3]], first = grid[1:3], lambdas = fit$lambda, deviance = fit$cvm,
       std_error = fit$cvsd, min = fit$lambda.min, one_se = fit$lambda.1se)
})
classes <- lapply(c(1, 0.4), function(alpha) {
  fit <- glmnet(x, d$class, "multinomial", d$w, alpha = alpha, lambda = c(0.1, 0.02), thresh = 1e-24, maxit = 1e8)
  list(l1_ratio = alpha, coef = unname(t(sapply(coef(fit, s = 0.02), as.vector))))
})
write_fixture(list(data = d, lambdas = lambdas, cases = cases, validated = validated, classes = classes),
              "tests/fixtures/penalised.json", dataframe = "columns", auto_unbox = TRUE, digits = I(12))
