"""The state directory's copies of models, and the releases that refer to them."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from contextlib import suppress

import structlog
from filelock import FileLock

from shortlist.errors import ShortlistError
from shortlist.parsing.ids import normalize_id
from shortlist.recommender.model import Recommender, load
from shortlist.serving.tombstones import find_deleted_users
from shortlist.state.directory import StateDirectory
from shortlist.state.protocols import StateKey

type Release = dict[str, str]  # the model key of each slot

_RELEASE_KEYS = StateKey.ACTIVE_RELEASE, StateKey.PREVIOUS_RELEASE, StateKey.REJECTED_RELEASE

logger = structlog.get_logger()


def compute_model_key(model: Recommender) -> str:
    """Return the key of `model`. A fit or a catalog edit changes it, and an erasure does not."""
    if model.revision_id is not None:
        return f"{model.revision_id:016x}"
    return hashlib.sha256(f"{model.name} {model.fitted_at}".encode()).hexdigest()[:16]


class ModelCopies:
    """The model copies in `state`, each named by the key of the model that it was taken from.

    A caller that changes a copy or a release must hold `lock`.
    """

    def __init__(self, state: StateDirectory) -> None:
        self._store = state.store
        self.directory, self.lock = state.path / "models", FileLock(state.path / "models.lock")

    def read_releases(self) -> list[Release]:
        """Return the active, the previous and the rejected release. Each may be empty."""
        return [json.loads(self._store.get_value(key, "{}")) for key in _RELEASE_KEYS]

    def write_releases(self, *releases: Release) -> None:
        """Store `releases` in the order of `read_releases`. Omitted releases stay unchanged."""
        for key, release in zip(_RELEASE_KEYS, releases, strict=False):
            self._store.set_value(key, json.dumps(release))

    def load_copy(self, key: str) -> Recommender:
        """Load the copy named `key`."""
        return load(self.directory / key)

    def remove_unused(self) -> None:
        """Remove every copy that is in neither the active nor the previous release."""
        active, previous, _ = self.read_releases()
        keys = [*active.values(), *previous.values()]
        for path in self.directory.glob("*"):
            if path.name not in keys:
                shutil.rmtree(path, ignore_errors=True)
        self._store.retain_erased_indexes(keys)

    def load_or_add_copy(self, key: str, model: Recommender) -> Recommender:
        """Return the copy named `key`. If it is missing or corrupted, create it from `model`.

        A new copy omits the deleted users.
        """
        with suppress(ShortlistError):
            return self.load_copy(key)
        deleted_ids = find_deleted_users(self._store, model)
        copy = model.without_users(deleted_ids)
        copy.recommend()  # a model that cannot serve a request must not be saved
        copy.save(self.directory / key)
        self._record_indexes(key, model, deleted_ids)  # a worker may have loaded an earlier copy
        return copy

    def apply_source_erasures(self, key: str, copy: Recommender, source: Recommender) -> None:
        """Erase from `copy`, named `key`, the users that were erased from its `source` model."""
        copy_ids, source_ids = copy.pipeline.schema.users.texts, source.pipeline.schema.users.texts
        pairs = zip(copy_ids, source_ids, strict=True)
        if user_ids := [normalize_id(text) for text, source_id in pairs if text and not source_id]:
            self.erase_users(user_ids, only_key=key)

    def erase_users(self, user_ids: Sequence[str], *, only_key: str | None = None) -> None:
        """Rewrite each copy that contains one of `user_ids`. This method is idempotent.

        If `only_key` is not None, the users are erased only from the copy with that key. The user
        indexes are recorded first, so that workers can mask those users immediately and load the
        rewritten copies in the background.
        """
        self.remove_unused()
        models, store = self._load_all(), self._store
        ids_by_key = {key: user_ids if only_key in (None, key) else () for key in models}
        with store.transaction():
            revision = store.get_value(StateKey.ERASURE_REVISION) + 1
            store.set_value(StateKey.ERASURE_REVISION, revision)
            for key, model in models.items():
                self._record_indexes(key, model, ids_by_key[key])
        # An interrupted save may have left old files that contain erased users, so also rewrite the
        # copies of every earlier erasure that has not completed.
        stale_keys = dict(store.read_erased_indexes(store.get_value(StateKey.REWRITTEN_REVISION)))
        for key in stale_keys.keys() & models:
            models[key].without_users(ids_by_key[key]).save(self.directory / key)
        if stale_keys:
            store.set_value(StateKey.REWRITTEN_REVISION, revision)

    def _record_indexes(self, key: str, model: Recommender, user_ids: Sequence[str]) -> None:
        users = model.pipeline.schema.users
        user_indexes = [index for user_id in user_ids for index in users.get_all_indexes(user_id)]
        self._store.add_erased_indexes(key, user_indexes)

    def _load_all(self) -> dict[str, Recommender]:
        """Load the copies of the active and the previous release, by key.

        If a previous copy cannot be loaded, it cannot be rewritten, so its release is removed.
        """
        active, previous, _ = self.read_releases()
        models = {key: self.load_copy(key) for key in active.values()}
        try:
            models |= {key: self.load_copy(key) for key in previous.values() if key not in models}
        except ShortlistError as error:
            logger.error("previous model removed", reason=str(error))
            self.write_releases(active, {})
            self.remove_unused()
        return models
