"""The kernel cache, exercised on a small package in a new process for each call."""

import subprocess
import sys

import pytest

CALLER = """\
from qqcover.numerics.kernel import kernel
from toy.callee import add_offset

@kernel
def double(x):
    return 2 * add_offset(x)
"""
CALLEE = """\
from qqcover.numerics.kernel import kernel
from toy import constants

@kernel
def add_offset(x):
    return x + constants.OFFSET
"""
FULL_DISK = """\
import errno, os
def fail(*paths):
    raise OSError(errno.ENOSPC, "No space left on device")
os.replace = fail
"""


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "toy"
    directory.mkdir()
    sources = {"__init__": "", "caller": CALLER, "callee": CALLEE, "constants": "OFFSET = 1\n"}
    for name, source in sources.items():
        (directory / f"{name}.py").write_text(source)
    return directory


def call_kernel(package, setup=""):
    """Return the value of double(1), and whether it was loaded from the cache."""
    code = f"{setup}\nfrom toy.caller import double\nprint(double(1), len(double.stats.cache_hits))"
    process = subprocess.run(
        [sys.executable, "-B", "-c", code], cwd=package.parent, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    value, hit_count = map(int, process.stdout.split())
    assert ("Compiling kernels" in process.stderr) == (hit_count == 0)
    return value, hit_count == 1


def test_cache_is_invalidated_by_a_change_to_a_callee_or_constant(package):
    assert call_kernel(package) == (4, False)
    assert call_kernel(package) == (4, True)
    (package / "callee.py").write_text(CALLEE.replace("x +", "3 * x +"))
    assert call_kernel(package) == (8, False)
    (package / "constants.py").write_text("OFFSET = 2\n")
    assert call_kernel(package) == (10, False)
    assert len(list(package.glob("__pycache__/caller.*.nbc"))) == 1


def test_cache_recovers_from_corrupt_files_and_a_full_disk(package):
    call_kernel(package)
    for pattern, setup in ("*.nbi", ""), ("*.nbc", ""), ("*.nbi", FULL_DISK):
        for file in package.glob(f"__pycache__/{pattern}"):
            file.write_bytes(b"")
        assert call_kernel(package, setup) == (4, False)
        if not setup:
            assert call_kernel(package) == (4, True)
