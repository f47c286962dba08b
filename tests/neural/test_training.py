"""Runs `torch_checks.py` in a process without LightGBM, and reports each check as a test."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

CHECKS_PATH = Path(__file__).with_name("torch_checks.py")
CHECK_NAMES = re.findall(r"^def (check_\w+)", CHECKS_PATH.read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def tracebacks(tmp_path_factory):
    """Map each check's name to the traceback of its failure, or to None if it passed."""
    output_path = tmp_path_factory.mktemp("torch") / "tracebacks.json"
    subprocess.run([sys.executable, "-P", CHECKS_PATH, output_path], check=True)
    return json.loads(output_path.read_text())


@pytest.mark.parametrize("name", CHECK_NAMES)
def test_pytorch_check_passes(name, tracebacks):
    assert tracebacks[name] is None, tracebacks[name]
