"""Emit vector code from Python, for the inner loops that plain Numba leaves slow."""
