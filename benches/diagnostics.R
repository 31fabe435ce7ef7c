# For diagnostics.py: given a CSV file and a formula's right side, prints the median seconds of each named call.
suppressMessages({ library(car); library(fixest) })
setFixest_nthreads(0)
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[1], stringsAsFactors = TRUE)
fit <- lm(as.formula(paste("y ~", arguments[2])), d)
logit <- glm(as.formula(paste("won ~", arguments[2])), binomial, d)
fixed <- list(feols(formula(fit), d), feglm(formula(logit), d, binomial))
drawn <- function(plot, width = 1110, height = 600) {
  png(tempfile(), width, height, res = 100)
  force(plot)
  dev.off()
}
calls <- list(
  terms = function() predict(fit, type = "terms"),
  terms_se = function() predict(fit, type = "terms", se.fit = TRUE),
  glm_terms = function() predict(logit, type = "terms"),
  partial_residuals = function() residuals(fit, "partial"),
  deletion = function() { found <- lm.influence(fit); list(covratio(fit, found), found$sigma, dfbeta(fit, found)) },
  outlier_test = function() outlierTest(fit),
  model_table = function() capture.output(print(etable(fixed))),
  latex = function() etable(fixed, tex = TRUE),
  plot_coef = function() drawn(coefplot(fixed), 640, 400),
  plot_terms = function() drawn(crPlots(fit, ask = FALSE)),
  plot_added = function() drawn(avPlots(fit, ask = FALSE), height = 900)
)
timed <- function(call) {
  start <- as.numeric(Sys.time())
  call()
  as.numeric(Sys.time()) - start
}
for (name in arguments[-(1:2)]) {
  times <- timed(calls[[name]])
  if (times <= 5) {
    times <- numeric()
    while (length(times) < 3 || sum(times) < 0.5) times <- c(times, timed(calls[[name]]))
  }
  cat(median(times), "\n")
}
