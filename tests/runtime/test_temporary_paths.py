"""SIGTERM leaves no training data or partial output on disk."""

import os
import signal
import subprocess
import sys
from zipfile import ZipFile

import pytest

import shortlist

# Each script sends SIGTERM to itself at the point where its temporary files exist.
PREAMBLE = """
import os, signal, sys
from pathlib import Path
import shortlist
from shortlist.cli import main

def send_sigterm(*args, **kwargs):
    signal.raise_signal(signal.SIGTERM)
"""
SIGTERM_ON_CSV_READ = "import polars; polars.read_csv = send_sigterm\n"
SCRIPTS = {
    "fit of an archive": SIGTERM_ON_CSV_READ + "shortlist.fit('log.zip', preset='fast')",
    "CLI fit of an archive": SIGTERM_ON_CSV_READ
    + "sys.argv[1:] = 'fit log.zip --preset fast --out model'.split(); main()",
    "worker job": """
import numpy, pickle
from shortlist.neural.launcher import run_job
pickle.load = send_sigterm
run_job("hnsw", {"links": 4, "build_breadth": 8}, {"points": numpy.eye(8, dtype="f4")})
""",
    "model save": """
from shortlist.persistence.model_directory import write_model_directory
os.fsync = send_sigterm
write_model_directory(Path("model"), {"events": b"training data"})
""",
    "table output": """
import polars
from shortlist.io.writers import write_frames
def generate_frames():
    yield from [polars.select(user_id=polars.repeat("a", 500_000))] * 3  # full row groups
    send_sigterm()
write_frames(generate_frames(), Path("lists.parquet"))
""",
}


@pytest.fixture
def archive(tmp_path):
    with ZipFile(tmp_path / "log.zip", "w") as zip_file:
        zip_file.writestr("log.csv", "user_id,item_id\na,x\na,y\nb,x\nb,y\n")
    return tmp_path / "log.zip"


def run_script(script, directory):
    """Run `script` with `directory` as both its working directory and its `TMPDIR`.

    Return the exit status, and the names of the files that the script left in `directory`.
    """
    process = subprocess.run(
        [sys.executable, "-c", PREAMBLE + script],
        cwd=directory,
        env=os.environ | {"TMPDIR": str(directory)},
    )
    names = {path.name for path in directory.rglob("*") if path.is_file()}
    return process.returncode, names - {"log.zip", ".lock"}


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_sigterm_leaves_no_temporary_file(name, archive):
    status, remaining_files = run_script(SCRIPTS[name], archive.parent)
    assert status == -signal.SIGTERM
    assert remaining_files == set()


@pytest.mark.slow
def test_a_custom_sigterm_handler_still_runs(archive):
    script = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))\n"
    status, remaining_files = run_script(script + SCRIPTS["fit of an archive"], archive.parent)
    assert status == 7
    assert remaining_files == set()


def test_the_default_sigterm_action_is_restored(archive):
    expected = signal.getsignal(signal.SIGTERM)
    shortlist.check(archive, preset="fast")
    assert signal.getsignal(signal.SIGTERM) == expected
