# multinom, ordinal, zero_inflated and hurdle against nnet, ordinal, pscl and glmmTMB: on those packages' example
# data (MASS::housing, ordinal::wine, pscl::bioChemists, glmmTMB::Salamanders), and on random small problems.
# Usage: Rscript tests/r/responses.R [output] [count]
source("tests/r/write_fixture.R")
suppressMessages({library(nnet); library(ordinal); library(pscl); library(sandwich); library(emmeans)})
args <- commandArgs(TRUE)
output <- if (length(args) > 0) args[1] else "tests/fixtures/responses.json"
count <- if (length(args) > 1) as.integer(args[2]) else 12
options(warn = -1, useFancyQuotes = FALSE)

housing <- MASS::housing
wine <- transform(ordinal::wine[c("rating", "temp", "contact", "judge", "response")], shift = response / 200)
chemists <- transform(bioChemists, phd = round(phd, 2), lab = seq_along(art) %% 40, w = 1 + seq_along(art) %% 3)
salamanders <- glmmTMB::Salamanders[c("count", "spp", "mined")]
own <- list(housing = housing, wine = wine, chemists = chemists, salamanders = salamanders)
some <- c(1, 20, 47, 70)

tight_multinom <- function(formula, d, ...) {
  do.call(multinom, list(formula, d, ..., reltol = 1e-16, abstol = 0, maxit = 5000, trace = FALSE, Hess = TRUE))
}
tight_pscl <- function(kind, formula, d, family, ...) {
  do.call(kind, list(formula, d, ..., dist = if (family == "poisson") family else "negbin", reltol = 1e-16, maxit = 5000))
}
common <- function(fit, coef) {
  printed <- capture.output(print(summary(fit)))
  list(names = names(coef), coef = unname(coef), se = unname(sqrt(diag(vcov(fit)))), loglik = c(logLik(fit)),
       aic = AIC(fit), summary = printed[cumsum(grepl("^(Coefficients|Count model)", printed)) > 0])
}
means <- function(fit, by, ...) unname(as.matrix(as.data.frame(emmeans(fit, by, ...))[length(by) + 1:2]))

fit <- tight_multinom(Sat ~ Infl + Type + Cont, housing, weights = housing$Freq)
nominal <- c(common(fit, setNames(c(t(coef(fit))), colnames(vcov(fit)))), list(
  bic = BIC(fit), prob = unname(fitted(fit)[some, ]), residuals = unname(residuals(fit)[some, ]),
  type2 = car::Anova(multinom(Sat ~ Infl + Type + Cont, housing, Freq, reltol = 1e-16, trace = FALSE))[[1]],
  means = means(fit, c("Sat", "Infl"), data = housing)))

cumulative <- function(formula, data, link, weights = NULL) {
  d <- own[[data]]
  fit <- do.call(clm, list(as.formula(formula), data = d, link = link, weights = if (!is.null(weights)) d[[weights]],
                           control = list(gradTol = 1e-11, relTol = 1e-11)))
  new <- d[some, names(d) != all.vars(as.formula(formula))[1]]
  found <- predict(fit, new, se.fit = TRUE, interval = TRUE)
  last <- tail(attr(terms(fit), "term.labels"), 1)
  c(list(formula = formula, data = data, link = link, weights = weights), common(fit, coef(fit)), list(
    bic = BIC(fit), prob = lapply(found, unname), drop1 = drop1(fit, test = "Chisq")$LRT[-1],
    nominal = unname(as.matrix(nominal_test(fit))[, c("Df", "LRT")]), last = last,
    latent = means(fit, last, data = d), wald = anova(fit, type = "II")$Chisq, profile = unname(confint(fit))))
}
ordered <- c(lapply(c("logit", "probit", "cloglog"), cumulative, formula = "Sat ~ Infl + Type + Cont", data = "housing",
                    weights = "Freq"),
             list(cumulative("rating ~ temp + contact", "wine", "logit")))
fit <- clm(rating ~ temp + contact + offset(shift), data = wine, control = list(gradTol = 1e-11))
shifted <- common(fit, coef(fit))

counts <- function(kind, family, count, zero, weights = NULL) {
  formula <- as.formula(paste(count, "|", zero))
  w <- if (is.null(weights)) rep(1, nrow(chemists)) else chemists[[weights]]
  # With weights, zeroinfl stops short of a negative binomial's maximum, so there the rows are repeated instead.
  repeats <- if (family == "poisson") 1 + 0 * w else w
  d <- rbind(chemists, chemists[rep(seq_along(w), repeats - 1), ])
  fit <- tight_pscl(kind, formula, d, family, weights = if (family == "poisson") w)
  predicted <- sapply(c("response", "count", "zero"), function(type) unname(predict(fit, chemists[some, ], type)), simplify = FALSE)
  c(list(kind = kind, family = family, formula = count, zero = zero, weights = weights), common(fit, coef(fit)), list(
    theta = unname(fit$theta), log_theta_se = unname(fit$SE.logtheta), predicted = predicted,
    prob = unname(predict(fit, chemists[some, ], "prob", at = 0:5)), pearson = unname(residuals(fit)[some]) * sqrt(repeats[some]),
    clustered = unname(sqrt(diag(vcovCL(fit, d$lab)))), robust = unname(sqrt(diag(sandwich(fit)))),
    means = if (is.null(weights)) means(fit, "fem", data = chemists)))
}
zeros <- list()
for (kind in c("zeroinfl", "hurdle")) for (family in c("poisson", "negative_binomial")) zeros <- c(zeros, list(
  counts(kind, family, "art ~ fem + mar + kid5 + phd + ment", "fem + kid5 + ment"),
  counts(kind, family, "art ~ fem + ment + offset(log(phd))", "ment + offset(phd / 10)", "w")))

tmb <- function(formula, zero, d, family) {
  glmmTMB::glmmTMB(formula, d, family, zero, control = glmmTMB::glmmTMBControl(optCtrl = list(rel.tol = 1e-13, iter.max = 1000, eval.max = 2000)))
}
template <- lapply(list(list("zero_inflated", "poisson", poisson), list("zero_inflated", "negative_binomial", glmmTMB::nbinom2),
                        list("hurdle", "negative_binomial", glmmTMB::truncated_nbinom2)), function(one) {
  fit <- tmb(count ~ spp + mined, ~mined, salamanders, one[[3]])
  table <- do.call(rbind, coef(summary(fit))[c("cond", "zi")])
  list(kind = one[[1]], family = one[[2]], coef = unname(table[, 1]), se = unname(table[, 2]), loglik = c(logLik(fit)),
       mean = lapply(predict(fit, salamanders[some, ], type = "response", se.fit = TRUE), unname))
})

set.seed(1)
attempt <- function(fit) tryCatch(c(logLik(fit)), error = function(e) NA)
problem <- function(number) {
  n <- sample(c(20, 40, 80), 1)
  d <- data.frame(x = round(rnorm(n), 1), g = sample(rep_len(c("a", "b", "c"), n)))
  eta <- rnorm(1) * d$x + rnorm(3)[factor(d$g)]
  d$class <- as.integer(cut(rank(eta + rlogis(n) * runif(1, 0.2, 1)), sample(3:5, 1)))
  d$y <- rnbinom(n, mu = exp(0.7 + eta / 2), size = sample(c(1, 5, 1e6), 1)) * (runif(n) > plogis(rnorm(1, -1.5) + rnorm(1) * d$x))
  d$y[1:2] <- c(0, 2)
  zero <- sample(c("1", "x", "x + g"), 1)
  found <- list(multinom = attempt(tight_multinom(factor(class) ~ x + g, d)))
  for (link in c("logit", "probit", "cloglog")) found[[link]] <- attempt(clm(factor(class) ~ x + g, data = d, link = link))
  for (kind in c("zeroinfl", "hurdle")) for (family in c("poisson", "negative_binomial")) {
    found[[paste(kind, family)]] <- attempt(tight_pscl(kind, as.formula(paste("y ~ x + g |", zero)), d, family))
  }
  list(data = d, zero = zero, loglik = found)
}
write_fixture(list(data = own, levels = lapply(own, function(d) lapply(Filter(is.factor, d), levels)), some = some - 1,
                   multinom = nominal, ordinal = ordered, shifted = shifted, counts = zeros, glmmTMB = template,
                   random = lapply(seq_len(count), problem)),
              output, dataframe = "columns", digits = I(12), auto_unbox = TRUE, null = "null", na = "null")
