"""Searches over the terms of a scope. docs/selection.md proves the bounds."""
