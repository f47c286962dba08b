"""The contract of `ExposureStore`, which every backend must satisfy."""

from functools import partial

import pytest

from shortlist import ShortlistError
from shortlist.experiments.design import Experiment
from shortlist.state.exposure_log import SqliteExposureLog
from shortlist.state.protocols import Exposure

# Each factory takes a temporary directory, and returns an empty store.
BACKENDS = {"sqlite": partial(SqliteExposureLog, create=True)}


@pytest.fixture(params=BACKENDS)
def store(request, tmp_path):
    return BACKENDS[request.param](tmp_path)


def make_experiment(name="first", salt="s"):
    return Experiment(name=name, salt=salt, arms={"control": {}, "b": {}}, metric={"name": "m"})


def make_exposure(user_id, time=1.0):
    return Exposure(time=time, user_id=user_id, arm="b", model="m", items=["x"], milliseconds=2.0)


def read_exposures(store, name="first"):
    return [row for batch in store.read_batches(name) for row in batch.to_dicts()]


def test_exposures_are_read_in_order_before_and_after_compaction(store):
    exposures = [make_exposure("a"), make_exposure("b")]
    store.append_exposures("first", exposures[:1])
    store.append_exposures("second", [make_exposure("c")])
    store.compact()
    store.append_exposures("first", exposures[1:])
    assert read_exposures(store) == exposures
    store.compact()
    assert read_exposures(store) == exposures


def test_experiments_with_exposures_are_listed_by_latest_registration(store):
    for name in ("first", "second", "unused", "first"):
        store.register_experiment(make_experiment(name))
    for name in ("first", "second"):
        store.append_exposures(name, [make_exposure("a")])
    assert list(store.read_experiments()) == ["second", "first"]


def test_a_plan_can_change_only_until_its_first_exposure(store):
    store.register_experiment(make_experiment(salt="draft"))
    store.register_experiment(make_experiment())
    store.append_exposures("first", [make_exposure("a")])
    with pytest.raises(ShortlistError, match="salt"):
        store.register_experiment(make_experiment(salt="changed"))
    assert store.read_experiments() == {"first": make_experiment()}


def test_a_deletion_removes_the_user_from_every_experiment(store):
    store.append_exposures("first", [make_exposure("deleted"), make_exposure("kept")])
    store.compact()
    store.append_exposures("second", [make_exposure("deleted")])
    assert store.delete_users(["deleted"], deleted_at=5.0) == 2
    store.purge_deleted_rows()
    assert read_exposures(store) == [make_exposure("kept")]
    assert read_exposures(store, "second") == []


def test_exposures_buffered_before_a_deletion_are_dropped(store):
    store.delete_users(["a"], deleted_at=5.0)
    store.append_exposures("first", [make_exposure("a", time=4.0), make_exposure("a", time=6.0)])
    assert read_exposures(store) == [make_exposure("a", time=6.0)]
