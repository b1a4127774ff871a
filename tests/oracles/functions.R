# R's fits for formulas that use each function, and its rounding. Run from this folder: Rscript functions.R
suppressMessages({library(jsonlite); library(splines)})
invisible(Sys.setlocale("LC_COLLATE", "C"))
set.seed(14)

make_rows <- function(n, spread) {
  data.frame(
    x = round(runif(n, 5 - spread, 5 + spread), 2), z = round(rnorm(n), 3), age = sample(18:70, n, TRUE),
    k = sample(c(1, 2, 10), n, TRUE), g = sample(c("a", "b", "c"), n, TRUE),
    gappy = ifelse(runif(n) < 0.2, NA, round(rnorm(n), 3)), tied = pmax(round(rnorm(n), 2), 0))
}
d <- make_rows(80, 4)
d$age[1:4] <- c(18, 30, 45, 70)
d$y <- round(sin(d$x) + d$z + d$age / 20 + rnorm(80), 3)
new <- make_rows(12, 4.9) # some beyond the bounds of a spline
new$x[1:2] <- c(0.2, 9.9)
new$tied <- pmin(new$tied, 1)

right_sides <- c(
  "ns(x, 4)", "ns(x)", "ns(x, df = 2):g", "splines::ns(x, knots = c(3, 6), Boundary.knots = c(2, 8))",
  "splines::bs(x, df = 5)", "bs(tied, df = 6)", "ns(tied, 4)",
  "cut(age, c(17, 30, 45, Inf))", "cut(age, c(18, 30, 45, Inf), right = FALSE)",
  "cut(age, c(70, 18, 30), include.lowest = TRUE)", "cut(age, c(18, 45, 70), right = FALSE, include.lowest = TRUE)",
  "x * cut(z, c(-Inf, -0.5, Inf), labels = c('low', 'high'))", "relevel(cut(age, c(0, 30, 45, 99)), ref = '(30,45]')",
  "ifelse(is.na(gappy), 0, gappy) + is.na(gappy)", "ifelse(z > 0, gappy, x)", "ifelse(gappy > 0, 1, z)",
  "ifelse(x < 3, 'small', ifelse(x < 6, 'medium', 'large'))", "ifelse(z > 0, g, 'none')",
  "pmin(x, 6) + pmax(z, gappy, 0)", "floor(x) + ceiling(z) + trunc(3 * z) + sign(z)", "round(x) + round(z, 1)",
  "round(age, -1)", "sin(2 * pi * x / 7) + cos(x) + tan(z / 9) + asinh(z) + expm1(z) + log(x, 3)",
  "I(age %% 7) + I(-age %/% 4) + I(2 * z %% -1)", "(k == 1) + (g != 'c') + (x > 3 & z < 0)",
  "as.factor(k)", "relevel(factor(g), ref = 'b')", "relevel(as.factor(k), ref = 3)", "factor(g, levels = c('c', 'a', 'b'))")

fit_of <- function(right_side) {
  fit <- lm(as.formula(paste("y ~", right_side)), d)
  list(
    right_side = right_side, rank = fit$rank, nobs = nobs(fit), coef = unname(coef(fit)),
    levels = I(as.character(unlist(lapply(fit$xlevels, function(levels) levels[-1])))),
    fitted = unname(fitted(fit)), predicted = unname(suppressWarnings(predict(fit, new))))
}
halves <- c(seq(-250, 250, 5) / 100, 0.15, 0.25, 0.35, 2.675, 1e12 + 0.5, 1250, 1350)
rounded <- lapply(-2:2, function(digits) list(digits = digits, values = round(halves, digits)))
result <- list(data = d, new = new, fits = lapply(right_sides, fit_of), halves = halves, rounded = rounded)
writeLines(toJSON(result, dataframe = "columns", digits = NA, na = "null", auto_unbox = TRUE), "functions.json")
