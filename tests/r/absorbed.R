# Absorbed effects and instruments in fixest, estimatr and AER.
# The data are AER's Fatalities (Ruhm, 1996) and CigarettesSW, both from Stock and Watson's "Introduction to Econometrics".
# Usage: Rscript tests/r/absorbed.R
source("tests/r/write_fixture.R")
suppressMessages({library(AER); library(estimatr); library(fixest)})
setFixest_notes(FALSE)
data("Fatalities"); data("CigarettesSW")
roads <- with(Fatalities, data.frame(
  state = as.character(state), year = as.integer(as.character(year)), deaths = fatal, pop = round(pop / 1e6, 3),
  tax = round(beertax, 4), unemp = round(unemp, 1), region = as.integer(state) %% 5))
roads <- transform(roads, rate = round(deaths / pop / 100, 4), t = year - 1985)[-c(3, 20, 21, 100:105, 230), ]
smoking <- with(CigarettesSW, data.frame(
  state = as.character(state), year = as.character(year), packs = round(log(packs), 4), pop = round(population / 1e6, 2),
  price = round(log(price / cpi), 4), income = round(log(income / population / cpi), 4),
  sales = round((taxs - tax) / cpi, 4), excise = round(tax / cpi, 4)))

covariances <- list(classical = "iid", HC1 = "hetero", state = ~state, region = ~region, twoway = ~ state + year,
                    HAC = NW(2) ~ state + year, DK = DK(2) ~ year)
absorbed <- function(formula, weighted = FALSE) {
  fit <- feols(as.formula(formula), roads, weights = if (weighted) ~pop, fixef.tol = 1e-11)
  tables <- lapply(covariances, function(v) suppressWarnings(coeftable(fit, vcov = v)))
  list(formula = formula, weighted = weighted, coef = I(unname(coef(fit))), nobs = nobs(fit),
       r2 = r2(fit, c("r2", "ar2", "wr2")), se = lapply(tables, function(t) I(unname(t[, 2]))),
       p = lapply(tables, function(t) I(unname(t[, 4]))))
}
counts <- fepois(deaths ~ tax + unemp | state + year, roads, offset = ~ log(pop), fixef.tol = 1e-11, glm.tol = 1e-12)
robust <- function(fit, keep) list(se = unname(fit$std.error[keep]), df = unname(fit$df[keep]))
dummies <- rate ~ tax + unemp + factor(state) + factor(year)
kept <- roads[ave(roads$rate, roads$state, FUN = length) > 1, ]
plain <- feols(rate ~ tax + unemp | state + year, roads, fixef.tol = 1e-11)

instrumented <- function(formula, by_aer, weighted = FALSE) {
  fit <- feols(as.formula(formula), smoking, weights = if (weighted) ~pop, fixef.tol = 1e-11)
  aer <- ivreg(by_aer, data = transform(smoking, w = pop^weighted), weights = w)
  list(formula = formula, weighted = weighted, terms = I(sub("^fit_", "", names(coef(fit)))), coef = I(unname(coef(fit))),
       se = I(unname(se(fit, "iid"))), clustered = I(unname(se(fit, ~state))),
       first_clustered = I(unname(sapply(fitstat(summary(fit, cluster = ~state), "ivwald1"), `[[`, "stat"))),
       tests = unname(summary(aer, diagnostics = TRUE)$diagnostics),
       robust_tests = unname(summary(aer, vcov = function(m) vcovHC(m, "HC1"), diagnostics = TRUE)$diagnostics))
}
two_stage <- packs ~ price + income | income + sales + excise
write_fixture(list(
  roads = as.list(roads), smoking = as.list(smoking),
  absorbed = list(
    absorbed("rate ~ tax + unemp | state"), absorbed("rate ~ tax + unemp | state + year"),
    absorbed("rate ~ tax + unemp | state + year", TRUE), absorbed("rate ~ tax | year + region")),
  slopes = list(coef = unname(coef(m <- feols(rate ~ tax + unemp | state[t], roads, fixef.tol = 1e-11))),
                clustered = unname(se(m, ~state))),
  effects = lapply(fixef(plain, fixef.tol = 1e-11), as.list),
  counts = list(coef = unname(coef(counts)), HC1 = unname(se(counts, "hetero")), state = unname(se(counts, ~state)),
                loglik = as.numeric(logLik(counts))),
  estimatr = list(
    CR2 = robust(lm_robust(rate ~ tax + unemp, kept, fixed_effects = ~ state + year, clusters = state), 1:2),
    weighted_CR2 = robust(lm_robust(dummies, kept, clusters = state, weights = pop), 2:3),
    HC2 = robust(lm_robust(dummies, kept, se_type = "HC2"), 2:3),
    HC3 = robust(lm_robust(dummies, kept, se_type = "HC3"), 2:3),
    iv_CR2 = robust(iv_robust(two_stage, smoking, clusters = state), c(1, 3, 2)),
    iv_HC2 = robust(iv_robust(two_stage, smoking), c(1, 3, 2))),
  hansen = unname(iv_robust(two_stage, smoking, se_type = "HC0", diagnostics = TRUE)$diagnostic_overid_test[1]),
  instrumented = list(
    instrumented("packs ~ income | price ~ sales + excise", two_stage),
    instrumented("packs ~ income | price ~ sales + excise", two_stage, TRUE),
    instrumented("packs ~ income | state + year | price ~ sales + excise",
                 packs ~ price + income + state + year | income + sales + excise + state + year),
    instrumented("packs ~ 1 | year | price + income ~ sales + excise + pop",
                 packs ~ price + income + year | sales + excise + pop + year))
), "tests/fixtures/absorbed.json", digits = I(15), auto_unbox = TRUE, na = "null")
