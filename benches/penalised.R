# For penalised.py: "FILE ROWS FAMILY" reads the columns of X, then y, then the folds (all 0 for none), and from
# FILE.lambdas the lambdas. It prints the median seconds of glmnet, and writes its coefficients to FILE.coef.
suppressMessages(library(glmnet))
arguments <- commandArgs(TRUE)
doubles <- function(path) readBin(path, "double", file.size(path) / 8)
values <- matrix(doubles(arguments[1]), as.integer(arguments[2]))
lambdas <- doubles(paste0(arguments[1], ".lambdas"))
x <- values[, seq_len(ncol(values) - 2)]
y <- values[, ncol(values) - 1]
folds <- values[, ncol(values)]

timed <- function() {
  start <- as.numeric(Sys.time())
  model <<- if (any(folds > 0)) cv.glmnet(x, y, family = arguments[3], lambda = lambdas, foldid = folds + 1)$glmnet.fit
            else glmnet(x, y, family = arguments[3], lambda = lambdas)
  as.numeric(Sys.time()) - start
}
times <- timed()
if (times <= 5) {
  times <- numeric()
  while (length(times) < 3 || sum(times) < 1) times <- c(times, timed())
}
writeBin(as.vector(as.matrix(coef(model))), paste0(arguments[1], ".coef"))
cat(median(times))
