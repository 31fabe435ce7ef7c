# Clustered tests on one less degree of freedom than there are clusters, and the repair of a two-way covariance.
# Usage: Rscript tests/r/covariance.R
source("tests/r/write_fixture.R")
suppressMessages({library(sandwich); library(lmtest); library(emmeans)})
tight <- glm.control(epsilon = 1e-14, maxit = 200)
describe <- function(fit, cluster, df) {
  v <- vcovCL(fit, cluster)
  b <- coef(fit)[2:3]
  f <- drop(b %*% solve(v[2:3, 2:3], b)) / 2
  list(table = unname(unclass(coeftest(fit, v, df = df))[, ]), bounds = unname(coefci(fit, vcov. = v, df = df)),
       f = f, p = pf(f, 2, df, lower.tail = FALSE), df = df)
}
small <- data.frame(i = rep(1:3, 3), t = rep(1:3, each = 3), x = 1:9, y = c(6, 9, 3, 8, 7, 1, 4, 8, 5))
source("tests/r/repaired.R")
write_fixture(list(
  lm = describe(lm(mpg ~ wt + hp, mtcars), ~ carb, 5),
  poisson = describe(glm(gear ~ wt + hp, poisson, mtcars, control = tight), ~ carb, 5),
  gamma = describe(glm(mpg ~ wt + hp, Gamma, mtcars, control = tight), ~ carb, 5),
  repaired = repaired(lm(y ~ x, small), small[c("i", "t")])
), "tests/fixtures/covariance.json", digits = I(15), auto_unbox = TRUE)
