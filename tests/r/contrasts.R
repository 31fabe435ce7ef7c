# emmeans' weights, contrasts and slopes, Dunnett's test, and other analyses of R's, car's and MASS's data sets.
source("tests/r/write_fixture.R")
suppressMessages({library(car); library(emmeans); library(MASS); library(mvtnorm)})
options(useFancyQuotes = FALSE, warn = -1, width = 120)
set.seed(1)

frames <- list(
  Moore = Moore, quine = quine, Prestige = na.omit(Prestige), chickwts = chickwts, warpbreaks = warpbreaks,
  Insurance = transform(Insurance, Group = paste0("g", as.integer(Group)), Age = paste0("a", as.integer(Age))),
  birthwt = birthwt[c("low", "bwt", "lwt", "race", "smoke", "ptl", "age")], InsectSprays = InsectSprays
)
frames <- lapply(frames, function(d) type.convert(as.data.frame(lapply(d, as.vector)), as.is = FALSE))
printed <- function(x) paste(capture.output(suppressMessages(print(x))), collapse = "\n")
columns <- function(x) lapply(Filter(is.numeric, as.list(as.data.frame(x))), I)
named <- function(x) setNames(x, as.character(names(x)))  # so that an empty list is still a JSON object
fit <- function(m) {
  d <- frames[[m$data]]
  given <- list(as.formula(m$formula), data = quote(d))
  if (!is.null(m$weights)) given$weights <- as.name(m$weights)
  if (is.null(m$family)) return(do.call("lm", given))
  family <- do.call(m$family, as.list(m$link))
  do.call("glm", c(given, list(family = family, control = glm.control(1e-14, 200))))
}

cases <- list()
case <- function(model, term, ..., contrast = NULL, text = TRUE) {
  options <- named(list(...))
  call <- if (is.null(options$var)) "emmeans" else "emtrends"
  extra <- c(list(nesting = NULL, data = frames[[model$data]]), delta.var = if (call == "emtrends") 1e-7)
  result <- suppressMessages(do.call(call, c(list(fit(model), term), options, extra)))
  if (!is.null(contrast)) result <- do.call("contrast", c(list(result), contrast))
  cases[[length(cases) + 1]] <<- list(
    model = model, call = call, term = I(term), options = options, contrast = contrast,
    table = columns(summary(result)), text = if (text) printed(if (is.null(contrast)) result else summary(result, infer = TRUE)))
}

moore <- list(data = "Moore", formula = "conformity ~ fcategory * partner.status + fscore")
quine <- list(data = "quine", formula = "Days ~ Eth * Sex * Lrn + Age", family = "poisson")
births <- list(data = "birthwt", formula = "bwt ~ factor(race) * smoke + lwt", weights = "age")
for (weights in c("proportional", "outer", "cells")) {
  case(moore, "fcategory", weights = weights)
  case(quine, "Eth", weights = weights, type = "response")
  case(quine, "Age", by = "Sex", weights = weights)
  case(quine, "Eth", weights = weights, at = list(Age = c("F1", "F2")))
  case(births, "race", weights = weights)
}
case(quine, c("Age", "Lrn"), weights = "cells", text = FALSE)
chicks <- list(data = "chickwts", formula = "weight ~ feed")
for (model in list(chicks, list(data = "chickwts", formula = "log(weight) ~ feed"))) {
  case(model, "feed", type = "response", contrast = list(method = "poly"))
  case(model, "feed", type = "response", contrast = list(method = "eff"))
  case(model, "feed", type = "response", contrast = list(method = "consec", adjust = "sidak"))
  case(model, "feed", type = "response", contrast = list(method = "trt.vs.ctrl", ref = "linseed", adjust = "holm"))
}
own <- list(animal = c(1, -1, -1, 2, -1, 0) / 3, seeds = c(0, 0, 1, 0, 0, -1))
case(chicks, "feed", contrast = list(method = own, adjust = "scheffe"))
case(chicks, "feed", contrast = list(method = list(total = rep(1, 6))))
case(moore, "fcategory", by = "partner.status", contrast = list(method = "eff"))
prestige <- list(data = "Prestige", formula = "prestige ~ type * (education + log(income)) + education:women")
case(prestige, "type", var = "education")
case(prestige, "type", var = "income", text = FALSE)
case(prestige, "type", var = "education", contrast = list(method = "consec", adjust = "none"))
case(list(data = "Prestige", formula = "prestige ~ poly(education, 3)"), "education", var = "education",
     at = list(education = c(8, 12)))
case(list(data = "birthwt", formula = "low ~ lwt * factor(race) + smoke", family = "binomial"), "race", var = "lwt")
case(list(data = "InsectSprays", formula = "log(count + 1) ~ spray"), "spray", type = "response")
case(list(data = "InsectSprays", formula = "sqrt(count + 0.5) ~ spray"), "spray", type = "response")
case(list(data = "chickwts", formula = "sqrt(weight) ~ feed", family = "Gamma", link = "log"), "feed",
     type = "response")

# Dunnett's p-values by integrating the multivariate t, with independent means and with correlated ones.
dunnett <- lapply(list(c(chicks, term = "feed"), c(moore, term = "fcategory"), c(quine, term = "Age")), function(m) {
  tests <- contrast(suppressMessages(emmeans(fit(m), m$term, data = frames[[m$data]])), "trt.vs.ctrl")
  s <- summary(tests, adjust = "none")
  k <- nrow(s)
  p <- sapply(abs(s$estimate / s$SE), function(t) 1 - pmvt(
    rep(-t, k), rep(t, k), df = if (is.finite(s$df[1])) s$df[1] else 0, corr = cov2cor(vcov(tests)),
    algorithm = GenzBretz(2e6, 1e-7)))
  list(model = m[names(m) != "term"], term = m$term, p_value = p)
})

claims <- glm(Claims ~ factor(District) + Group + Age + offset(log(Holders)), poisson, frames$Insurance)
days <- glm.nb(Days ~ Eth * Age + Sex, frames$quine, control = glm.control(1e-12, 100))
write_fixture(list(
  frames = frames, cases = cases, dunnett = dunnett,
  tukey = printed(TukeyHSD(aov(breaks ~ wool * tension, frames$warpbreaks))),
  step = list(deviance = deviance(step(claims, ~ .^2, k = 1, trace = 0)), added = add1(claims, ~ .^2)$Deviance),
  rstudent = unname(rstudent(days))
), "tests/fixtures/contrasts.json", auto_unbox = TRUE, digits = I(15), dataframe = "columns", na = "null", null = "null")
