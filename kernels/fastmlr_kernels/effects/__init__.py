"""Absorbed effects. docs/panels.md gives the method.

D has an indicator for each level of each absorbed factor. The *main* factor is the one with the most levels, and
the levels of the *other* factors are numbered together. A table of levels has a row for each, padded to a multiple of
eight; a doubled one has the shape (levels, 2, padded).

| Module | Job |
|---|---|
| `tables` | loops and sums over a table's columns |
| `sums` | each level's sums of the columns, D'WZ, and taking effects out of per-row results |
| `links` | the combinations of levels that occur, in the order of the main factor |
| `elimination` | the equations for the other factors, once the main one is eliminated |
"""
