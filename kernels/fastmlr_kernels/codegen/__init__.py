"""Emit vector code from Python, for the inner loops that plain Numba leaves slow. See docs/kernels.md.

Kernels import from three modules: `tracing` (routines, values and control flow), `simd` (vectors) and `memory`
(addresses and work space). The others are the parts of `tracing`.
"""
