"""Choosing terms, from the cross-product alone."""
