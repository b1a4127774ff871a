"""Branch and bound on the perspective bound, which useless columns do not loosen.

`relaxation` sets a subtree up, with `margins`, and `nodes` turns any point into bounds and decided terms. `fixed` finds
points by coordinate `descent`, with one diagonal throughout. `tuned` improves the diagonal at each node, by `newton`.
"""
