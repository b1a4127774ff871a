"""Compile a routine on its own, without the cache, and run it."""

import numba

from fastmlr_kernels.codegen.tracing import routine
from fastmlr_kernels.internals import compile_kernel


class NoStore:
    def read(self):
        return None

    def write(self, code):
        pass


def compiled_kernel(function, *examples):
    return compile_kernel(function, tuple(map(numba.typeof, examples)), NoStore())


def compiled_routine(body, *examples, returns=numba.types.none):
    @routine(returns)
    def unpacked(packed):
        return body(*packed)

    compiled = compiled_kernel(lambda packed: unpacked(packed), examples)
    return lambda *arguments: compiled(arguments)


def run_routine(body, *arguments, returns=numba.types.none):
    return compiled_routine(body, *arguments, returns=returns)(*arguments)
