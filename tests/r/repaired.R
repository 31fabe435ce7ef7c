# A two-way covariance on the columns that make the classical one the identity, and its repair there.
whitened <- function(fit, v) {
  root <- t(chol(bread(fit)))
  solve(root, t(solve(root, v)))
}
relative_eigen <- function(fit, ways) eigen(whitened(fit, vcovCL(fit, ways)), symmetric = TRUE)
repaired <- function(fit, ways) {
  e <- relative_eigen(fit, ways)
  negative <- e$vectors %*% (t(e$vectors) * (e$values < 0))
  one_way <- whitened(fit, vcovCL(fit, ways[1]) + vcovCL(fit, ways[2]))
  meat <- e$vectors %*% (t(e$vectors) * pmax(e$values, 0)) + negative %*% one_way %*% negative
  unname(t(chol(bread(fit))) %*% meat %*% chol(bread(fit)))
}
