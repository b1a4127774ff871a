"""Searches over the terms of a scope. docs/selection.md proves the bounds.

In this package a model's *size* is the rank of its columns in the `Scope`, those of every model included.

| Module | Job |
|---|---|
| `scope` | the columns and terms to choose from |
| `projection` | takes many kept columns out of a scope, once |
| `exact` | fits one model in doubled precision |
| `results` | the best models so far, and what a bound must reach to rule others out |
| `tableau`, `stepping`, `greedy` | moves of one term, for stepwise selection and for first models |
| `swapping`, `local_search` | good models at any width, by swaps and restarts |
| `explorer` | what every bound offers to the threads that share a search |
| `dropping` | the bound from the cost of dropping terms |
| `perspective` | the bound from a diagonal taken out of the cross-product |
"""
