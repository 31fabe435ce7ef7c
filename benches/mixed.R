# For mixed.py: "data NAME FILE" writes one of lme4's data sets, and "fit FILE FORMULA FAMILY" prints the median
# seconds of a fit, and then its criterion.
suppressMessages(library(lme4))
arguments <- commandArgs(TRUE)
if (arguments[1] == "data") {
  write.csv(get(arguments[2]), arguments[3], row.names = FALSE)
  quit()
}
d <- read.csv(arguments[2], stringsAsFactors = TRUE)
form <- as.formula(arguments[3])
for (name in unlist(lapply(reformulas::findbars(form), function(bar) all.vars(bar[[3]])))) d[[name]] <- factor(d[[name]])

timed <- function() {
  start <- as.numeric(Sys.time())
  model <<- suppressMessages(if (arguments[4] == "gaussian") lmer(form, d) else glmer(form, d, arguments[4]))
  vcov(model)
  as.numeric(Sys.time()) - start
}
times <- timed()
if (times <= 5) {
  times <- numeric()
  while (length(times) < 3 || sum(times) < 1) times <- c(times, timed())
}
cat(sprintf("%.17g", c(median(times), -2 * logLik(model))))
