"""Absorbed effects: from each level's sums to the cross-product within the levels, and back to each row."""
