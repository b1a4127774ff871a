"""Symmetric matrices in plain precision, without the threads that LAPACK would start."""
