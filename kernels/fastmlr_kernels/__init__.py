"""Numba kernels for fastmlr: arrays in, arrays out. Not a public interface."""
