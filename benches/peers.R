# Times one task in R and prints its median seconds, then its answer. contenders.time_in_r calls this.
arguments <- commandArgs(TRUE)
n <- as.integer(arguments[3])
columns <- strsplit(arguments[4], ",")[[1]]
d <- as.data.frame(matrix(readBin(arguments[2], "double", n * length(columns)), n, dimnames = list(NULL, columns)))
numerics <- grep("^x", columns, value = TRUE)
factors <- grep("^f", columns, value = TRUE)
d[factors] <- lapply(d[factors], factor)
form <- reformulate(c(numerics, factors), "y")
family <- arguments[5]
link <- arguments[6]

make <- get(switch(family, gamma = "Gamma", negative_binomial = "poisson", family))
distribution <- if (link == "default") make() else make(link)
fit <- function() {
  if (family == "gaussian") return(lm(form, d))
  if (family == "negative_binomial") return(MASS::glm.nb(form, d))
  glm(form, distribution, d)
}
slopes <- function(table) c(table[numerics, 1], table[numerics, 2])

# The counterparts of sweep.public_calls.
if (arguments[1] == "ez_anova") {
  row <- seq_len(n %/% 4 * 4) - 1
  repeated <- data.frame(y = d$y[row + 1], id = factor(row %/% 4), time = factor(row %% 4))
  repeated$arm <- factor(row %/% 4 %% 2)
}
public_calls <- alist(
  "summary" = capture.output(summary(model)),
  "predict with intervals" = predict(model, d, interval = "prediction"),
  "HC3 covariance" = sandwich::vcovHC(model),
  "clustered covariance" = sandwich::vcovCL(model, d$f1),
  "type II anova" = car::Anova(model),
  "step" = step(model, trace = 0),
  "emmeans pairs" = summary(pairs(emmeans::emmeans(model, "f1"))),
  "vif" = car::vif(model),
  "breusch_pagan" = lmtest::bptest(model),
  "ez_anova" = summary(afex::aov_ez("id", "y", repeated, "arm", "time", type = 2)),
  "plot" = {
    png(tempfile(), 900, 750)
    par(mfrow = c(2, 2))
    plot(model)
    dev.off()
  },
  "glm confint" = confint(model),
  "glm drop1" = drop1(model, test = "Chisq"),
  "glm influence" = influence.measures(model)
)

task <- switch(arguments[1],
  fit = function() slopes(coef(summary(fit()))),
  fixest = {
    fixest::setFixest_nthreads(parallel::detectCores())
    absorbed <- as.formula(paste("y ~", paste(numerics, collapse = "+"), "|", paste(factors, collapse = "+")))
    estimator <- if (family == "gaussian") fixest::feols else fixest::fepois
    function() slopes(fixest::coeftable(estimator(absorbed, d, vcov = "iid", notes = FALSE)))
  },
  anova3 = {
    options(contrasts = c("contr.sum", "contr.poly"))
    function() car::Anova(lm(y ~ f0 * f1 * f2, d), type = 3)$`F value`[1:8]
  },
  tukey = function() TukeyHSD(aov(y ~ f0, d))$f0[, "upr"],
  influence = function() {
    model <- fit()
    shared <- lm.influence(model, do.coef = FALSE)
    table <- data.frame(shared$hat, cooks.distance(model, shared), rstandard(model, shared),
                        rstudent(model, shared), dffits(model, shared))
    unlist(table[1, ])
  },
  predict = {
    model <- fit()
    row <- d[1, ]
    function() predict(model, row, type = "response")
  },
  {
    model <- fit()
    call <- public_calls[[arguments[1]]]
    function() {
      suppressMessages(suppressWarnings(eval(call)))
      NULL
    }
  }
)

now <- function() as.numeric(Sys.time())
timed <- function() {
  start <- now()
  answer <<- task()
  now() - start
}
times <- timed()
if (times <= 5) {
  times <- numeric()
  while (length(times) < 3 || sum(times) < 1) times <- c(times, timed())
}
cat(sprintf("%.17g", c(median(times), answer)))
