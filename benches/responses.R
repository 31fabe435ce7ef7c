# For responses.py: "FILE MODEL TERMS" prints the median seconds of a fit with its errors, and then its log-likelihood.
suppressMessages({library(nnet); library(ordinal); library(pscl)})
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[1])
if (arguments[2] %in% c("multinom", "ordinal")) d$y <- factor(d$y)
one <- as.formula(paste("y ~", arguments[3]))
two <- as.formula(paste("y ~", arguments[3], "|", arguments[3]))

timed <- function() {
  start <- as.numeric(Sys.time())
  model <<- switch(arguments[2], multinom = multinom(one, d, trace = FALSE, Hess = TRUE), ordinal = clm(one, data = d),
                   zero_inflated = zeroinfl(two, d), hurdle = hurdle(two, d))
  vcov(model)
  as.numeric(Sys.time()) - start
}
times <- timed()
if (times <= 5) {
  times <- numeric()
  while (length(times) < 3 || sum(times) < 1) times <- c(times, timed())
}
cat(sprintf("%.17g", c(median(times), logLik(model))))
