# Export the bundled data sets from R's packages, and record what R holds for the tests.
source("tests/r/write_fixture.R")
sets <- list(fev = doBy::fev, cars = cars, rock = rock, Puromycin = Puromycin, mtcars = mtcars,
             sleepstudy = lme4::sleepstudy, cbpp = lme4::cbpp, oats = MASS::oats)
for (name in names(sets)) {
  write.csv(sets[[name]], sprintf("python/linmod/datasets/%s.csv", name), quote = FALSE, row.names = name == "mtcars")
}
describe <- function(x) {
  list(class = class(x), levels = levels(x), checksum = sum(as.numeric(x) * seq_along(x)))
}
write_fixture(lapply(sets, lapply, describe), "tests/fixtures/datasets.json",
              auto_unbox = TRUE, digits = I(17), null = "null")
