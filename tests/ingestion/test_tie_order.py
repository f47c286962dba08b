"""`--ties shuffle` orders events by a hash that no library version can change."""

from hashlib import blake2s

from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from tests.support.logs import make_events


def hash_text(text, salt):
    return int.from_bytes(blake2s(text.encode(), salt=salt).digest()[:8])


def test_shuffled_ties_follow_the_blake2s_hashes_of_the_ids():
    item_ids = [*map(str, range(20))]
    events = make_events((user_id, item_id, 0) for user_id in "ab" for item_id in item_ids)
    log = read_log(events, options=DataOptions(ties="shuffle")).log
    expected = []
    for user_id in log.schema.users.texts:
        keys = {
            item_id: (hash_text(user_id, b"user") | 1) * hash_text(item_id, b"item") % 2**64
            for item_id in item_ids
        }
        expected += sorted(keys, key=keys.get)
    assert [log.schema.items.texts[idx] for idx in log.events.item_idx] == expected
