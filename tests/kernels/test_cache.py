"""Compiled kernels are reused until any kernel source changes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shortlist

pytestmark = pytest.mark.slow

KERNEL_IMPORT = "from shortlist.kernels.jit import kernel\n"
CALLEE = KERNEL_IMPORT + "@kernel\ndef get_value():\n    return {}\n"
CALLER = f"""{KERNEL_IMPORT}
from shortlist.constants import OFFSET
from shortlist.kernels.callee import get_value
from shortlist.outside_callee import get_value as get_outside_value

@kernel
def add_values():
    return get_value() + get_outside_value() + OFFSET
"""
SCRIPT = """
from shortlist.kernels.caller import add_values
print(add_values(), len(add_values.stats.cache_hits))
"""


def call_kernel(package, bounds_check="0"):
    """Run the kernel in `package`, and return its result and whether it was a cache hit."""
    environment = os.environ | {"PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": ""}
    environment["NUMBA_BOUNDSCHECK"] = bounds_check
    output = subprocess.check_output([sys.executable, "-B", "-c", SCRIPT], env=environment)
    result, cache_hit_count = map(int, output.split())
    return result, cache_hit_count > 0


@pytest.fixture(scope="module")
def compiled_package(tmp_path_factory):
    """A copy of the package with three more kernels, which have been compiled."""
    package = shutil.copytree(
        Path(shortlist.__file__).parent,
        tmp_path_factory.mktemp("install") / "shortlist",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    (package / "kernels" / "caller.py").write_text(CALLER)
    (package / "kernels" / "callee.py").write_text(CALLEE.format(1))
    (package / "outside_callee.py").write_text(CALLEE.format(1))
    (package / "constants.py").write_text("OFFSET = 1\n")
    assert call_kernel(package) == (3, False)
    return package


@pytest.fixture
def package(compiled_package, tmp_path):
    return shutil.copytree(compiled_package, tmp_path / "shortlist")


def test_an_edit_to_another_module_keeps_the_cache(package):
    (package / "errors.py").write_text((package / "errors.py").read_text() + "# edited\n")
    assert call_kernel(package) == (3, True)


@pytest.mark.parametrize(
    ("file_name", "source"),
    [
        ("kernels/callee.py", "\n" + CALLEE.format(10)),
        ("outside_callee.py", CALLEE.format(10)),
        ("constants.py", "OFFSET = 10\n"),
    ],
    ids=["callee", "callee outside kernels", "constant"],
)
def test_an_upgrade_replaces_the_compiled_caller(file_name, source, package):
    expected_file_count = len(list(package.rglob("*.nb[ic]")))
    (package / file_name).write_text(source)
    assert call_kernel(package) == (12, False)
    assert len(list(package.rglob("*.nb[ic]"))) == expected_file_count


def test_bounds_checked_builds_have_their_own_cache(package):
    assert call_kernel(package, bounds_check="1") == (3, False)
    assert call_kernel(package) == (3, True)
