# The generated data sets and naming rules that every oracle script shares.
suppressMessages({library(jsonlite); library(car); library(splines)})
invisible(Sys.setlocale("LC_COLLATE", "C"))

make_data <- function(seed, n, gaps) {
  set.seed(seed)
  d <- data.frame(
    a = round(rnorm(n, 10, 3), 3), b = round(rexp(n) + 0.1, 3), c = round(runif(n, -2, 2), 3),
    k = sample(c(2, 4, 10), n, TRUE), g = sample(c("north", "South", "east"), n, TRUE),
    h = sample(c("p", "q"), n, TRUE), m = sample(letters[1:5], n, TRUE), w = round(runif(n, 0.2, 3), 2))
  d$ab <- d$a + 2 * d$b                               # an exact dependency
  d$zone <- ifelse(d$m %in% c("a", "b"), "in", "out") # nested in m
  d$s <- ifelse(d$g == "east" & d$h == "q", "u", sample(c("u", "v"), n, TRUE)) # with g:h, leaves a cell empty
  d$t <- ifelse(d$g == "east", "u", d$s)              # with g, leaves a cell empty
  d$y <- round(20 + d$a - 2 * d$b + d$c^2 + (d$g == "east") * d$c + (d$h == "p") + rnorm(n) / sqrt(d$w), 3)
  if (gaps) {
    for (name in c("y", "b", "g", "w")) d[sample(n, 3), name] <- NA
    d$w[sample(n, 2)] <- 0
  }
  d
}

# R writes `gnorth` and `poly(a, 2)1` where fastmlr writes `g[north]` and `poly(a, 2)[1]`.
our_names <- function(fit) {
  variables <- names(fit$model)
  variables <- variables[order(-nchar(variables))]
  bracket <- function(part) {
    if (part == "(Intercept)") return("Intercept")
    v <- variables[startsWith(part, variables)][1]
    if (part == v) part else paste0(v, "[", substring(part, nchar(v) + 1), "]")
  }
  sapply(strsplit(names(coef(fit)), ":"), function(parts) paste(sapply(parts, bracket), collapse = ":"))
}

# R counts rows of zero weight in some results, so they are made missing.
fit_in_r <- function(formula, d, weighted, ...) {
  if (weighted) d$w[!is.na(d$w) & d$w == 0] <- NA
  arguments <- list(as.formula(formula), data = d, ...)
  if (weighted) arguments$weights <- quote(w)
  do.call(lm, arguments)
}

save_json <- function(value, name) {
  writeLines(toJSON(value, digits = I(14), auto_unbox = TRUE, na = "null", dataframe = "columns"), name)
}
