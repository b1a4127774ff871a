# Writes diagnostics.json. Run from this folder: Rscript diagnostics.R
source("designs.R")
suppressMessages({library(sandwich); library(lmtest)})
datasets <- list(complete = make_data(4, 70, FALSE), gaps = make_data(5, 140, TRUE))

describe <- function(formula, data, weighted) {
  d <- datasets[[data]]
  fit <- fit_in_r(formula, d, weighted)
  used <- as.integer(rownames(fit$model))
  some <- seq(1, nobs(fit), by = 6)
  w <- if (weighted) weights(fit) else rep(1, nobs(fit))
  X <- model.matrix(fit)[, !is.na(coef(fit)), drop = FALSE]
  y <- model.response(fit$model)
  # car and lmtest refuse aliased columns, and lmtest refuses or ignores weights, so they get this fit.
  plain <- lm(I(sqrt(w) * y) ~ 0 + I(sqrt(w) * X))
  e <- resid(plain)
  powers <- sqrt(w) * cbind(fitted(fit)^2, fitted(fit)^3)
  reset <- anova(plain, lm(I(sqrt(w) * y) ~ 0 + I(sqrt(w) * X) + powers))
  if (!weighted && !anyNA(coef(fit))) stopifnot(all.equal(reset$F[2], unname(resettest(fit)$statistic)))
  bp <- bptest(I(sqrt(w) * y) ~ 0 + I(sqrt(w) * X), ~ Z, data = data.frame(y = y, w = w, X = I(X), Z = I(X[, colnames(X) != "(Intercept)"])))
  dw <- dwtest(plain, iterations = 5000)
  m <- function(k) mean((e - mean(e))^k)
  jb <- nobs(fit) * (m(3)^2 / m(2)^3 / 6 + (m(4) / m(2)^2 - 3)^2 / 24)
  errors <- function(v) I(unname(sqrt(diag(v))))
  clustered <- vcovCL(fit, cluster = d$m[used])
  result <- list(
    formula = formula, data = data, weighted = weighted, some = some - 1,
    influence = lapply(list(row = used - 1, fitted = fitted(fit), residual = resid(fit), leverage = hatvalues(fit),
      loo_residual = resid(fit) / (1 - hatvalues(fit)), standardized = rstandard(fit), studentized = rstudent(fit),
      cooks_d = cooks.distance(fit), dffits = dffits(fit), covratio = covratio(fit)), function(x) unname(x[some])),
    dfbetas = unname(dfbetas(plain)[some[1:3], , drop = FALSE]), press = sum(rstandard(fit, type = "predictive")^2),
    statistic = unname(c(bp$statistic, dw$statistic, jb, reset$F[2])),
    p = unname(c(bp$p.value, dw$p.value, pchisq(jb, 2, lower.tail = FALSE), reset[["Pr(>F)"]][2])),
    robust = c(sapply(paste0("HC", 0:3), function(type) errors(vcovHC(fit, type)), simplify = FALSE),
               list(cluster = errors(clustered), lags = errors(NeweyWest(fit, lag = 3, prewhite = FALSE)))),
    cluster_p = I(unname(na.omit(coeftest(fit, clustered, df = 4)[, 4]))))
  if (!anyNA(coef(fit)) && attr(terms(fit), "intercept")) {
    result$gvif <- unname(as.matrix(suppressMessages(vif(fit)))[, 1])
    result$robust_f <- linearHypothesis(fit, diag(ncol(X))[-1, ], vcov. = vcovHC(fit))$F[2]
  }
  result
}

formulas <- c("y ~ a + b + c", "y ~ a * g + h + poly(c, 2)", "y ~ a + b + ab + m + zone", "y ~ 0 + a + b")
cases <- c(lapply(formulas, describe, "complete", FALSE), lapply(formulas, describe, "gaps", FALSE),
           lapply(formulas, describe, "gaps", TRUE))
save_json(list(datasets = datasets, cases = cases), "diagnostics.json")
