"""Anything a user has, as batches of columns."""
