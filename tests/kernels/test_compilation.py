import os
import shutil
import subprocess
import sys

import pytest

from fastmlr_kernels.codegen.simd import vector_unit
from tests.support import ROOT

SCRIPT = """
import numpy as np
from fastmlr_kernels.merge import subtract_columns
gram = np.array([[[1.0, 0], [2, 9]], np.zeros((2, 2))])
subtract_columns(gram, np.zeros(2), np.array([[1, 0]]))
print(gram[0, 1, 1])
"""


@pytest.mark.process
def test_the_cache_is_used_until_any_kernel_source_changes(tmp_path):
    kernels = shutil.copytree(ROOT / "kernels" / "fastmlr_kernels", tmp_path / "fastmlr_kernels")

    def run():
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        return done.stdout.strip(), "compiling" in done.stderr

    assert [run(), run()] == [("6.0", True), ("6.0", False)]
    callee = kernels / "doubled.py"
    callee.write_text(callee.read_text().replace("return total, low - (total - high)", "return total - total, low"))
    assert run() == ("0.0", True)


def test_vector_units():
    assert vector_unit("x86_64-unknown-linux-gnu", "+avx,+avx2,+avx512f") == (8, 32)
    assert vector_unit("x86_64-unknown-linux-gnu", "+avx,+avx2,-avx512f") == (4, 16)
    assert vector_unit("arm64-apple-darwin", "") == (2, 32)
