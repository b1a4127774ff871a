"""`nox` runs every check. `nox -s bench` runs the races and prints their ratios."""

import platform
import tempfile
from pathlib import Path

import nox

nox.options.sessions = ["checks"]
nox.options.reuse_venv = "yes"

AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+lzcnt,+popcnt,+sse4.1,+sse4.2,+ssse3,+sse3"
BUILDS = {
    "this CPU": {},
    "a generic CPU": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    "bounds checks": {"NUMBA_BOUNDSCHECK": "1"},
}
if platform.machine().lower() in ("x86_64", "amd64"):
    BUILDS["AVX2"] = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": AVX2}


@nox.session
def checks(session):
    """Lint, types, layers, the tests on each build of the kernels, and installs."""
    session.install("-e", ".[test]")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")
    for name, variables in BUILDS.items():
        session.log(f"Tests, compiled for {name}")
        selection = ["-m", "not process"] if variables else []
        session.run("pytest", "-q", "-n", "2", "--dist=loadgroup", *selection, *session.posargs, env=variables)
    _fit_from_installs(session)


def _fit_from_installs(session):
    """A built wheel, and the git repository, each fit a model away from the checkout."""
    root = Path.cwd()
    with tempfile.TemporaryDirectory() as folder, session.chdir(folder):
        session.run("python", "-m", "pip", "wheel", "-q", "--no-deps", str(root))
        sources = [str(next(Path(folder).glob("*.whl")))] + [f"git+{root.as_uri()}"] * (root / ".git").exists()
        for number, source in enumerate(sources):
            site = str(Path(folder, f"site{number}"))
            session.run("python", "-m", "pip", "install", "-q", "--no-deps", "--target", site, source)
            script = (
                "import sys, fastmlr, fastmlr_kernels\n"
                "assert all(module.__file__.startswith(sys.argv[1]) for module in (fastmlr, fastmlr_kernels))\n"
                "print(fastmlr.lm('log(claim_cost) ~ power + region', sys.argv[2]))"
            )
            session.run("python", "-c", script, site, str(root / "examples" / "motor.csv"), env={"PYTHONPATH": site})


@nox.session
def oldest(session):
    """The tests, on the oldest version of each dependency that pyproject.toml allows."""
    project = nox.project.load_toml()["project"]
    extras = (project["optional-dependencies"][name] for name in ("plot", "excel", "dask", "sklearn"))
    pins = [each.replace(">=", "==") for group in (project["dependencies"], *extras) for each in group]
    session.install("-e", ".[test]", *pins)
    session.run("pytest", "-q", "-n", "2", "--dist=loadgroup", "-W", "default", *session.posargs)


@nox.session
def bench(session):
    """Pass `-- -k NAME` to choose races."""
    session.install("-e", ".[bench,peers]")
    unset = dict.fromkeys(["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"])  # they would slow the peers
    session.run("pytest", "benchmarks", "-q", "--benchmark-quiet", "-W", "ignore", *session.posargs, env=unset)
