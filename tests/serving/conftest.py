"""Fixtures that start workers inside the test process."""

from functools import partial
from pathlib import Path

import pytest

import shortlist
from tests.support.logs import FAST_FIT_OPTIONS
from tests.support.workers import fit_small_model, start_worker


@pytest.fixture(scope="session")
def small_model(shop):
    return fit_small_model(shop.events)


@pytest.fixture
def create_small_client(small_model, tmp_path, monkeypatch):
    """Return a function that starts a worker for `small_model` and returns its client.

    The `model` and `state` directories are in the working directory.
    """
    monkeypatch.chdir(tmp_path)
    small_model.save("model")
    return partial(start_worker, model=Path("model"), state=Path("state"))


@pytest.fixture(scope="module")
def other_model(shop):
    return shortlist.fit(shop.events.tail(5000), shop.items.drop("launched"), **FAST_FIT_OPTIONS)
