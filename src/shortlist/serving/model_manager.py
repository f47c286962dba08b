"""One worker's view of the shared state: the active models, with the catalog changes applied."""

import asyncio
import hashlib
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl
import structlog

from shortlist.data.catalog import AVAILABLE
from shortlist.errors import ShortlistError
from shortlist.io.tables import Table, read_table
from shortlist.recommender.model import Recommender
from shortlist.recommender.request import Request
from shortlist.serving.catalog_changes import apply_catalog_file, is_file_applied
from shortlist.serving.experiment_runner import ExperimentRunner
from shortlist.serving.model_copies import Release
from shortlist.serving.model_registry import ModelRegistry
from shortlist.serving.settings import MAIN_SLOT, ServerSettings
from shortlist.state.directory import StateDirectory
from shortlist.state.protocols import StateKey, StoreError

logger = structlog.get_logger()


class _LoadedRelease(NamedTuple):
    release: Release
    rewritten_revision: int  # the erasure revision of the copies when they were loaded
    base_models: dict[str, Recommender]  # by slot, as loaded
    models: dict[str, Recommender]  # by slot, with the catalog changes applied
    revisions: tuple[int, int] = (0, 0)  # the applied catalog and erasure revisions


class ModelManager:
    """Loads the active release for `settings`, and keeps it in sync with the store."""

    def __init__(self, settings: ServerSettings) -> None:
        self.settings, self.state = settings, StateDirectory(settings.state)
        self._store, self.registry = self.state.store, ModelRegistry(settings, self.state)
        experiment = settings.experiment
        self.experiment_runner = ExperimentRunner(experiment, self.state) if experiment else None
        self._swap_lock, self._load_lock = threading.Lock(), threading.Lock()
        # Requests that wait for a rebuild must not occupy the threads that store events.
        self._sync_executor = ThreadPoolExecutor(1)
        self._file_versions: dict[Path, object] = {}
        self._warmed_kinds: set[str] = set()
        self._loaded = self._load_release()

    def get_model(self) -> Recommender:
        """Return the main model without blocking. It may lack the newest changes."""
        return self._loaded.models[MAIN_SLOT]

    async def wait_for_model(
        self, revisions: tuple[int, int], slot: str = MAIN_SLOT
    ) -> Recommender:
        """Return the model in `slot` as of `revisions` or later. A rebuild runs in a thread."""
        loaded = self._loaded  # read once, as a reload may swap in one with older revisions
        if revisions == loaded.revisions:
            return loaded.models[slot]
        return await asyncio.wrap_future(self._sync_executor.submit(self.sync_model, slot))

    def sync_model(self, slot: str = MAIN_SLOT) -> Recommender:
        """Return the model in `slot`, with every acknowledged catalog change and deletion.

        This method blocks during a rebuild, so the event loop must use `wait_for_model`.
        """
        loaded, revisions = self._loaded, self._store.read_request_state().revisions
        if revisions != loaded.revisions:
            # A deletion records no indexes for a model that is no longer retained.
            if revisions[1] != loaded.revisions[1] and not self._is_active(loaded):
                self.poll_release()
            with self._swap_lock:
                loaded = self._loaded = self._apply_changes(self._loaded)
        return loaded.models[slot]

    def get_poll_functions(self) -> list[Callable[[], None]]:
        """Return the functions that a worker must call periodically to detect changes."""
        polls = [self.poll_release, self.poll_catalog_file]
        if (runner := self.experiment_runner) and (path := self.settings.experiment_file):
            polls.append(partial(self._poll_file, path, runner.update_traffic))
        return polls

    def poll_release(self) -> None:
        """Load new or rewritten model copies. The old copies serve requests during the load."""
        with self._load_lock:
            rewritten_revision = self._store.get_value(StateKey.REWRITTEN_REVISION)
            loaded = self._loaded
            if rewritten_revision != loaded.rewritten_revision or not self._is_active(loaded):
                loaded = self._load_release()
                with self._swap_lock:
                    self._loaded = loaded
                logger.info("model changed", model=self.get_model().name)

    def poll_catalog_file(self) -> None:
        """Store the rows of the `--catalog` file, if there is one and it has changed."""
        if self.settings.catalog:
            self._poll_file(self.settings.catalog, self._apply_catalog_file)

    def _is_active(self, loaded: _LoadedRelease) -> bool:
        return loaded.release == self.registry.copies.read_releases()[0]

    def _poll_file(self, path: Path, apply_file: Callable[[Path], None]) -> None:
        """Call `apply_file` with `path` if the file has changed since the last call.

        An invalid file is not retried until it changes. Other failures, such as a locked store, are
        retried at the next call.
        """
        stat = path.stat()
        version = stat.st_ino, stat.st_mtime_ns, stat.st_size
        if version != self._file_versions.get(path):
            try:
                apply_file(path)
            except ShortlistError as error:
                if not isinstance(error, StoreError):
                    self._file_versions[path] = version
                raise
            self._file_versions[path] = version

    def _apply_catalog_file(self, path: Path) -> None:
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        if not is_file_applied(self._store, digest):
            rows = self.sync_model().pipeline.catalog.validate_changes(read_table(path, "catalog"))
            apply_catalog_file(self._store, digest, rows)

    def _load_release(self) -> _LoadedRelease:
        release = self.registry.copies.read_releases()[0]
        rewritten_revision = self._store.get_value(StateKey.REWRITTEN_REVISION)
        models = self.registry.load_release(release)
        loaded = self._apply_changes(_LoadedRelease(release, rewritten_revision, models, models))
        for model in loaded.models.values():
            self._load_kernels(model)
        return loaded

    def _apply_changes(self, loaded: _LoadedRelease) -> _LoadedRelease:
        """Return `loaded` with the newer catalog changes and deletions, and with warm caches."""
        store, models = self._store, loaded.models
        applied_revision, masked_revision = loaded.revisions
        with store.transaction(read_only=True):
            revisions = store.read_request_state().revisions
            erased_indexes = store.read_erased_indexes(masked_revision)
            if not self._is_active(loaded):  # so that `sync_model` loads the active release
                revisions = revisions[0], masked_revision
            if store.get_value(StateKey.CATALOG_RESET_REVISION) > applied_revision:
                models, applied_revision = loaded.base_models, 0
            rows = store.read_catalog_changes(applied_revision)
        for slot, model in loaded.base_models.items():
            # Masking hides the users from every derived model until the rewritten copy is loaded.
            model.pipeline.schema.users.erase_in_place(
                user_idx for key, user_idx in erased_indexes if key == loaded.release[slot]
            )
        if rows:
            models = {slot: _apply_catalog_rows(model, rows) for slot, model in models.items()}
        for slot, scenario in self.settings.arm_scenarios.values():
            models[slot].execute(Request(), scenario)
            models[slot].pipeline.catalog.titles  # noqa: B018  (built on first use)
        return loaded._replace(models=models, revisions=revisions)

    def _load_kernels(self, model: Recommender) -> None:
        """Load or compile every kernel that a request or a catalog change can reach."""
        schema, config = model.pipeline.schema, model.pipeline.config
        cap = {column.name: 1 for column in model.pipeline.catalog.columns[:1]}
        history = [*map(schema.items.get_id, range(min(2, len(schema.items))))]
        model.recommend(
            schema.users.get_id(0), history=history, diversity=0.5, cap=cap, explain=True
        )
        model.recommend(only=history, history=[{"item_id": history[0], "type": "dislike"}])
        with suppress(ShortlistError):  # the model may have no item-to-item source
            model.similar(history[0])
        # Adding an item rebuilds the item tables, so it is done only for new component kinds.
        kinds = {part.kind for part in (*config.sources.values(), *config.features.values())}
        if not kinds <= self._warmed_kinds:
            model.with_catalog(pl.DataFrame({"item_id": [secrets.token_hex()]}))
            self._warmed_kinds |= kinds


def _apply_catalog_rows(model: Recommender, rows: list[dict[str, str]]) -> Recommender:
    catalog = model.pipeline.catalog
    changes = catalog.create_change_table(rows).frame
    # The changes may have been validated by an earlier model, with columns that `model` lacks.
    for name in set(changes.columns) - {"item_id", AVAILABLE}:
        try:
            catalog.validate_changes(Table(changes.select("item_id", name), "catalog"))
        except ShortlistError as error:
            logger.warning("catalog changes ignored", reason=str(error))
            changes = changes.drop(name)
    return model.with_catalog(changes)
