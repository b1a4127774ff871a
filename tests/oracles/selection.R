# Writes selection.json. Run from this folder: Rscript selection.R
source("designs.R")
library(leaps)

correlated <- function(seed, n, p) {
  set.seed(seed)
  X <- round(matrix(rnorm(n * p), n) %*% chol(0.7^abs(outer(1:p, 1:p, "-"))), 2)
  data.frame(y = round(c(X %*% (rnorm(p) * (runif(p) < 0.5))) + rnorm(n, sd = 2), 2), X)
}
datasets <- list(mixed = make_data(3, 120, FALSE), twelve = correlated(1, 60, 12), thirty = correlated(2, 70, 30))

best_by_leaps <- function(data) {
  s <- summary(regsubsets(y ~ ., datasets[[data]], nbest = 2, nvmax = NULL, really.big = TRUE))
  list(data = data, rss = s$rss, cp = s$cp, adj_r2 = s$adjr2)
}

path <- function(formula, data, weighted, direction, criterion) {
  d <- datasets[[data]]
  scope <- fit_in_r(formula, d, weighted)
  first <- if (direction == "forward") fit_in_r("y ~ 1", d, weighted) else scope
  last <- step(first, scope = list(lower = ~1, upper = formula(scope)), direction = direction, trace = 0,
               k = if (criterion == "bic") log(nrow(d)) else 2)
  list(formula = formula, data = data, weighted = weighted, direction = direction, criterion = criterion,
       steps = I(as.character(last$anova$Step[-1])), rss = I(last$anova[["Resid. Dev"]]), aic = AIC(last))
}
scopes <- list(c("y ~ .", "twelve"), c("y ~ .", "thirty"), c("y ~ (a + b + c + g + h)^2 + poly(k, 2) + m", "mixed"),
               c("y ~ c * g * h + a + b", "mixed"))
paths <- list()
for (scope in scopes) for (direction in c("both", "backward", "forward")) for (criterion in c("aic", "bic"))
  paths[[length(paths) + 1]] <- path(scope[1], scope[2], scope[2] == "mixed", direction, criterion)
paths[[length(paths) + 1]] <- path("y ~ a + b + ab + c + m + zone + k", "mixed", FALSE, "backward", "aic")

save_json(list(datasets = datasets, leaps = lapply(c("twelve", "thirty"), best_by_leaps), paths = paths), "selection.json")
