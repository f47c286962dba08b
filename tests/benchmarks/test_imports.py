"""Every benchmark module can be imported. The benchmarks are too slow to run in CI."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_every_benchmark_imports():
    # peer_systems runs in a separate environment.
    module_names = {path.stem for path in (ROOT / "benchmarks").glob("*.py")} - {"peer_systems"}
    script = "".join(f"import benchmarks.{name}\n" for name in sorted(module_names))
    # A subprocess isolates FAISS's OpenMP runtime from LightGBM's in this process.
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
