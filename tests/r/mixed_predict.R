# lme4's predictions, with and without the groups, for tests/mixed/test_predict.py.
suppressMessages(library(lme4))
source("tests/r/write_fixture.R")
set.seed(14)

n <- 180
data <- data.frame(x = round(rnorm(n), 2), f = sample(c("u", "v"), n, TRUE), a = sample(12, n, TRUE),
                   b = sample(letters[1:6], n, TRUE), w = sample(4, n, TRUE), e = round(runif(n, 1, 3), 1))
data$b[data$a == 1 & data$b == "f"] <- "a"
cell <- as.integer(interaction(data$a, data$b))
eta <- with(data, 0.4 * x + 0.3 * (f == "v") + rnorm(12, sd = 0.6)[a] + rnorm(12, sd = 0.5)[a] * x +
              rnorm(6, sd = 0.6)[factor(b)] + rnorm(72, sd = 0.4)[cell])
data$y <- round(eta + data$e + rnorm(n) / sqrt(data$w), 2)
data$count <- rpois(n, data$e * exp(eta))
data$hits <- rbinom(n, 5, plogis(eta))

# Levels that met; that never did; a new b; a new a; both new.
new <- data.frame(x = c(0.5, -1, 2, 0.3, 1), f = c("u", "v", "v", "u", "v"), e = c(1, 2, 3, 1.5, 2),
                  w = c(1, 2, 4, 1, 3), a = c(data$a[1], 1, 3, 99, 99), b = c(data$b[1], "f", "z", "c", "z"))

tight <- list(rhoend = 1e-12, maxfun = 1e5)
linear <- function(formula) {
  lmer(as.formula(formula), data, weights = w, control = lmerControl("bobyqa", optCtrl = tight))
}
general <- function(formula, family) {
  glmer(as.formula(formula), data, family, control = glmerControl("bobyqa", tolPwrss = 1e-12, optCtrl = tight))
}
case <- function(formula, family = NULL) {
  fit <- if (is.null(family)) linear(formula) else general(formula, family)
  on <- function(...) unname(predict(fit, new, allow.new.levels = TRUE, ...))
  list(formula = formula, family = family, link = on(), response = on(type = "response"),
       population = on(re.form = NA), fitted = unname(fitted(fit))[1:10],
       residuals = unname(residuals(fit))[1:10])
}
cases <- list(
  slopes = case("y ~ x + f + offset(e) + (x | a)"),
  nested = case("y ~ x + f + (1 | a / b)"),
  crossed = case("y ~ f + (x | a) + (1 | b)"),
  poisson = case("count ~ x + offset(log(e)) + (1 | a) + (1 | b)", "poisson"),
  binomial = case("cbind(hits, 5 - hits) ~ x + f + (x | a)", "binomial")
)
write_fixture(list(data = data, new = new, cases = cases), "tests/fixtures/mixed_predict.json",
              dataframe = "columns", auto_unbox = TRUE, digits = I(10), null = "null")
