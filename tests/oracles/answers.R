# Adjusted means, pairs, Box-Cox profiles and smearing. Run in this folder: Rscript answers.R
source("designs.R")
suppressMessages({library(emmeans); library(MASS); library(sandwich)})
emm_options(msg.interaction = FALSE, msg.nesting = FALSE)

d <- make_data(11, 150, FALSE)
d$cost <- round(exp(d$y / 8), 4)
d$flag <- d$c > 0.5
sets <- list(mixed = d, tooth = transform(ToothGrowth, supp = as.character(supp)),
             warp = data.frame(breaks = warpbreaks$breaks, wool = as.character(warpbreaks$wool),
                               tension = as.character(warpbreaks$tension)))

# qtukey is accurate to only 1e-4, so Tukey's intervals come from inverting ptukey.
exact_tukey <- function(pairs, group) {
  for (rows in split(seq_len(nrow(pairs)), group)) {
    k <- (1 + sqrt(1 + 8 * length(rows))) / 2
    df <- max(pairs$df[rows], na.rm = TRUE)
    q <- uniroot(function(q) ptukey(q, k, df) - 0.95, c(1, 20), tol = 1e-13)$root / sqrt(2)
    pairs$lower[rows] <- pairs$estimate[rows] - q * pairs$se[rows]
    pairs$upper[rows] <- pairs$estimate[rows] + q * pairs$se[rows]
  }
  pairs
}

means_case <- function(data, formula, predictor, by = NULL, at = NULL, weighted = FALSE, robust = FALSE, scale = FALSE) {
  fit <- fit_in_r(formula, sets[[data]], weighted)
  arguments <- list(fit, predictor, by = by, at = as.list(at), nesting = NULL, data = sets[[data]])
  if (robust) arguments$vcov. <- vcovHC(fit, "HC3")
  if (scale) arguments$type <- "response"
  grid <- do.call(emmeans, arguments)
  last <- function(table, names) {
    table <- as.data.frame(table)
    keys <- table[seq_len(which(names(table) == "SE") - 2)]
    numbers <- table[setdiff(names(table)[-seq_along(keys)], "null")]
    cbind(keys, setNames(numbers, names))
  }
  compared <- lapply(c(tukey = "tukey", holm = "holm", bonferroni = "bonferroni", none = "none"), function(adjust) {
    table <- last(summary(pairs(grid, adjust = adjust), infer = TRUE), c("estimate", "se", "df", "lower", "upper", "t", "p"))
    if (adjust != "tukey") return(table)
    if (scale) return(table[c("contrast", "estimate", "p")])
    exact_tukey(table, if (is.null(by)) 1 else table[[by]])
  })
  list(data = data, formula = formula, predictor = predictor, by = by, at = at, weighted = weighted, robust = robust,
       scale = scale, means = last(summary(grid), c("mean", "se", "df", "lower", "upper")), pairs = compared)
}

means <- list(
  means_case("tooth", "len ~ supp * factor(dose)", "dose", by = "supp"),
  means_case("tooth", "len ~ supp * factor(dose)", c("supp", "dose")),
  means_case("tooth", "len ~ supp * log(dose)", "supp", by = "dose", at = list(dose = c(0.5, 1.5))),
  means_case("warp", "sqrt(breaks) ~ wool * tension", "tension"),
  means_case("mixed", "y ~ g * h + m", "g"),
  means_case("mixed", "y ~ g * a + poly(c, 2) + log(b) + flag * h", "g", weighted = TRUE),
  means_case("mixed", "y ~ m + a * b + h", "m", at = list(a = c(8, 13), h = "q"), robust = TRUE),
  means_case("mixed", "y ~ g * ns(a, 3)", "a", by = "g", at = list(a = c(7, 10, 12))),
  means_case("mixed", "y ~ g * t + a + ab + b", c("g", "t")),
  means_case("mixed", "y ~ 0 + g + factor(k) + offset(c)", "k"),
  means_case("mixed", "log(cost) ~ m + h + a", "m", scale = TRUE),
  means_case("mixed", "log10(cost) ~ g * h", "g", by = "h", scale = TRUE))

boxcox_case <- function(data, formula) {
  fit <- lm(as.formula(formula), sets[[data]], y = TRUE)
  profile <- function(power) boxcox(fit, lambda = power, plotit = FALSE, eps = 1e-6)$y
  # A maximum is flat, so it is found as the root of the slope.
  slope <- function(power) sum(c(1, -8, 8, -1) * profile(power + c(-2, -1, 1, 2) * 1e-3))
  power <- uniroot(slope, c(-1.9, 1.9), tol = 1e-13)$root
  gap <- function(other) profile(other) - profile(power) + qchisq(0.95, 1) / 2
  list(data = data, formula = formula, loglik = boxcox(fit, plotit = FALSE)$y, power = power,
       lower = uniroot(gap, c(-2, power), tol = 1e-13)$root, upper = uniroot(gap, c(power, 2), tol = 1e-13)$root)
}
powers <- list(boxcox_case("warp", "breaks ~ wool * tension"), boxcox_case("tooth", "len ~ supp + log(dose)"),
               boxcox_case("mixed", "cost ~ a + b + ab + g * c"), boxcox_case("mixed", "b ~ 0 + m + a"))

save_json(list(sets = sets, means = means, boxcox = powers), "answers.json")
