"""Which events become the targets of each label window."""

import pytest

from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.splitting.label_windows import WindowSettings, create_label_windows
from tests.support.logs import make_events


def list_target_ids(events, **options):
    """Return the sorted target item ids of each window, newest first."""
    log = read_log(events, options=DataOptions(**options)).log
    return [
        sorted(log.schema.items.texts[index] for index in window.targets.item_idx)
        for window in create_label_windows(log, WindowSettings())
    ]


def test_leave_last_n_windows_leave_each_user_a_history():
    rows = [("long", f"i{day}", day) for day in range(9)] + [("short", "i0", 0), ("short", "i1", 1)]
    assert list_target_ids(make_events(rows), horizon="2")[:2] == [["i7", "i8"], ["i5", "i6"]]


def test_a_global_temporal_split_keeps_equal_timestamps_together():
    rows = [(f"u{index}", f"i{index}", min(index, 6)) for index in range(10)]
    assert list_target_ids(make_events(rows), horizon="20%")[0] == ["i6", "i7", "i8", "i9"]


@pytest.mark.parametrize(
    ("repeats", "expected"), [("allow", ["new", "repeated"]), ("exclude", ["new"])]
)
def test_targets_count_once_and_follow_the_rating_and_repeat_rules(repeats, expected):
    rows = [("u", "repeated", 0, 5), ("u", "old", 1, 1), ("u", "repeated", 20, 5)]
    rows += [("u", "low-rated", 20, 2), ("u", "new", 20, 4), ("u", "new", 21, 4)]
    events = make_events(rows, "rating")
    assert list_target_ids(events, horizon="7d", repeats=repeats, min_rating=4)[0] == expected
