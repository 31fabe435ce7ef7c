# Correlation tests, normality tests and the lowess smoother on random samples.
source("tests/r/write_fixture.R")
options(warn = -1)
set.seed(2)
printed <- function(x) paste(capture.output(print(x)), collapse = "\n")
outcome <- function(test) {
  list(numbers = I(unname(c(test$statistic, test$p.value, test$estimate, test$conf.int))), text = printed(test))
}
samples <- lapply(c(3, 4, 5, 6, 8, 9, 10, 11, 12, 30, 49, 50, 60, 230, 240), function(n) {
  x <- signif(rexp(n), 6)
  y <- signif(rnorm(n) + x * runif(1, -1, 1), 6)
  if (n %in% c(8, 30, 60, 240)) {
    x <- round(x, 1)
    y <- round(y)
  }
  tests <- lapply(c("pearson", "spearman", "kendall"), function(method) {
    lapply(c("two.sided", "less", "greater"), function(alternative) {
      exact <- if (alternative == "less" && n %% 2 == 1) FALSE
      test <- cor.test(x, y, method = method, alternative = alternative, conf.level = 0.9, exact = exact)
      c(list(options = list(method = method, alternative = alternative, exact = exact)), outcome(test))
    })
  })
  list(x = x, y = y, correlation = do.call(c, tests), shapiro = outcome(shapiro.test(x)),
       lowess = signif(lowess(x, y)$y, 12))
})
write_fixture(samples, "tests/fixtures/samples.json", auto_unbox = TRUE, digits = NA, null = "null")
