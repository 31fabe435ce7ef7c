# Chosen and random formulas on random frames: R's names, model matrix, rank, coefficients and predictions.
# Rscript tests/r/formulas.R [random cases] [output] [seed]; LINMOD_FORMULA_CASES points the tests at an output.
source("tests/r/write_fixture.R")
library(splines)
options(warn = -1)
invisible(Sys.setlocale("LC_COLLATE", "C"))
given <- commandArgs(TRUE)
setting <- function(i, default) if (length(given) >= i) given[i] else default
set.seed(as.integer(setting(3, 1)))

# Unbalanced, with an empty cell of a:b, an unused level of o and, if asked, missing values.
random_frame <- function(n, missing) {
  pick <- function(levels) sample(levels, n, TRUE, seq_along(levels) + 1)
  d <- data.frame(
    y = round(rexp(n) + 1, 2), x = round(rnorm(n, 3), 2), z = round(runif(n, 0.5, 9), 2),
    w = round(rnorm(n), 2), k = pick(c(4, 6, 10)), a = pick(c("p", "q", "R")),
    b = factor(pick(c("v", "u")), c("v", "u")), l = pick(c(TRUE, FALSE)),
    o = ordered(pick(c("low", "mid", "high")), c("low", "mid", "none", "high")),
    `my x` = round(runif(n), 2), check.names = FALSE
  )
  d$b[d$a == "p"] <- "v"
  if (missing) for (name in c("y", "w", "a", "l")) d[sample(n, 2), name] <- NA
  d
}

atoms <- c(
  "x", "z", "w", "a", "b", "l", "o", "a", "b", "x", "`my x`", "factor(k)", "log(z)", "I(x^2)", "I(z > 4)",
  "poly(x, 2)", "poly(z, 2, raw = TRUE)", "scale(w)", "ns(z, 2)", "bs(x, df = 4)", "ordered(k)",
  "cut(z, c(0, 3, 6, Inf))", "relevel(b, 'u')", "ifelse(w > 0, 'up', 'down')", "sqrt(abs(w))"
)
random_terms <- function(pool, depth) {
  if (depth == 0 || runif(1) < 0.15) return(sample(pool, 1))
  side <- function() {
    text <- random_terms(pool, depth - 1)
    if (runif(1) < 0.4) paste0("(", text, ")") else text
  }
  operator <- sample(c("+", "*", ":", "/", "%in%", "-", "^"), 1, prob = c(8, 4, 4, 2, 1, 1, 1))
  if (operator == "^") paste0("(", side(), " + ", side(), ")^", sample(2:3, 1)) else paste(side(), operator, side())
}
random_formula <- function() {
  paste0(
    sample(c("y", "log(y)", "y^.4", "1/y", "y - z"), 1, prob = c(6, 1, 1, 1, 1)), " ~ ",
    sample(c("", "0 + ", "-1 + ", "1 + "), 1, prob = c(12, 2, 1, 1)),
    random_terms(sample(atoms, 5), sample(1:3, 1, prob = c(1, 3, 2))),
    sample(c("", " - 1", " + offset(log(z))"), 1, prob = c(10, 1, 1))
  )
}

chosen <- c(
  "y ~ .", "log(y) ~ . - k", "y ~ 1", "y ~ a:b", "y ~ 0 + a*b", "y ~ a/x", "y ~ 0 + x:a + l", "y ~ b:a + a",
  "y ~ x:a + a:b", "y ~ (x + z + w + b)^3 - x:z", "y ~ a - (b - 1) + b:x", "y ~ (a + b)/x", "y ~ x %in% (a + l)",
  "y ~ poly(x, 1) + poly(z, degree = 4)", "y ~ poly(x, z, degree = 2)", "y ~ poly(x, z, degree = 3, raw = T)",
  "y ~ ns(x, 1) + ns(z, df = 4)", "y ~ 0 + ns(x, 3, intercept = TRUE)", "y ~ ns(w, knots = c(-.5, .5))",
  "y ~ ns(z, df = 3, Boundary.knots = c(2, 7))", "y ~ bs(x) + bs(z, knots = 4, degree = 1)",
  "y ~ bs(z, df = 5, Boundary.knots = c(2, 7))", "y ~ ns(pmax(x, 3), 3)",
  "y ~ scale(x, scale = FALSE) + scale(z, FALSE) + scale(w, 1, 2)", "scale(y) ~ x",
  "y ~ cut(x, c(-Inf, 2.12345, 3, 1e4), right = FALSE, include.lowest = TRUE)",
  "y ~ cut(k, c(4, 6, 10), include.lowest = TRUE) + cut(z, seq(0, 9, by = 3), labels = c('s', 'm', 'l'))",
  "y ~ cut(z, 0:3 * 3, labels = FALSE) + cut(x, c(-9, 3, 3.0001, 3.5, 9), ordered_result = TRUE)",
  "y ~ factor(a, levels = c('q', 'R', 'p'))", "y ~ factor(k, c(10, 4), c('ten', 'four'))", "y ~ factor(z > 4)",
  "y ~ relevel(factor(a), ref = 'q') + relevel(factor(k), 3)", "y ~ interaction(a, b)", "y ~ factor(k / 8)",
  "y ~ interaction(k, l, sep = '_', lex.order = TRUE)", "y ~ as.numeric(o) + as.integer(z) + as.numeric(l)",
  "y ~ I(o >= 'mid') + I(a == 'p') + I(k %in% c(4, 10))", "y ~ I(w > 0 & l) + I(!l | x < 3)",
  "y ~ I(-x^2) + I(2^-w) + I(z %% 2) + I(z %/% 2) + I((x + 1e5) / 1e-4) + I(z**3)",
  "y ~ log(z, 2) + log10(y + z) + log1p(z) + exp(w) + sin(pi * x) + round(x, 1) + floor(z) + lgamma(z)",
  "y ~ pmin(x, z, 3) + ifelse(w > 0, log(w), 0) + is.na(w) + plogis(x)", "y ~ ifelse(l, x > 3, FALSE)",
  "y ~ cbind(x, z) + cbind(w, k + 1)", "y ~ x + offset(z) + offset(w/2)", "y ~ x + (z > 4)", "y ~ C(b, sum) + x", "y ~ addNA(a)",
  "y ~ C(factor(a), helmert) + C(factor(k), poly)"
)
# R learns these again from new rows, where we keep what the fit learned: only the fit is compared.
relearned <- c(
  "y ~ cut(x, 3)", "y ~ I(x - mean(x)) + I(z / sd(z)) + I(x > median(x))", "y ~ I(scale(x)^2)",
  "y ~ cut(z, quantile(z, 0:3/3), include.lowest = TRUE)", "y ~ I((x - min(x))^2 / max(z) + var(x) * sum(z))",
  "y ~ factor(k, labels = c('a', 'b', 'c'))"
)

frames <- lapply(1:6, function(i) random_frame(if (i %% 2) 60 else 45, i > 1))
new_frames <- lapply(frames, function(d) transform(d[1:6, ], x = x * 1.6 - 2, w = w + 0.25, check.names = FALSE))
new_frames <- lapply(new_frames, setNames, names(frames[[1]]))

record <- function(text, which, contrast = NULL, predict = TRUE) {
  d <- frames[[which]]
  written <- terms(as.formula(text), data = d)
  # A variable that is in no term does not drop rows with us, so R is given the formula without it.
  unused <- if (length(labels(written))) rowSums(attr(written, "factors")) == 0 else logical()
  unused[c(1, attr(written, "offset"))] <- FALSE
  frame <- model.frame(written, d, na.action = na.pass)
  if (anyNA(frame[if (length(labels(written))) unused else -1])) return(NULL)
  factors <- names(Filter(Negate(is.numeric), frame[!unused]))
  contrasts <- if (length(contrast) && length(factors)) sapply(factors, function(name) contrast, simplify = FALSE)
  fit <- lm(written, d, contrasts = contrasts)
  X <- model.matrix(fit)
  if (ncol(X) > 40 || ncol(X) == 0) return(NULL)
  # Weighted sums of each column stand for the matrix, which would make the fixture a hundred times larger.
  digest <- function(X) I(unname(drop(sin(seq_len(nrow(X))) %*% X)))
  case <- list(
    formula = text, frame = which - 1, contrasts = contrast, printed = deparse1(formula(written), width.cutoff = 500),
    terms = I(labels(written)), names = I(colnames(X)), assign = I(attr(X, "assign")), nobs = nrow(X),
    matrix = digest(X), rank = fit$rank, coef = I(unname(coef(fit)))
  )
  if (predict) {
    case$predicted <- tryCatch(I(unname(predict(fit, new_frames[[which]], rankdeficient = "NA"))), error = function(e) NULL)
  }
  Filter(Negate(is.null), case)
}

cases <- c(lapply(chosen, record, which = 2), lapply(relearned, record, which = 3, predict = FALSE))
stopifnot(lengths(cases) > 0)
wanted <- length(cases) + as.integer(setting(1, 80))
while (length(cases) < wanted) {
  contrast <- if (runif(1) < 0.3) sample(c("contr.sum", "contr.helmert", "contr.poly", "contr.SAS"), 1)
  case <- tryCatch(record(random_formula(), sample(6, 1), contrast), error = function(e) NULL)
  if (!is.null(case)) cases[[length(cases) + 1]] <- case
}

updates <- list(
  c("y ~ a*b", ". ~ . - a:b"), c("y ~ a*b + offset(log(e)) - 1", ". ~ . + z"), c("y ~ a", "log(.) ~ . * b"),
  c("y ~ a", "~ . - a"), c("y ~ 0 + a", "~ . - a"), c("y ~ b:a + a + b", ". ~ ."), c("y + x ~ a", "2 * . ~ ."),
  c("y ~ a + offset(e)", ". ~ 1"), c("y ~ a + offset(e)", ". ~ . - a"), c("y ~ a + b + c", "z ~ .^2"),
  c("y ~ a*b", ". ~ . - a"), c("y ~ 0 + a", ". ~ . + 1"), c("y ~ a + b", ". ~ g / .")
)
write_fixture(
  list(
    frames = lapply(frames, as.list), new_frames = lapply(new_frames, as.list), cases = cases,
    updates = lapply(updates, function(u) c(u, deparse1(update(as.formula(u[1]), as.formula(u[2])))))
  ),
  setting(2, "tests/fixtures/formulas.json"), auto_unbox = TRUE, digits = NA, na = "null"
)
