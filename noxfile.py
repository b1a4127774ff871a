"""`nox` runs every check. CONTRIBUTING.md describes the other sessions."""

import os
import platform
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import nox
from nox.command import CommandFailed

nox.options.sessions = ["checks"]
nox.options.reuse_venv = "yes"

# Each job has a core, which a second BLAS thread would spin on. Without bytecode, each process that a test starts
# would spend seconds compiling NumPy's, Numba's and pandas's Python again.
SIDE_BY_SIDE = {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
CHECKED = {"NUMBA_BOUNDSCHECK": "1"}
AVX2 = {}
if platform.machine().lower() in ("x86_64", "amd64"):
    FEATURES = "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+lzcnt,+popcnt,+sse4.1,+sse4.2,+ssse3,+sse3"
    AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": FEATURES}

# Builds of the kernels besides this CPU's own.
WIDEST = "AVX-512's vectors, with bounds checks"
OTHER_BUILDS = {
    WIDEST: CHECKED | {"FASTMLR_VECTOR_UNIT": "8,32"},
    "AVX2 or NEON, with bounds checks": CHECKED | AVX2,
    "a generic CPU": {"NUMBA_CPU_NAME": "generic"},
}
# The tests that could tell one build from another, and the few of them that compile only the kernels of a fit.
ON_ALL_KERNELS = ["-m", "not process", "--ignore=tests/design", "--ignore=tests/plot"]
ON_FITTING_KERNELS = ["-m", "not process", "tests/kernels", "tests/solve/test_accuracy.py"]

FIT_FROM_INSTALL = """
import sys, fastmlr, fastmlr_kernels
assert all(module.__file__.startswith(sys.argv[1]) for module in (fastmlr, fastmlr_kernels))
print(fastmlr.lm("log(claim_cost) ~ power + region", "examples/motor.csv"))
"""


@nox.session
def checks(session):
    """Lint, types, layers, the tests, installs, and the site. The last two builds test only the kernels of a fit."""
    session.install("--no-compile", "-e", ".[docs,test]")
    jobs = {"Tests, compiled for this CPU": partial(_test, session, {})}
    for name, variables in OTHER_BUILDS.items():
        selection = ON_ALL_KERNELS if name == WIDEST else ON_FITTING_KERNELS
        jobs[f"Tests, compiled for {name}"] = partial(_test, session, variables, *selection)
    jobs["Installs"] = partial(_fit_from_installs, session)
    jobs["Lint, types and layers"] = partial(_lint, session)
    jobs["The manual's site"] = partial(_build_site, session)
    _side_by_side(session, jobs)


@nox.session
def builds(session):
    """The tests of every kernel, on each of the other builds."""
    session.install("-e", ".[test]")
    jobs = {name: partial(_test, session, variables, *ON_ALL_KERNELS) for name, variables in OTHER_BUILDS.items()}
    _side_by_side(session, jobs)


def _side_by_side(session, jobs):
    """Run a job on each core, each in one process, so that no two compile the same kernels. All run, whichever fail."""
    session.env.update(SIDE_BY_SIDE)

    def passes(name):
        start = time.monotonic()
        try:
            output = jobs[name]()
        except CommandFailed:  # nox has shown the output
            return False
        session.log(f"{name}: passed in {time.monotonic() - start:.0f} s\n{output}")
        return True

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        outcomes = dict(zip(jobs, pool.map(passes, jobs), strict=True))
    failed = [name for name in jobs if not outcomes[name]]
    if failed:
        session.error(f"Failed: {'; '.join(failed)}")


def _test(session, variables, *selection):
    arguments = "-q", "-p", "no:cacheprovider", *selection, *session.posargs
    return session.run("pytest", *arguments, env=variables, silent=True)


def _lint(session):
    commands = ["ruff check .", "ruff format --check .", "mypy", "lint-imports"]
    for command in commands:
        session.run(*command.split(), silent=True)
    return ", ".join(commands)


def _fit_from_installs(session):
    """A built wheel, and the git repository, each fit a model without the checkout."""
    root = Path.cwd()
    output = ""
    with tempfile.TemporaryDirectory() as folder:
        session.run("python", "-m", "pip", "wheel", "-q", "--no-deps", "--wheel-dir", folder, ".", silent=True)
        sources = [str(wheel) for wheel in Path(folder).glob("*.whl")]
        if (root / ".git").exists():
            sources.append(f"git+{root.as_uri()}")
        for number, source in enumerate(sources):
            site = str(Path(folder, f"site{number}"))
            session.run("python", "-m", "pip", "install", "-q", "--no-deps", "--target", site, source, silent=True)
            output = session.run("python", "-P", "-c", FIT_FROM_INSTALL, site, env={"PYTHONPATH": site}, silent=True)
    return output


def _build_site(session):
    """A broken link, or a page that the menu lacks, fails the build."""
    return session.run("mkdocs", "build", silent=True)


@nox.session
def docs(session):
    """The manual as a site, in site/."""
    session.install("-e", ".[docs]")
    _build_site(session)


@nox.session
def coverage(session):
    """The lines and branches of the Python layer that no test reaches. Compiled kernels cannot be traced."""
    session.install("-e", ".[test]")
    options = "--cov=fastmlr", "--cov-branch", "--cov-report=term-missing:skip-covered"
    session.run("pytest", "-q", *options, *session.posargs)


@nox.session
def oldest(session):
    """The tests, on the oldest version of each dependency that pyproject.toml allows."""
    project = nox.project.load_toml()["project"]
    requirements = list(project["dependencies"])
    for extra in "plot", "excel", "dask", "sklearn":
        requirements += project["optional-dependencies"][extra]
    session.install("-e", ".[test]", *(requirement.replace(">=", "==") for requirement in requirements))
    session.run("pytest", "-q", "-W", "default", *session.posargs)


@nox.session
def prerelease(session):
    """The tests, on the newest Numba and llvmlite, pre-releases included. Any private name that moved shows first."""
    session.install("-e", ".[test]")
    session.install("--upgrade", "--pre", "numba", "llvmlite")
    session.run("pytest", "-q", "tests/kernels/test_internals.py")
    session.run("pytest", "-q", *session.posargs)


@nox.session
def aarch64(session):
    """Tests of the kernels on an emulated ARM CPU. It needs Linux, micromamba and Debian's qemu-user-static."""
    root = Path(session.create_tmp()).resolve()
    prefix = root / "python"
    site = root / "site"
    if not prefix.exists():
        create = "micromamba", "create", "-qy", "--prefix", prefix, "--platform=linux-aarch64", "-c", "conda-forge"
        packages = "python=3.11", "sysroot_linux-aarch64=2.28"
        session.run(*create, *packages, env={"CONDA_OVERRIDE_GLIBC": "2.28"}, external=True)
    if not site.exists():
        platforms = "--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64"
        wheels = *platforms, "--python-version=3.11", "--only-binary=:all:", f"--target={site}"
        session.install(*wheels, *nox.project.load_toml()["project"]["dependencies"], "hypothesis", "pytest")
    libraries = prefix / "aarch64-conda-linux-gnu" / "sysroot"
    python = "qemu-aarch64-static", "-cpu", "neoverse-n1", "-L", libraries, prefix / "bin" / "python3.11"
    variables = {
        "PYTHONPATH": os.pathsep.join([".", "kernels", str(site)]),
        "NUMBA_CPU_NAME": "neoverse-n1",  # LLVM would read the host's /proc/cpuinfo
        "NUMBA_CPU_FEATURES": "+neon",
    }
    tests = session.posargs or ["tests/solve/test_accuracy.py"]
    session.run(*python, "-m", "pytest", "-q", "-m", "not process", *tests, env=variables, external=True)


@nox.session
def bench(session):
    """The races, and their ratios. A missed target fails it. Pass `-- -k NAME` to choose some."""
    session.install("-e", ".[bench,peers]")
    unset = dict.fromkeys(["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"])  # they would slow the peers
    session.run("pytest", "benchmarks", "-q", "--benchmark-quiet", "-W", "ignore", *session.posargs, env=unset)
