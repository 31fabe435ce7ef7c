# For robust.py: "FILE MODEL" prints, for each of R's methods, its name, the median seconds of a fit with its errors,
# and its coefficients.
suppressMessages({library(MASS); library(quantreg)})
arguments <- commandArgs(TRUE)
d <- read.csv(arguments[1])
quantile_by <- function(method) function() summary(rq(y ~ ., data = d, method = method), se = "nid")
methods <- switch(arguments[2],
  rq = list(`quantreg-fn` = quantile_by("fn"),
            `quantreg-other` = quantile_by(if (nrow(d) > 10000) "pfn" else "br")),
  list(MASS = function() summary(rlm(y ~ ., d, psi = paste0("psi.", arguments[2]))))
)
names(methods) <- sub("other", if (nrow(d) > 10000) "pfn" else "br", names(methods))
for (name in names(methods)) {
  timed <- function() {
    start <- as.numeric(Sys.time())
    found <<- suppressWarnings(methods[[name]]())
    as.numeric(Sys.time()) - start
  }
  times <- timed()
  if (times <= 2) {
    times <- numeric()
    while (length(times) < 3 || sum(times) < 0.5) times <- c(times, timed())
  }
  cat(name, sprintf("%.17g", c(median(times), coef(found)[, 1])), "\n")
}
