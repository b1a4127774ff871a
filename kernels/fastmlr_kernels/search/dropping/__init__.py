"""Branch and bound on the cost of dropping terms from the model that has them all.

It is the stronger bound where there are few free columns, and the only one that needs no independent columns.
"""
