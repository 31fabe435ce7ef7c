# Models with a product of t, at an origin of 0, where R has all its digits. The tests move t to 1.7e9.
source("tests/r/write_fixture.R")
suppressMessages({library(car); library(sandwich); library(lme4)})
set.seed(1)

n <- 120
d <- data.frame(t = sample(0:59, n, TRUE), x = round(16 * rnorm(n)) / 16, g = sample(letters[1:3], n, TRUE),
                u = rep(1:12, 10))
eta <- (d$t / 60 - 0.5) * (d$g != "b") + 0.3 * d$x + rnorm(12, 0, 0.5)[d$u]
d$y <- round(64 * rnorm(n, eta)) / 64
d$count <- rpois(n, exp(eta + 1))
new <- data.frame(t = c(3, 30, 70), x = c(-1, 0, 0.5), g = c("a", "b", "c"), u = c(1, 5, 12))

wald <- function(fit, ...) {
  table <- Anova(fit, type = 2, ...)
  as.vector(na.omit(table[[intersect(c("F", "Chisq"), names(table))]]))
}
errors <- function(v) unname(sqrt(diag(v))[grep("^t", rownames(v))])
results <- function(fit, ...) list(
  HC1 = errors(vcovHC(fit, "HC1")), HC3 = errors(vcovHC(fit, "HC3")),
  clustered = errors(vcovCL(fit, ~u, type = "HC1")), wald_HC1 = wald(fit, vcov. = vcovHC(fit, "HC1"), ...),
  residuals = unname(residuals(fit)), predict = unname(predict(fit, new, type = "response")),
  se = unname(predict(fit, new, type = "response", se.fit = TRUE)$se.fit)
)

counts <- glm(count ~ t * g + t * x, poisson, d, control = list(epsilon = 1e-15))
counts <- update(counts, start = coef(counts))  # so that its weights are those at the estimates
mixed <- lmer(y ~ t * g + (1 | u), d, control = lmerControl("bobyqa", optCtrl = list(rhoend = 1e-12)))
both <- lm(cbind(y, count) ~ t * g, d)
write_fixture(list(
  data = as.list(d), new = as.list(new), lm = results(lm(y ~ t * g + t * x, d)),
  glm = results(counts, test.statistic = "Wald"), lmer = unname(predict(mixed, new)),
  absorbed = unname(predict(lm(y ~ t * x + factor(u) * t, d), new)), mlm = unname(predict(both, new))
), "tests/fixtures/origins.json", digits = I(17), auto_unbox = TRUE)
