# What lmerTest and lme4 print for mixed models, without R's class tags, the data's name
# and the optimiser's remarks; and their leverages and variance inflation.
source("tests/r/write_fixture.R")
suppressMessages(library(lmerTest))
options(useFancyQuotes = FALSE)
sleep <- transform(sleepstudy, w = 1 + Days %% 3, o = Days / 2, late = factor(Days %/% 4),
                   z = sin(seq_along(Days)))
tight <- list(rhoend = 1e-12)
linear <- function(...) {
  call <- match.call()
  call[[1]] <- quote(lmer)
  call$control <- quote(lmerControl("bobyqa", optCtrl = tight))
  eval(call)
}
generalised <- function(formula, ...) {
  glmer(formula, cbpp, ..., control = glmerControl("bobyqa", optCtrl = tight, tolPwrss = 1e-13))
}
fits <- list(
  slopes = linear(Reaction ~ Days + (Days | Subject), sleep),
  uncorrelated = linear(Reaction ~ 1 + (Days || Subject), sleep),
  options = linear(Reaction ~ Days + (1 | Subject), sleep, weights = w, offset = o, subset = Days < 9),
  factor_slopes = linear(I(Reaction - 40 * Days) ~ late + poly(z, 2) + (0 + late | Subject), sleep),
  negative = linear(Reaction ~ Days + (I(9 - Days) | Subject), sleep),
  split_plot = linear(Y ~ N * V + (1 | B:V), MASS::oats),
  ml = linear(Y ~ N + V + (1 | B / V), MASS::oats, REML = FALSE),
  laplace = generalised(cbind(incidence, size - incidence) ~ period + (1 | herd), binomial),
  poisson = generalised(incidence ~ period + offset(log(size)) + (1 | herd), poisson)
)
printed <- function(x) {
  text <- paste(capture.output(print(x)), collapse = "\n")
  text <- sub("\\s*\\[\n?'?\\w+Mod\\w*'?\\]", "", gsub("\n(   Data:|Control:|optimizer|boundary) [^\n]*", "", text))
  trimws(strsplit(sub("likelihood \\.", "likelihood.", text), "\n")[[1]], "right")
}
names <- c("(Intercept)", "VMarvellous:N0.2cwt", "VMarvellous:N0.4cwt", "poly(x, 2)1", "a b c d e f g h",
           "factor(Days)1", "factor(Days)10", "I(Days + 2)", "international business", "I(x - 1)", "a b")
write_fixture(list(
  fits = Map(function(fit, ddf) list(fit = printed(fit), summary = printed(summary(fit, ddf = ddf))),
             fits, ifelse(names(fits) == "split_plot", "Kenward-Roger", "Satterthwaite")),
  hat = unname(hatvalues(fits$slopes)), vif = unname(car::vif(fits$split_plot)[, 1]),
  abbreviated = list(names = names, "6" = unname(abbreviate(names, 6)), "11" = unname(abbreviate(names, 11)))
), "tests/fixtures/mixed_summary.json", digits = I(10))
