# How R's parser groups operators. Run from this folder: Rscript precedence.R

prefix_form <- function(e) {
  if (!is.call(e) || identical(e[[1]], as.name("c"))) return(deparse(e))
  if (identical(e[[1]], as.name("("))) return(prefix_form(e[[2]]))
  parts <- vapply(as.list(e)[-1], prefix_form, "")
  paste0("(", as.character(e[[1]]), " ", paste(parts, collapse = " "), ")")
}

binary <- c("|", "&", "==", "<", "+", "-", "*", "/", "^")
pairs <- expand.grid(first = binary, second = binary)
texts <- c(
  paste("a", pairs$first, "b", pairs$second, "c"),
  paste("!a", binary, "b"),
  paste("-a", binary, "b"),
  paste("a", binary, "-b * c"),
  paste("a", binary, "!b & c"),
  paste("a", binary, "b %in% c(1, 2)"),
  paste("a %in% c(1, 2)", setdiff(binary, "^"), "b"),
  "-a %in% c(1, 2)", "!a %in% c(1, 2)", "!!a", "!(a | b) & !is.na(c)", "(a < b) < c", "a == TRUE"
)

forms <- list()
for (text in texts) {
  parsed <- tryCatch(str2lang(text), error = function(e) NULL)  # R too refuses a chain of comparisons
  if (!is.null(parsed)) forms[[text]] <- prefix_form(parsed)
}
jsonlite::write_json(forms, "precedence.json", auto_unbox = TRUE)
