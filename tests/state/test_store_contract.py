"""The contract of `StateStore`, which every backend must satisfy."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import polars as pl
import pytest

from shortlist.state.protocols import MAX_LIVE_EVENTS, Event, StateKey
from shortlist.state.store import SqliteStore

# Each factory takes a temporary directory, and returns a new connection to the same data.
BACKENDS = {"sqlite": partial(SqliteStore, create=True)}


@pytest.fixture(params=BACKENDS)
def connect(request, tmp_path):
    return partial(BACKENDS[request.param], tmp_path)


@pytest.fixture
def store(connect):
    return connect()


def make_event(item_id="item", user_id="user", **fields):
    return Event(None, user_id, item_id, None, None, None, None, None)._replace(**fields)


def read_item_ids(store, user_id="user"):
    return [event.item_id for event in store.read_request_state(user_id).events]


def add_change(store, item_id, *, reset=False, overwrite=True, **cells):
    rows = pl.DataFrame([{"item_id": item_id} | cells]).cast(pl.String)
    store.add_catalog_changes(rows, reset=reset, overwrite=overwrite)


@pytest.mark.parametrize("value", ["text", 7, b"\x00\xff"])
def test_a_value_keeps_its_type_for_another_connection(store, connect, value):
    store.set_value(StateKey.TOMBSTONE_SALT, "overwritten")
    store.set_value(StateKey.TOMBSTONE_SALT, value)
    assert connect().get_value(StateKey.TOMBSTONE_SALT) == value


def test_a_missing_value_gives_the_default(store):
    assert store.get_value(StateKey.ACTIVE_RELEASE, "{}") == "{}"


def test_an_error_rolls_back_nested_transactions(store):
    def write_then_fail():
        with store.transaction():
            store.add_events([make_event()])
            add_change(store, "a", title="A")
            raise RuntimeError

    with pytest.raises(RuntimeError):
        write_then_fail()
    assert store.read_request_state("user") == ((0, 0), [])


def test_a_read_only_transaction_reads_one_snapshot_and_blocks_no_writer(store, connect):
    with store.transaction(read_only=True):
        assert read_item_ids(store) == []
        connect().add_events([make_event()])
        assert read_item_ids(store) == []
    assert read_item_ids(store) == ["item"]


def test_concurrent_writers_lose_no_revision(store):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(add_change, store), map(str, range(20))))
    assert store.get_value(StateKey.CATALOG_REVISION) == 20


def test_an_event_is_a_duplicate_only_if_its_event_id_is_stored(store):
    events = [make_event(), make_event(event_id="e")]
    assert store.add_events(events) == 2
    assert store.add_events(events) == 1


def test_a_request_reads_the_users_newest_events_in_posting_order(store):
    item_ids = [str(number) for number in range(MAX_LIVE_EVENTS + 1)]
    store.add_events([*map(make_event, item_ids), make_event(user_id="other")])
    assert read_item_ids(store) == item_ids[1:]


def test_a_request_reads_each_field_of_an_event(store):
    start_time = time.time()
    store.add_events([make_event(timestamp=5.5, type="buy", rating=4.0)])
    [event] = store.read_request_state("user").events
    assert event[:4] == ("item", 5.5, "buy", 4.0)
    assert event.arrival_time >= start_time


def test_a_request_omits_the_events_that_a_fit_ignores(store):
    refund = make_event("refunded", type="refund", quantity=-1)
    store.add_events([make_event(type="impression"), make_event(quantity=0), refund])
    assert read_item_ids(store) == ["refunded"]
    assert store.read_all_events().height == 3


def test_a_request_with_no_user_reads_only_the_revisions(store):
    store.add_events([make_event()])
    add_change(store, "a", title="A")
    store.set_value(StateKey.ERASURE_REVISION, 7)
    assert store.read_request_state() == ((1, 7), [])


def test_events_with_no_timestamp_get_distinct_increasing_times(store):
    store.add_events([make_event()] * 100)
    timestamps = store.read_all_events()["timestamp"]
    assert timestamps.is_sorted()
    assert timestamps.n_unique() == 100


@pytest.mark.parametrize(("overwrite", "expected_title"), [(True, "new"), (False, "old")])
def test_changes_to_an_item_are_merged(store, overwrite, expected_title):
    add_change(store, "a", title="old", price="1")
    add_change(store, "a", title="new", price=None, color="red", overwrite=overwrite)
    expected = {"item_id": "a", "title": expected_title, "price": "1", "color": "red"}
    assert store.read_catalog_changes(0) == [expected]


def test_changes_are_read_after_a_revision(store):
    add_change(store, "a")
    add_change(store, "b")
    assert store.read_catalog_changes(1) == [{"item_id": "b"}]


def test_a_reset_deletes_earlier_changes_and_records_its_revision(store):
    add_change(store, "a")
    add_change(store, "b", reset=True)
    assert store.read_catalog_changes(0) == [{"item_id": "b"}]
    assert store.get_value(StateKey.CATALOG_RESET_REVISION) == 2


def test_a_replaced_cell_keeps_its_change_time(store):
    add_change(store, "a", title="old")
    [cell] = store.read_catalog_cells()
    store.replace_catalog_cells([cell._replace(text="new", change_time=None)])
    assert store.read_catalog_cells() == [cell._replace(text="new")]
    assert store.read_catalog_changes(1) == [{"item_id": "a", "title": "new"}]


def test_a_queued_deletion_removes_only_that_users_events(store):
    store.add_events([make_event(), make_event(), make_event(user_id="other")])
    assert store.queue_deletions(["user"]) == 2
    store.purge_deleted_rows()
    store.check_integrity()
    assert store.read_all_events()["user_id"].to_list() == ["other"]


def test_a_deletion_is_pending_until_it_is_cleared(store, connect):
    store.queue_deletions(["user"])
    assert connect().read_pending_deletions() == ["user"]
    store.clear_pending_deletions()
    assert store.read_pending_deletions() == []


def test_tombstones_are_replaced_and_removed_by_digest(store):
    store.add_tombstones({b"a": 1.0, b"b": 2.0})
    store.add_tombstones({b"a": 3.0})
    store.remove_tombstones([b"b"])
    assert store.read_tombstones() == {b"a": 3.0}


def test_erased_indexes_are_selected_by_revision_and_model(store):
    for revision, model_key in enumerate(["old", "new"], 1):
        store.set_value(StateKey.ERASURE_REVISION, revision)
        store.add_erased_indexes(model_key, [5, 5])
    assert store.read_erased_indexes(1) == [("new", 5)]
    store.retain_erased_indexes(["old"])
    assert store.read_erased_indexes(0) == [("old", 5)]
