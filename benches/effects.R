# For effects.py: given a CSV file and the calls, prints each call's median seconds. The fits are not timed.
suppressMessages({library(marginaleffects); library(car); library(emmeans); library(splines)})
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[1], stringsAsFactors = TRUE)
logit <- glm(as.formula(arguments[2]), binomial, d)
scaled <- lm(as.formula(arguments[3]), d)
for (call in parse(text = arguments[-(1:3)])) {
  timed <- function() {
    start <- as.numeric(Sys.time())
    suppressMessages(eval(call))
    as.numeric(Sys.time()) - start
  }
  times <- timed()
  if (times <= 2) {
    times <- numeric()
    while (length(times) < 3 || sum(times) < 0.2) times <- c(times, timed())
  }
  cat(median(times), "\n")
}
