# R's output for the analyses in the two tutorial scripts of examples/, as lines that they must print.
source("tests/r/write_fixture.R")
options(useFancyQuotes = FALSE)
shown <- function(...) {
  lines <- trimws(unlist(lapply(list(...), function(x) capture.output(print(x)))))
  lines[grepl("[0-9]", lines) & !grepl("^(lm\\(formula|data:|Fit:)", lines)]
}
listed <- function(x, decimals) paste(names(x), sprintf("%.*f", decimals, x))

fev <- doBy::fev
fit <- lm(FEV ~ Age, fev)
squares <- anova(fit)$`Sum Sq`
simple <- c(shown(cor.test(fev$FEV, fev$Age), summary(fit), lmtest::bptest(fit)),
            sprintf("TSS %.3f = ESS %.3f + RSS %.3f", sum(squares), squares[1], squares[2]))

stopping <- lm(dist^.4 ~ speed, cars)
permeability <- lm(perm ~ ., rock)
inflation <- car::vif(permeability)
terms <- c("conc", ".", "conc * state", "log(conc)", "log(conc) + state", "log(conc) * state")
rates <- lapply(paste("rate ~", terms), function(formula) lm(formula, Puromycin))
set.seed(12345)
example <- data.frame(y = rnorm(9), Condition = factor(rep(c("A", "B", "Control"), each = 3), c("Control", "A", "B")))
cells <- transform(mtcars, Cells = sprintf("vs=%s, am=%s", vs, am))
tour <- c(
  listed(coef(stopping), 7), shown(anova(stopping), summary(stopping), summary(permeability)),
  sprintf("%s %.6f 1 %.6f", names(inflation), inflation, 1 / inflation),
  sprintf("Condition number: %.3f", kappa(scale(rock[1:3]), exact = TRUE)),
  do.call(shown, lapply(rates, function(fit) shapiro.test(residuals(fit)))),
  sprintf("a%d %d %.4f", 1:6, sapply(rates, function(fit) fit$rank + 1), sapply(rates, AIC)),
  listed(coef(lm(y ~ Condition, example)), 8), listed(tapply(example$y, example$Condition, mean), 8),
  listed(coef(lm(y ~ 0 + Condition, example)), 8),
  sprintf("P(F(1, 6) > 0.72) = %.7f", pf(0.72, 1, 6, lower.tail = FALSE)),
  shown(TukeyHSD(aov(hp ~ Cells, cells)))
)
write_fixture(list(simple_regression = simple, linear_models_and_anova = tour), "tests/fixtures/tutorials.json")
