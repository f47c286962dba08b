"""Records deleted users, so that a reload erases them from any model that still contains them.

A tombstone is a salted hash of a user id. It is dropped once a main model whose fit began after
the deletion is loaded, and no source directory contains that user.
"""

import json
import secrets
import time
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from pathlib import Path

from shortlist.errors import ShortlistError
from shortlist.parsing.ids import normalize_id
from shortlist.recommender.model import Recommender, load
from shortlist.serving.settings import MAIN_SLOT
from shortlist.state.protocols import DeletionStore, StateKey


def add_tombstones(store: DeletionStore, user_ids: Iterable[str]) -> None:
    """Record in `store` that `user_ids` are deleted as of now.

    The caller must hold a transaction.
    """
    salt = store.get_value(StateKey.TOMBSTONE_SALT) or secrets.token_bytes(16)
    store.set_value(StateKey.TOMBSTONE_SALT, salt)
    store.add_tombstones({_hash_id(user_id, salt): time.time() for user_id in user_ids})


def find_deleted_users(store: DeletionStore, model: Recommender) -> list[str]:
    """Return the ids of the users in `model` that have a tombstone in `store`.

    A user whose events in `model` all follow the deletion has a new history, and is omitted.
    """
    schema, events = model.pipeline.schema, model.events
    deletion_times, salt = store.read_tombstones(), store.get_value(StateKey.TOMBSTONE_SALT)
    user_ids = []
    for user_idx, text in enumerate(schema.users.texts if deletion_times else ()):
        user_id = normalize_id(text)
        if user_id and (deleted_at := deletion_times.get(_hash_id(user_id, salt))) is not None:
            times = events.time[events.offsets[user_idx] : events.offsets[user_idx + 1]]
            has_times = schema.has_times and len(times)
            if not has_times or min(times[0], model.fitted_at) <= deleted_at:
                user_ids.append(user_id)
    return user_ids


def prune_tombstones(
    store: DeletionStore, directories: Mapping[str, Path], loaded_models: Mapping[str, Recommender]
) -> int:
    """Drop the tombstones in `store` that no source model needs, and return their count.

    `directories` has the source directory of each served slot. `loaded_models` has the source
    models that the caller has loaded, by slot. Nothing is dropped unless the main model is in
    `loaded_models` and every other source model loads.
    """
    recorded_sources = json.loads(store.get_value(StateKey.SOURCE_DIRECTORIES, "{}"))
    # The source directory of an arm that is no longer served stays recorded while it exists.
    sources = {slot: path for slot, path in recorded_sources.items() if Path(path).exists()}
    sources |= {slot: str(path.absolute()) for slot, path in directories.items()}
    store.set_value(StateKey.SOURCE_DIRECTORIES, json.dumps(sources))
    if MAIN_SLOT not in loaded_models:
        return 0
    fitted_at, salt = loaded_models[MAIN_SLOT].fitted_at, store.get_value(StateKey.TOMBSTONE_SALT)
    digests = {
        digest for digest, deleted_at in store.read_tombstones().items() if deleted_at < fitted_at
    }
    for slot, path in sources.items() if digests else ():
        try:
            model = loaded_models.get(slot) or load(path)
        except ShortlistError, OSError:
            return 0
        digests -= {_hash_id(user_id, salt) for user_id in find_deleted_users(store, model)}
    store.remove_tombstones(digests)
    return len(digests)


def _hash_id(user_id: str, salt: bytes) -> bytes:
    return blake2b(user_id.encode(), digest_size=16, salt=salt).digest()
