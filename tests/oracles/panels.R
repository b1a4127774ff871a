# Writes panels.json. Run from this folder, with fixest, sandwich and jsonlite: Rscript panels.R
# The files in panels/ are public data, from R's plm package, to seven digits:
#   grunfeld  Grunfeld (1958), "The Determinants of Corporate Investment"
#   produc    Munnell (1990), "Why Has Productivity Growth Declined?"
#   empluk    Arellano and Bond (1991), "Some Tests of Specification for Panel Data"
suppressMessages({library(fixest); library(sandwich); library(jsonlite)})
panel <- function(name) read.csv(file.path("panels", paste0(name, ".csv")))
in_fixest <- function(text) as.formula(gsub(":", "^", text))

absorbed <- function(data, slopes, effects, cluster, weights = NULL) {
  d <- panel(data)
  w <- if (is.null(weights)) rep(1, nrow(d)) else d[[weights]]
  formula <- as.formula(paste(slopes, "|", gsub(":", "^", effects)))
  fit <- feols(formula, d, weights = w, fixef.rm = "none", fixef.tol = 1e-11)
  table <- suppressWarnings(coeftable(fit, cluster = in_fixest(paste("~", paste(cluster, collapse = "+")))))
  list(data = data, formula = paste(slopes, "|", effects), cluster = I(cluster), weights = weights,
       estimate = I(unname(table[, 1])), se = I(unname(table[, 2])), p = I(unname(table[, 4])),
       classical = I(unname(se(fit, vcov = "iid"))), hc1 = I(unname(se(fit, vcov = "hetero"))),
       within_r2 = unname(r2(fit, "wr2")))
}

ordinary <- function(data, formula, cluster) {
  d <- panel(data)
  fit <- lm(as.formula(formula), d)
  ways <- as.data.frame(lapply(strsplit(cluster, ":"), function(names) interaction(d[names], drop = TRUE)))
  lags <- floor(4 * (nrow(d) / 100)^(2 / 9))
  list(data = data, formula = formula, cluster = I(cluster), variance = unname(diag(vcovCL(fit, cluster = ways))),
       lags = lags, newey_west = unname(sqrt(diag(NeweyWest(fit, lag = lags, prewhite = FALSE)))))
}

invest <- "inv ~ value + capital"
output <- "log(gsp) ~ log(pcap) + log(pc) + log(emp) + unemp"
employ <- "log(emp) ~ log(wage) + log(capital) + log(output)"
write_json(list(
  absorbed = list(
    absorbed("grunfeld", invest, "firm", "firm"),
    absorbed("grunfeld", invest, "firm", "year"),
    absorbed("grunfeld", invest, "firm + year", "firm"),
    absorbed("grunfeld", invest, "firm + year", c("firm", "year")),
    absorbed("produc", output, "state + year", "region"),
    absorbed("produc", output, "state + year", "state", weights = "emp"),
    absorbed("produc", output, "state", "region:year"),
    absorbed("produc", output, "state + year", c("state", "region:year")),
    absorbed("empluk", employ, "firm + year", "firm"),
    absorbed("empluk", employ, "sector:year", "sector"),
    absorbed("empluk", employ, "year", c("firm", "year", "sector")),
    absorbed("empluk", paste(employ, "+ factor(year)"), "firm", c("firm", "year"))),
  ordinary = list(
    ordinary("grunfeld", invest, c("firm", "year")),
    ordinary("produc", output, "region:year"),
    ordinary("produc", output, c("state", "year", "region")),
    ordinary("empluk", paste(employ, "+ factor(year)"), c("firm", "year")))
), "panels.json", digits = NA, auto_unbox = TRUE, null = "null")
