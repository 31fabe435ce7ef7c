# Terms, partial residuals, added variables, deletion measures and the outlier test.
source("tests/r/write_fixture.R")
options(warn = -1)
set.seed(5)
n <- 22
d <- data.frame(x = round(runif(n, 1, 5), 2), g = rep_len(letters[1:6], n), h = rep_len(c("u", "v"), n)[sample(n)],
                w = round(runif(n, 0.3, 3), 1), trials = sample(5:12, n, TRUE))
d$z <- round(10 + 2 * d$x + rnorm(n), 2)
d$y <- round(exp(0.3 * d$x + (d$g == "b") / 2 + rnorm(n) / 8), 3)
d$y[7] <- d$y[7] + 6
d$count <- rpois(n, d$y * d$w)
d$wins <- rbinom(n, d$trials, plogis(d$x / 2 - 1.5))
d$gap <- replace(d$z, c(3, 11), NA)
new <- data.frame(x = c(0.5, 6), g = c("f", "a"), h = c("u", "v"), w = 1, z = c(12, 19), gap = c(15, 11))

model <- function(formula, family = NULL, weights = NULL) list(formula = formula, family = family, weights = weights)
models <- list(
  factors = model("y ~ log(x) + g + poly(z, 2)"), interaction = model("y ~ x * h + gap"),
  weights = model("y ~ x + g", weights = "w"), aliased = model("y ~ x + I(2 * x) + z"),
  no_intercept = model("y ~ 0 + h + x"), binomial = model("cbind(wins, trials - wins) ~ x + h", "binomial"),
  poisson = model("count ~ x + g + offset(log(w))", "poisson"), gamma = model("y ~ x + z", "Gamma")
)

record <- function(m) {
  d$weight <- if (is.null(m$weights)) 1 else d[[m$weights]]
  formula <- as.formula(m$formula)
  if (is.null(m$family)) {
    fit <- lm(formula, d, weights = weight)
  } else {
    fit <- glm(formula, m$family, d)
    # Each restart takes one more step, so the final weights are those of the estimate.
    for (i in 1:8) fit <- glm(formula, m$family, d, start = coef(fit))
  }
  own <- predict(fit, type = "terms", se.fit = TRUE)
  outlier <- car::outlierTest(fit, cutoff = Inf, n.max = 1)
  found <- c(m, list(
    labels = colnames(own$fit), terms = unname(own$fit[, ]), se = unname(own$se.fit[, ]),
    constant = attr(own$fit, "constant"), new = unname(predict(fit, new, type = "terms")[, ]),
    partial = unname(residuals(fit, "partial")[, ]),
    deletion = unname(cbind(covratio(fit), influence(fit)$sigma, dfbeta(fit))),
    outlier = unname(c(as.numeric(names(outlier$rstudent)), outlier$rstudent, outlier$p, outlier$bonf.p))
  ))
  if (is.null(m$family) && !anyNA(coef(fit)) && attr(terms(fit), "intercept")) {
    pdf(NULL)
    found$added <- lapply(car::avPlots(fit, ask = FALSE), unname)
    found$lower <- unname(predict(fit, new, type = "terms", interval = "confidence", level = 0.9)$lwr[, ])
    dev.off()
  }
  found
}
write_fixture(list(data = as.list(d), new = as.list(new), models = lapply(models, record)), "tests/fixtures/terms.json",
              auto_unbox = TRUE, digits = I(10), null = "null", na = "null")
