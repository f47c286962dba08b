"""Shared fixtures and pytest configuration. All data in these tests is synthetic."""

import os
import shlex
import shutil
import sys
from functools import partial

# Test processes share the cores, and idle OpenMP and BLAS threads would spin on them.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")

import pytest
from hypothesis import settings

import shortlist
from shortlist.cli import main
from shortlist.data.synthetic import synthetic_shop
from shortlist.ingestion.options import DataOptions
from shortlist.plugins.contract import read_contract_logs
from tests.support.logs import FAST_FIT_OPTIONS
from tests.support.programs import CHROMIUM, INITDB
from tests.support.workers import start_worker

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure():
    """In CI, fail if an external program is missing, because skipped tests would hide failures."""
    missing = [name for name, path in {"chromium": CHROMIUM, "initdb": INITDB}.items() if not path]
    if missing and os.environ.get("CI") == "true":
        raise pytest.UsageError(f"CI=true requires the missing programs {', '.join(missing)}")


@pytest.fixture(scope="session")
def shop():
    return synthetic_shop(0.3)


@pytest.fixture(scope="session")
def model(shop):
    return shortlist.fit(*shop, horizon="14d", **FAST_FIT_OPTIONS)


@pytest.fixture(scope="session")
def model_directory(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved") / "model"
    model.save(directory)
    return directory


@pytest.fixture(scope="session", params=[0, 1], ids=["temporal-split", "leave-last-3"])
def detailed_log(request):
    """Return a log that every source and feature applies to, once for each kind of split."""
    return read_contract_logs(None, None, None, DataOptions())[request.param]


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path, request):
    """Return a function that runs a command line in a temporary directory.

    The argument MODEL is replaced with the path of the `model_directory` fixture.
    """
    monkeypatch.chdir(tmp_path)

    def run_command_line(line, exit_code=0):
        arguments = [
            str(request.getfixturevalue("model_directory")) if argument == "MODEL" else argument
            for argument in shlex.split(line)
        ]
        monkeypatch.setattr(sys, "argv", ["shortlist", *arguments])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert exit_info.value.code == exit_code, output.err
        return output

    return run_command_line


@pytest.fixture
def create_client(model_directory, tmp_path):
    """Return a function that starts a worker for `model` and returns its client.

    All workers share one state directory.
    """
    shutil.copytree(model_directory, tmp_path / "model")
    return partial(start_worker, model=tmp_path / "model", state=tmp_path / "state")
