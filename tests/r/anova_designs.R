# Error strata, several responses, unequal variances, covariates in repeated measures, and effect sizes.
# Run from the repository's root: Rscript tests/r/anova_designs.R
suppressMessages({library(afex); library(emmeans); library(effectsize)})
source("tests/r/write_fixture.R")
emm_options(msg.interaction = FALSE)
quietly <- function(x) suppressMessages(suppressWarnings(x))
numbers <- function(x) unname(as.matrix(x))
printed <- function(x) paste(capture.output(print(x)), collapse = "\n")

oats <- MASS::oats
obk <- aggregate(value ~ id + treatment + gender + age + phase + hour, obk.long, mean)
obk <- obk[obk$hour %in% 1:3, ]
obk$hour <- factor(obk$hour)
obk$time <- as.numeric(obk$hour)
obk[] <- lapply(obk, function(x) if (is.factor(x)) factor(as.character(x)) else x)
set.seed(1)
obk$x <- round(rnorm(nrow(obk)), 2)
data <- list(oats = oats, gaps = oats[-c(1, 20, 33), ], npk = npk, obk = obk, holes = obk[-c(3, 20, 21, 77, 100), ])

strata <- function(name, formula) {
  found <- summary(quietly(aov(as.formula(formula), data[[name]])))
  rows <- lapply(names(found), function(stratum) {
    part <- found[[stratum]][[1]]
    values <- cbind(numbers(part), NA, NA)[, 1:5, drop = FALSE]
    list(labels = cbind(sub("Error: ", "", stratum), trimws(rownames(part))), values = values)
  })
  stack <- function(field) do.call(rbind, lapply(rows, `[[`, field))
  list(data = name, formula = formula, labels = stack("labels"), values = stack("values"))
}
aovs <- list(
  strata("oats", "Y ~ N * V + Error(B / V)"),
  strata("oats", "Y ~ 0 + N + V + Error(B / V)"),
  strata("oats", "Y ~ N * V + Error(B / (N * V))"),
  strata("gaps", "Y ~ N * V + Error(B / V)"),
  strata("gaps", "Y ~ N * V + Error(B / (N + V))"),
  strata("npk", "yield ~ N * P * K + Error(block)"),
  strata("obk", "value ~ treatment * gender * phase * hour + Error(id / (phase * hour))"),
  strata("obk", "value ~ age + x + phase + Error(id / phase)"),
  strata("obk", "value ~ treatment * time + Error(id / time)"),
  strata("holes", "value ~ treatment * phase * hour + Error(id / (phase * hour))"),
  strata("holes", "value ~ phase * time + Error(id / (phase * time))"),
  strata("holes", "value ~ treatment + x + Error(id + phase:hour)")
)

means <- function(model, term, by = NULL) {
  grid <- quietly(emmeans(model, term, by = by))
  list(term = I(term), by = by, means = numbers(as.data.frame(grid)[c("emmean", "SE", "df")]),
       pairs = numbers(as.data.frame(pairs(grid))[c("estimate", "SE", "df", "p.value")]))
}
shares <- function(model, ...) {
  one <- function(f, partial) numbers(as.data.frame(quietly(f(model, partial = partial, ...)))[-1] |>
    (\(x) x[vapply(x, is.numeric, TRUE) & names(x) != "CI"])())
  list(eta_sq = one(eta_squared, FALSE), partial_eta_sq = one(eta_squared, TRUE), omega_sq = one(omega_squared, FALSE),
       partial_omega_sq = one(omega_squared, TRUE))
}
split_plot <- aov(Y ~ N * V + Error(B / V), oats)
with_gaps <- quietly(aov(Y ~ N + V + Error(B / V), data$gaps))

or_null <- function(x) if (length(x)) x
repeated <- function(between, within, covariate, type) {
  centred <- transform(obk, age = age - mean(age))
  model <- quietly(aov_ez("id", "value", centred, or_null(between), or_null(within), or_null(covariate),
                          fun_aggregate = mean, type = type,
                          factorize = FALSE, anova_table = list(correction = "none", es = "ges")))
  list(between = I(between), within = I(within), covariates = I(covariate), type = type,
       effects = rownames(model$anova_table), table = numbers(model$anova_table),
       corrected = quietly(anova(model, correction = "GG"))[["Pr(>F)"]], shares = shares(model),
       means = list(means(model, c(within, between)[1]), means(model, c(between, within)[1], tail(c(between, within), 1))))
}
ez <- list(
  repeated(c("treatment", "gender"), c("phase", "hour"), character(), 3),
  repeated(c("treatment", "gender"), c("phase", "hour"), "age", 3),
  repeated("treatment", "phase", "age", 2),
  repeated(character(), c("phase", "hour"), "age", 3),
  repeated(c("treatment", "gender"), character(), "age", 3)
)

several <- lm(cbind(mpg, hp, qsec) ~ wt + factor(cyl) * factor(am), mtcars, weights = gear,
              contrasts = list(`factor(cyl)` = "contr.sum", `factor(am)` = "contr.sum"))
plain <- lm(cbind(mpg, hp, qsec) ~ wt + factor(cyl) * factor(am), mtcars)
two <- lm(cbind(mpg, hp) ~ wt + qsec, mtcars)
tests <- c("Pillai", "Wilks", "Hotelling-Lawley", "Roy")
by_car <- function(model, type, test) {
  found <- car::Anova(model, type = type, test.statistic = test)
  t(vapply(seq_along(found$terms), function(i) {
    roots <- Re(eigen(solve(found$SSPE, found$SSP[[i]]))$values)
    statistic <- getFromNamespace(c(Pillai = "Pillai", Wilks = "Wilks", `Hotelling-Lawley` = "HL", Roy = "Roy")[test], "stats")
    statistic(roots, found$df[[i]], found$error.df)
  }, numeric(4)))
}
unweighted <- update(several, weights = NULL)
manova_tables <- sapply(tests, function(test) list(
  one = numbers(anova(unweighted, test = test)), two = by_car(unweighted, 2, test), three = by_car(unweighted, 3, test),
  compared = numbers(anova(update(plain, . ~ wt), update(plain, . ~ wt + factor(cyl)), plain, test = test))
), simplify = FALSE)

games_howell <- function(y, g) {
  pairs <- combn(levels(g), 2)
  t(apply(pairs, 2, function(pair) {
    test <- t.test(y[g == pair[2]], y[g == pair[1]])
    estimate <- -diff(test$estimate)
    margin <- qtukey(0.95, nlevels(g), test$parameter) / sqrt(2) * test$stderr
    p <- ptukey(abs(test$statistic) * sqrt(2), nlevels(g), test$parameter, lower.tail = FALSE)
    unname(c(estimate, estimate - margin, estimate + margin, p, test$stderr, test$parameter))
  }))
}
welch <- oneway.test(count ~ spray, InsectSprays)

two_way <- lm(mpg ~ factor(cyl) * factor(am), mtcars, contrasts = list(`factor(cyl)` = "contr.sum", `factor(am)` = "contr.sum"))
ancova <- lm(mpg ~ factor(cyl) + wt, mtcars)
mixed <- lmerTest::lmer(Y ~ N * V + (1 | B / V), oats)
limits <- function(x) numbers(as.data.frame(x)[c(if ("Parameter" %in% names(x)) 2 else 1, which(names(x) %in% c("CI_low", "CI_high")))])
cars <- transform(mtcars, cyl = factor(cyl), extra = carb - 1)
standardised <- function(model) {
  numbers(as.data.frame(quietly(standardize_parameters(model, ci_method = "wald")))[c("Std_Coefficient", "CI_low", "CI_high")])
}

write_fixture(list(
  data = c(data[c("npk", "obk")], list(sprays = InsectSprays)), aov = aovs,
  printed = list(split_plot = printed(summary(split_plot)), welch = printed(welch), manova = printed(anova(plain)),
                 type_two = printed(car::Anova(plain))),
  split_plot = list(means = list(means(split_plot, "V"), means(split_plot, "N", "V"), means(split_plot, "V", "N")),
                    gaps = means(with_gaps, "N"), shares = shares(split_plot)),
  ez = ez, manova = manova_tables,
  several = list(coef = numbers(coef(several)), vcov = numbers(vcov(plain)[c(2, 10), ]), confint = numbers(confint(plain)),
                 shares = limits(quietly(eta_squared(manova(plain)))), omega = limits(quietly(omega_squared(manova(plain)))),
                 hc3 = numbers(sandwich::vcovHC(two)), clustered = numbers(sandwich::vcovCL(two, mtcars$carb, type = "HC0"))),
  welch = list(test = c(welch$statistic, welch$parameter, welch$p.value), pairs = games_howell(InsectSprays$count, InsectSprays$spray),
               cells = oneway.test(mpg ~ vs + am, mtcars)$statistic, eta_sq = limits(quietly(eta_squared(welch))),
               omega_sq = limits(quietly(omega_squared(welch)))),
  shares = list(one = shares(anova(two_way)), two = shares(car::Anova(two_way)), three = shares(car::Anova(two_way, type = 3)),
                two_sided = shares(anova(two_way), ci = 0.9, alternative = "two.sided"), mixed = limits(eta_squared(anova(mixed))),
                mixed_omega = limits(omega_squared(anova(mixed)))),
  d = list(two_groups = limits(effectsize::cohens_d(mpg ~ am, data = mtcars)),
           ancova = numbers(as.data.frame(eff_size(emmeans(ancova, "cyl"), sigma(ancova), 28))[2:6]),
           given = numbers(as.data.frame(eff_size(emmeans(ancova, "cyl"), 4, 10))[2:6])),
  standardised = list(
    plain = standardised(lm(mpg ~ wt * hp + cyl, cars)), weighted = standardised(lm(mpg ~ wt + hp, cars, weights = gear)),
    powers = standardised(lm(mpg ~ wt + hp + I(wt^2 / 10) + I(wt * hp), cars)),
    raw = standardised(lm(mpg ~ poly(wt, 3, raw = TRUE) + hp, cars)),
    ordinal = standardised(ordinal::clm(cyl ~ qsec + drat, data = cars, control = list(gradTol = 1e-11))),
    hurdle = standardised(pscl::hurdle(extra ~ hp | qsec, cars, reltol = 1e-16))[, 1],
    logit = standardised(glm(am ~ wt + hp, binomial, cars, control = list(epsilon = 1e-14))),
    mixed = standardised(lme4::lmer(Reaction ~ Days + (Days | Subject), lme4::sleepstudy))[, 1])
), "tests/fixtures/anova_designs.json", digits = I(12), dataframe = "columns", auto_unbox = TRUE, na = "null", null = "null")
