# R's ANOVA tables, model selection and post-hoc tests on random unbalanced designs: numbers and printed text.
# Usage: Rscript tests/r/anova.R [designs] [output file]
source("tests/r/write_fixture.R")
suppressMessages({library(car); library(emmeans); library(afex); library(multcomp); library(sandwich)})
args <- commandArgs(TRUE)
designs <- if (length(args) > 0) as.integer(args[1]) else 2
path <- if (length(args) > 1) args[2] else "tests/fixtures/anova.json"
options(useFancyQuotes = FALSE, warn = -1)
set.seed(1)

printed <- function(x, width = 80) {
  old <- options(width = width)
  on.exit(options(old))
  paste(capture.output(suppressMessages(print(x))), collapse = "\n")
}
columns <- function(x) lapply(Filter(is.numeric, as.list(as.data.frame(x))), I)
tight <- glm.control(epsilon = 1e-14, maxit = 200)

random_frame <- function(n, empty_cell) {
  cells <- expand.grid(a = c("p", "q", "r"), b = c("u", "v"), c = c("k", "l", "m"))
  d <- cells[c(1:18, 1:18, sample(18, n - 36, TRUE, runif(18)^2)), ]
  if (empty_cell) d <- d[!(d$a == "r" & d$b == "v"), ]
  n <- nrow(d)
  d$x <- round(rnorm(n, 5, 2) + as.integer(d$a), 2)
  d$z <- round(runif(n, 1, 9), 2)
  d$dose <- sample(c(1, 2, 4), n, TRUE)
  d$flag <- sample(0:1, n, TRUE)
  d$w <- sample(4, n, TRUE)
  eta <- 0.4 * (d$a == "q") + 0.6 * (d$a == "r") * (d$b == "u") + 0.12 * (d$x - 7)
  d$y <- signif((eta + rnorm(n, 3, 0.5)) * 10^sample(-2:3, 1), 5)
  d$count <- rpois(n, exp(1.2 + eta) * rgamma(n, 4, 4))
  d$hit <- rbinom(n, 1, plogis(eta - 0.3))
  d$size <- signif(rgamma(n, 8, 8) * exp(eta), 4)
  `rownames<-`(d, NULL)
}

model <- function(formula, family = NULL, link = NULL, ...) {
  Filter(Negate(is.null), list(formula = formula, family = family, link = link, ...))
}
fit <- function(m, sum_coded = FALSE) {
  old <- options(contrasts = c(if (sum_coded) "contr.sum" else "contr.treatment", "contr.poly"))
  on.exit(options(old))
  given <- list(as.formula(m$formula, globalenv()), data = quote(d))
  if (!is.null(m$weights)) given$weights <- as.name(m$weights)
  if (is.null(m$family)) return(do.call("lm", given))
  given$control <- tight
  if (m$family == "negative_binomial") return(do.call("glm.nb", given))
  do.call("glm", c(given, list(family = do.call(m$family, as.list(m$link)))))
}

cases <- list()
record <- function(call, models, options, result, text = printed(result), labels = rownames(result), ...) {
  if (!is.null(models$formula)) models <- list(models)
  case <- list(call = call, data = name, models = models, options = options, labels = I(labels),
               table = columns(result), text = text, ...)
  cases[[length(cases) + 1]] <<- case
}
with_options <- function(f, fits, options) suppressMessages(do.call(f, c(fits, options)))
named <- function(x) setNames(x, as.character(names(x)))  # so that an empty list is still a JSON object

sequential <- function(m, ...) record("anova", m, named(list(...)), with_options(anova, list(fit(m)), list(...)))
partial <- function(m, type, test = NULL, vcov = NULL) {
  f <- fit(m, type == 3)
  options <- c(list(type = type), test.statistic = test, white.adjust = if (!is.null(vcov)) tolower(vcov))
  record("anova", m, c(list(type = type), test = test, vcov = vcov), with_options(Anova, list(f), options))
}
compare <- function(ms, ...) record("anova", ms, named(list(...)), with_options(anova, lapply(ms, fit), list(...)))
deletions <- function(m, ...) record("drop1", m, named(list(...)), with_options(drop1, list(fit(m)), list(...)))
additions <- function(m, scope, ...) {
  record("add1", m, list(scope = scope, ...), add1(fit(m), as.formula(scope), ...))
}
stepwise <- function(m, ...) {
  options <- named(list(...))
  given <- options
  if (!is.null(given$scope)) {
    given$scope <- if (is.list(given$scope)) lapply(given$scope, as.formula) else as.formula(given$scope)
  }
  text <- capture.output(chosen <- do.call(step, c(list(fit(m)), given)))
  record("step", m, options, data.frame(coef = coef(chosen)), paste(text, collapse = "\n"))
}
hypothesis <- function(m, text, test = NULL, vcov = NULL) {
  f <- fit(m)
  options <- c(list(text), test = test, if (!is.null(vcov)) list(vcov. = vcovHC(f, vcov)))
  record("linear_hypothesis", m, c(list(hypothesis = I(text)), test = test, vcov = vcov),
         with_options(linearHypothesis, list(f), options))
}
means <- function(m, term, adjust = "tukey", ...) {
  options <- list(...)
  grid <- with_options(emmeans, list(fit(m), term), c(options, list(nesting = NULL)))
  options$term <- I(term)
  record("emmeans", m, options, summary(grid), printed(grid))
  contrasts <- pairs(grid, adjust = adjust)
  table <- summary(contrasts, infer = TRUE)
  record("pairs", m, options, table, printed(table, 120), as.character(table$contrast), adjust = adjust)
}
tukey <- function(m, term, level = 0.95) {
  result <- TukeyHSD(aov(as.formula(m$formula), d), term, conf.level = level)
  groups <- if (!grepl(":", term)) cld(glht(fit(m), do.call(mcp, setNames(list("Tukey"), term))), 1 - level)
  record("tukey_hsd", m, list(term = term, level = level), result[[1]], printed(result),
         letters = unname(groups$mcletters$Letters))
}

frames <- list()
for (i in seq_len(designs)) {
  empty_cell <- i %% 2 == 0
  d <- frames[[name <- paste0("unbalanced", i)]] <- random_frame(sample(60:80, 1), empty_cell)
  full <- model("y ~ a * b + x")
  counts <- model("count ~ a * b + x + offset(log(z))", "poisson")
  sizes <- model("size ~ a * b + x", "Gamma", "log")
  hits <- model("hit ~ a + b * x", "binomial")
  spread <- model("count ~ a + b + x", "negative_binomial")

  for (m in list(full, model("y ~ a * b * c"), model("y ~ x * a + poly(z, 2) + b", weights = "w"),
                 model("y ~ a / b + c"), model("log(y) ~ 0 + a * b"), counts, sizes, hits,
                 model("count ~ a * c", "quasipoisson", weights = "w"), spread)) {
    sequential(m)
    partial(m, 2)
    if (!anyNA(coef(fit(m)))) partial(m, 3)
    deletions(m, test = if (is.null(m$family)) "F" else "Chisq")
  }
  compare(list(model("y ~ x"), model("y ~ a + x"), full))
  compare(list(full, model("y ~ a")))
  compare(list(model("y ~ dose"), model("y ~ factor(dose)")), test = "Chisq")
  compare(list(model("count ~ a + offset(log(z))", "poisson"), counts))
  compare(list(sizes, model("size ~ x", "Gamma", "log")))
  stepwise(model("y ~ a * b * c + x + z"))
  stepwise(model("y ~ 1"), scope = "~ a * b + x + z", direction = "forward")
  stepwise(counts, k = 4)
  means(full, "a")
  means(full, "a", "holm", by = "b")
  means(counts, c("a", "b"), "fdr", type = "response")
  if (empty_cell) next

  for (test in c("Chisq", "Rao")) sequential(sizes, test = test)
  for (type in 2:3) {
    for (test in c("F", "Wald")) partial(sizes, type, test)
    partial(full, type, vcov = "HC3")
  }
  compare(list(model("hit ~ a", "binomial"), hits), test = "Rao")
  compare(list(model("count ~ b", "negative_binomial"), spread))
  deletions(full)
  deletions(full, test = "Chisq", k = 3)
  deletions(full, scope = I(c("a", "x")))
  deletions(sizes, test = "F")
  deletions(counts, test = "Rao")
  additions(model("y ~ a + x"), "~ a * x + b + z", test = "F")
  additions(model("count ~ a", "poisson"), "~ . + b + x", test = "Chisq")
  additions(model("size ~ a", "Gamma", "log"), "~ . + b + x", test = "F")
  stepwise(model("y ~ z + c", weights = "w"), scope = list(lower = "~ c", upper = "~ (a + b + x)^2 + c + z"))
  stepwise(model("y ~ x + b + a"), scope = "~ .^2", steps = 2)
  stepwise(model("y ~ 0 + c + a + z + x"))
  stepwise(model("y ~ x + z + I(x + z) + a"))
  stepwise(model("hit ~ z", "binomial"), scope = "~ z + a * x")
  stepwise(model("size ~ a + b + c + x + z", "Gamma", "log"))
  stepwise(model("count ~ a + b + c + x + z", "negative_binomial"))
  hypothesis(full, "aq = ar")
  hypothesis(full, c("2*aq - ar = 1", "x", "(Intercept) + 0.5 aq:bv = 3"))
  hypothesis(full, "aq = ar", test = "Chisq")
  hypothesis(full, c("aq:bv", "ar:bv"), vcov = "HC3")
  hypothesis(counts, "-aq + 3 x = 0.1")
  hypothesis(sizes, "aq = ar", test = "F")
  means(model("y ~ a * x + log(z) + factor(dose) + flag", weights = "w"), "dose", "bonferroni")
  means(model("y ~ a * x + poly(z, 2)"), "a", "sidak", by = "x", at = list(x = c(4, 7.5)), level = 0.9)
  means(model("y ~ a * b * c"), "a", "scheffe", by = c("b", "c"))
  means(model("y ~ a * b + c"), "b", "none")
  means(model("log(y) ~ a + b"), "a", type = "response")
  means(model("sqrt(y) ~ a + b"), "a")
  means(counts, "a")
  means(hits, "a", type = "response")
  means(model("size ~ a + x", "Gamma"), "a", type = "response")
  means(spread, "b", type = "response")
  tukey(model("y ~ a"), "a")
  for (center in c("median", "mean")) {
    result <- do.call(leveneTest, list(y ~ a * b, d, center = as.name(center)))
    record("levene_test", list(), list(formula = "y ~ a * b", center = center), result)
  }
}

d <- expand.grid(a = c("p", "q", "r"), b = c("u", "v"), g = LETTERS[1:7])
d$y <- round(rnorm(42, as.integer(d$g) %% 5 * 0.8 + as.integer(d$a), 0.7), 2)
frames[[name <- "balanced"]] <- d
tukey(model("y ~ a + g"), "g")
tukey(model("y ~ g + b + a"), "a", 0.99)
tukey(model("y ~ a * b"), "a:b")

repeated <- list()
for (i in seq_len(designs)) for (layout in list(list("t"), list("t", "g"), list(c("t", "s"), c("g", "h")))) {
  within <- layout[[1]]
  between <- unlist(layout[-1])
  subjects <- data.frame(id = 1:17, g = c(rep(c("p", "q", "r"), 4), sample(c("p", "q", "r"), 5, TRUE)),
                         h = c(rep(c("u", "v"), each = 6), sample(c("u", "v"), 5, TRUE)))
  d <- merge(subjects, expand.grid(list(t = paste0("t", 1:4), s = c("s1", "s2"))[within]))
  d$y <- round(rnorm(17)[d$id] + (d$g == "q") + rnorm(nrow(d), as.integer(d$t) / 3, as.integer(d$t) / 2), 2)
  for (type in 2:3) {
    result <- suppressMessages(aov_ez("id", "y", d, between, within, type = type))
    s <- summary(result$Anova, multivariate = FALSE)
    part <- function(x) c(list(labels = I(rownames(x))), columns(unclass(x)))
    repeated[[length(repeated) + 1]] <- list(
      data = d, within = I(within), between = I(as.character(between)), type = type,
      tests = part(s$univariate.tests), mauchly = part(s$sphericity.tests), corrections = part(s$pval.adjustments),
      ges = I(anova(result, intercept = TRUE)$ges))
  }
}

grid <- expand.grid(q = c(0.5, 2, 3.5, 5, 7), k = c(2, 3, 12, 40), df = c(3, 10, 200, Inf))
p <- c(0.01, 0.04, NA, 0.03, 0.005, 0.04, 0.6)
write_fixture(list(
  frames = frames, cases = cases, repeated = repeated,
  obrien_kaiser = OBrienKaiserLong,
  range = cbind(grid[1:2], df = as.character(grid$df), sf = ptukey(grid$q, grid$k, grid$df, lower.tail = FALSE)),
  adjusted = sapply(c("none", "holm", "bonferroni", "fdr", "BH", "BY", "hochberg"), p.adjust, p = p, simplify = FALSE)
), path, auto_unbox = TRUE, digits = I(15), dataframe = "columns", na = "null", null = "null")
