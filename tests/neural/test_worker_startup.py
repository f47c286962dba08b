"""The startup order of the worker process, which Windows requires."""

import subprocess
import sys

import pytest

WORKER_SCRIPT = """
import os, sys, threading
from shortlist.neural import worker

def report_state(module_name):
    print(threading.active_count(), os.path.samestat(os.fstat(0), os.stat(os.devnull)))
    sys.exit()

worker.import_module = report_state
worker.main("sequential")
"""


@pytest.mark.slow
def test_the_worker_imports_its_library_before_a_thread_reads_stdin():
    output = subprocess.check_output([sys.executable, "-c", WORKER_SCRIPT], input="", text=True)
    thread_count, is_stdin_detached = output.split()
    assert thread_count == "1"
    assert is_stdin_detached == "True"
