"""Fits, and the statistics computed from them."""
