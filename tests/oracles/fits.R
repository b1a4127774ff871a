# Writes fits.json. Run from this folder: Rscript fits.R
source("designs.R")

formulas <- c(
  "y ~ 1", "y ~ a", "y ~ a + b + c", "y ~ 0 + a + b", "y ~ g", "y ~ 0 + g + h + a", "y ~ a * g", "y ~ g * h",
  "y ~ g * h * c", "y ~ (a + b + g + h)^2", "y ~ g / a", "y ~ g / h", "y ~ a:g", "y ~ g:h", "y ~ 0 + a:g + h",
  "y ~ a:b + c", "y ~ h + a + a:b:g", "y ~ factor(k) * h + b", "log(y) ~ log(b) + sqrt(a) + I(c^2) + abs(c)",
  "y ~ log2(a) + log10(b) + log1p(k) + exp(c)", "y ~ I(a/b) + I((a + c)^2) + I(-c^3)", "y ~ poly(a, 3) + g",
  "y ~ poly(c, 2) * h", "y ~ poly(c, 3, raw = TRUE)", "y ~ bs(a, df = 5) + b", "y ~ bs(c, degree = 2, knots = c(-1, 0.5)):h",
  "y ~ scale(a) * scale(b)", "y ~ a + g + offset(2 * b)", "y ~ a + b + ab + c", "y ~ ab + a + g + b",
  "y ~ m + zone + a", "y ~ zone + a + m", "y ~ g * t", "y ~ g * h * s + a")

term_table <- function(table) {
  table <- as.data.frame(table)
  table <- table[!rownames(table) %in% c("(Intercept)", "<none>"), ]
  list(term = I(rownames(table)), df = I(table$Df), sum_sq = I(table[[grep("^Sum", names(table))]]),
       f = I(table[["F value"]]), p = I(table[["Pr(>F)"]]))
}

describe <- function(formula, data, weighted) {
  d <- datasets[[data]]
  fit <- fit_in_r(formula, d, weighted)
  s <- summary(fit)
  has_offset <- grepl("offset", formula)
  overall <- if (has_offset) summary(fit_in_r("I(y - 2 * b) ~ a + g", d, weighted)) else s
  full_rank <- !anyNA(coef(fit))
  new <- na.omit(d[d$w > 0, ])[1:4, ]
  if (full_rank) new[c("a", "c")] <- new[c("a", "c")] * 1.5
  interval <- function(kind) suppressWarnings(predict(fit, new, interval = kind, level = 0.9, se.fit = TRUE,
                                                      weights = if (weighted) new$w else 1))
  result <- list(
    formula = formula, data = data, weighted = weighted, names = I(our_names(fit)), coef = I(unname(coef(fit))),
    se = I(unname(sqrt(diag(vcov(fit))))), vcov_row = I(unname(vcov(fit)[1, ])), p = I(unname(coef(s)[, 4])),
    lower = I(unname(confint(fit, level = 0.8)[, 1])), nobs = nobs(fit), rank = fit$rank, sigma = s$sigma,
    r2 = overall$r.squared, adj_r2 = overall$adj.r.squared, f_statistic = unname(c(overall$fstatistic, NA)[1]),
    loglik = as.numeric(logLik(fit)), aic = AIC(fit), bic = BIC(fit),
    residuals = unname(head(resid(fit))), fitted = unname(head(fitted(fit))), anova1 = term_table(anova(fit)),
    new = new, fit = unname(interval("prediction")$fit[, 1]), se_fit = unname(interval("prediction")$se.fit),
    prediction = unname(interval("prediction")$fit[, 3]), confidence = unname(interval("confidence")$fit[, 2]))
  labels <- attr(terms(fit), "term.labels")
  hierarchical <- all(unlist(strsplit(labels, ":")) %in% labels) && attr(terms(fit), "intercept") && length(labels)
  if (hierarchical && !grepl("a:b:g", formula)) {
    dropped <- drop1(fit, test = "F")
    result$drop1 <- c(term_table(dropped), list(aic = I(dropped$AIC[-1] - dropped$AIC[1] + AIC(fit))))
    result$anova2 <- term_table(suppressMessages(Anova(fit, type = 2)))
    if (full_rank) {
      sums <- sapply(names(fit$xlevels), function(name) "contr.sum", simplify = FALSE)
      result$anova3 <- term_table(Anova(fit_in_r(formula, d, weighted, contrasts = if (length(sums)) sums), type = 3))
    }
  }
  result
}

datasets <- list(complete = make_data(1, 90, FALSE), gaps = make_data(2, 130, TRUE))
cases <- c(lapply(formulas, describe, "complete", FALSE), lapply(formulas, describe, "gaps", TRUE))

large <- fit_in_r("y ~ a + b + c + g", datasets$gaps, TRUE)
hypothesis <- function(ours, theirs) {
  table <- linearHypothesis(large, theirs)
  list(text = ours, df = table$Df[2], f = table$F[2], p = table[["Pr(>F)"]][2])
}
hypotheses <- list(
  hypothesis("a = 1", "a = 1"), hypothesis("a = -b / 2, c = 0", c("2 a + b = 0", "c = 0")),
  hypothesis("g[east] = g[north] = 0", c("geast = 0", "gnorth = 0")),
  hypothesis("Intercept + 2*(a - g[east]) = 21", "(Intercept) + 2 a - 2 geast = 21"))

chain <- c("y ~ a", "y ~ poly(a, 2) + g", "y ~ poly(a, 2) + g * h")
nested <- do.call(anova, lapply(chain, fit_in_r, datasets$complete, TRUE))
added <- add1(fit_in_r("y ~ a + g", datasets$complete, TRUE), ~ a + g + b + m + a:g, test = "F")
save_json(list(datasets = datasets, cases = cases, hypotheses = hypotheses, add1 = term_table(added),
               compare = list(formulas = chain, df = nested$Df, f = nested$F, p = nested[["Pr(>F)"]])), "fits.json")
