# For anova.py: reads the data in FILE, and prints each call's name and median seconds.
suppressMessages({library(afex); library(emmeans); library(effectsize)})
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[1], stringsAsFactors = TRUE)
clock <- if (arguments[2] == "cpu") function() sum(proc.time()[1:2]) else function() as.numeric(Sys.time())
budget <- as.numeric(arguments[3])

games_howell <- function(y, g) {
  n <- tabulate(g)
  means <- tapply(y, g, mean)
  v <- tapply(y, g, var) / n
  pairs <- combn(length(n), 2)
  i <- pairs[1, ]
  j <- pairs[2, ]
  se <- sqrt(v[i] + v[j])
  df <- se^4 / (v[i]^2 / (n[i] - 1) + v[j]^2 / (n[j] - 1))
  difference <- means[j] - means[i]
  margin <- qtukey(0.95, length(n), df) * se / sqrt(2)
  p <- ptukey(abs(difference) / se * sqrt(2), length(n), df, lower.tail = FALSE)
  data.frame(difference, lower = difference - margin, upper = difference + margin, p)
}
repeated <- function() aov_ez("id", "y", d, "arm", "time", "age", type = 2, factorize = FALSE)
fit <- lm(y ~ arm * time + x, d)
table <- anova(fit)
means <- emmeans(fit, "time")
several <- lm(cbind(y, u, v) ~ arm * time + x, d)
strata <- aov(y ~ arm * time + Error(block / arm), d)
ez <- suppressMessages(suppressWarnings(repeated()))

calls <- alist(
  "lm, 3 responses" = lm(cbind(y, u, v) ~ arm * time + x, d),
  "summary, 3 responses" = summary(several),
  "MANOVA" = anova(several),
  "aov, split plot" = summary(aov(y ~ arm * time + Error(block / arm), d)),
  "emmeans of aov" = summary(pairs(emmeans(strata, "arm"))),
  "ez_anova with a covariate" = summary(repeated()),
  "emmeans of ez_anova" = summary(pairs(emmeans(ez, "time"))),
  "oneway_test" = oneway.test(y ~ time, d),
  "games_howell" = games_howell(d$y, d$time),
  "effect_sizes" = list(eta_squared(table, partial = FALSE), eta_squared(table), omega_squared(table, partial = FALSE)),
  "cohens_d" = summary(eff_size(means, sigma(fit), df.residual(fit))),
  "standardized_coef" = standardize_parameters(fit)
)
for (name in names(calls)) {
  timed <- function(repeats) {
    start <- clock()
    for (i in seq_len(repeats)) suppressMessages(suppressWarnings(eval(calls[[name]])))
    (clock() - start) / repeats
  }
  seconds <- timed(1)
  if (seconds < budget) seconds <- median(replicate(3, timed(ceiling(budget / 3 / max(timed(1), 0.001)))))
  cat(name, "|", seconds, "\n", sep = "")
}
