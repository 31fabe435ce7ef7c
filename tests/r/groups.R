# R's lm and glm on each group of one shuffled frame, with missing values and weights.
# Usage: Rscript tests/r/groups.R
source("tests/r/write_fixture.R")
suppressMessages({library(MASS); library(sandwich)})
set.seed(3)
n <- 160
d <- data.frame(site = rep(c("north", "south"), each = n / 2), year = rep(c(2020, 2021), n / 2),
                x = round(rnorm(n, 5, 2), 2), g = sample(c("a", "b", "c"), n, TRUE),
                w = sample(4, n, TRUE), e = round(runif(n, 0.5, 3), 2), firm = sample(6, n, TRUE))
eta <- 0.15 * d$x * (d$site == "north") + 0.4 * (d$g == "b") - 0.2 * (d$year - 2020)
d$y <- round(eta + rnorm(n), 3)
d$count <- rpois(n, 3 * d$e * exp(eta) * rgamma(n, 2, 2))
d$misses <- rpois(n, 6) + 1
d$size <- signif(rgamma(n, 5, 5) * exp(eta), 4)
d$x[c(7, 90)] <- NA
d <- `rownames<-`(d[sample(n), ], NULL)
new <- data.frame(x = c(2, 8), g = c("c", "a"), e = c(1, 2))
tight <- glm.control(epsilon = 1e-14, maxit = 200)

models <- list(
  lm = function(d) lm(y ~ x + g, d, weights = w),
  poisson = function(d) glm(count ~ x + g + offset(log(e)), poisson, d, control = tight),
  binomial = function(d) glm(cbind(count, misses) ~ x + g, binomial, d, control = tight),
  gamma = function(d) glm(size ~ x + g, Gamma("log"), d, control = tight),
  negative_binomial = function(d) glm.nb(count ~ x + g, d, control = glm.control(1e-12, 200))
)
describe <- function(part, model) {
  fit <- model(part)
  link <- predict(fit, new, se.fit = TRUE)
  list(site = part$site[1], year = part$year[1], table = unname(coef(summary(fit))),
       confint = unname(suppressMessages(confint(fit))), hc3 = unname(sqrt(diag(vcovHC(fit, "HC3")))),
       clustered = unname(sqrt(diag(vcovCL(fit, part$firm[!is.na(part$x)])))),
       nobs = nobs(fit), df_residual = df.residual(fit), deviance = deviance(fit), aic = AIC(fit),
       link = unname(link$fit), link_se = unname(link$se.fit),
       prediction = if (!inherits(fit, "glm")) unname(suppressWarnings(predict(fit, new, interval = "prediction"))))
}
groups <- unname(split(d, list(d$year, d$site)))
write_fixture(list(data = d, new = new, fits = lapply(models, function(model) lapply(groups, describe, model))),
              "tests/fixtures/groups.json", dataframe = "columns", digits = I(15), auto_unbox = TRUE, na = "null")
