"""Publishes and rolls back releases. The server uses its own copies, which a fit cannot change."""

from contextlib import suppress
from pathlib import Path

import structlog

from shortlist.errors import ShortlistError
from shortlist.persistence.model_directory import read_model_checksum
from shortlist.recommender.model import Recommender, load
from shortlist.serving.catalog_changes import adopt_table_changes, revert_table_changes
from shortlist.serving.model_copies import ModelCopies, Release, compute_model_key
from shortlist.serving.settings import ServerSettings
from shortlist.serving.tombstones import prune_tombstones
from shortlist.state.directory import StateDirectory
from shortlist.state.protocols import StateKey, StoreError

logger = structlog.get_logger()


class ModelRegistry:
    """Manages the releases in `state` of the models that `settings` name.

    The main model and the models of an experiment's arms change atomically.
    """

    def __init__(self, settings: ServerSettings, state: StateDirectory) -> None:
        self._settings, self._store, self.copies = settings, state.store, ModelCopies(state)

    def load_release(self, release: Release) -> dict[str, Recommender]:
        """Load the model of each served slot from `release`."""
        slots = self._settings.model_directories.keys()
        if missing_slots := slots - release.keys():
            raise ShortlistError(f"the release has no model for {min(missing_slots)}")
        return {
            slot: self._plan_scenarios(slot, self.copies.load_copy(release[slot])) for slot in slots
        }

    def publish(self, *, at_startup: bool = False) -> None:
        """Activate the models in the source directories, after a test request to each new model.

        With `at_startup`, a slot keeps its active model if the source model is invalid or was
        rolled back.
        """
        copies, directories = self.copies, self._settings.model_directories
        with copies.lock:
            active, _, rejected = copies.read_releases()
            rejected = rejected if at_startup else {}
            release, sources, loaded_copies = {}, {}, {}
            for slot, directory in directories.items():
                may_keep_active = at_startup and slot in active
                try:
                    source = _load_stable_version(directory)
                    key = compute_model_key(source)
                    if not may_keep_active or key != rejected.get(slot):
                        self._plan_scenarios(slot, source)
                        loaded_copies[slot] = copies.load_or_add_copy(key, source)
                        sources[slot], release[slot] = source, key
                except ShortlistError as error:
                    if not may_keep_active:
                        raise
                    logger.error("model refused", reason=str(error))
                release[slot] = release.get(slot) or active[slot]
            self._activate(active, release, rejected, loaded_copies)
            copies.remove_unused()
            for slot, source in sources.items():
                copies.apply_source_erasures(release[slot], loaded_copies[slot], source)
            if prune_tombstones(self._store, directories, sources):
                with suppress(StoreError):  # a long read must not fail a reload that took effect
                    self._store.purge_deleted_rows()

    def roll_back(self) -> None:
        """Check that the previous release loads, and activate it."""
        copies = self.copies
        with copies.lock:
            active, previous, _ = copies.read_releases()
            if not previous:
                raise ShortlistError("there is no earlier model to roll back to")
            restored = active | previous
            self.load_release(restored)
            with self._store.transaction():
                revert_table_changes(self._store)
                copies.write_releases(restored, {}, dict(active.items() - restored.items()))

    def _activate(
        self, active: Release, release: Release, rejected: Release, models: dict[str, Recommender]
    ) -> None:
        """Replace `active` with `release`. `models` has the new model of each changed slot.

        `rejected` has the models that a rollback replaced. Its entries for changed slots are
        dropped.
        """
        changed_slots = [slot for slot, key in release.items() if active.get(slot, key) != key]
        if not changed_slots:
            self.copies.write_releases(release)  # an arm may have been added or removed
            return
        model_pairs = []
        if self._store.get_value(StateKey.CATALOG_REVISION):
            for slot in reversed(changed_slots):  # the main model is last, and takes precedence
                # A corrupted copy must not prevent the reload that replaces it.
                with suppress(ShortlistError):
                    model_pairs.append((self.copies.load_copy(active[slot]), models[slot]))
        rejected = {
            slot: key for slot, key in rejected.items() if release.get(slot) == active.get(slot)
        }
        with self._store.transaction():
            adopt_table_changes(self._store, model_pairs)
            self.copies.write_releases(release, active, rejected)

    def _plan_scenarios(self, slot: str, model: Recommender) -> Recommender:
        """Return `model`, or raise if it lacks a source that an arm of `slot` serves."""
        for arm_slot, scenario in self._settings.arm_scenarios.values():
            if arm_slot == slot:
                model.get_executor(scenario)
        return model


def _load_stable_version(directory: Path) -> Recommender:
    """Load the model in `directory`, and retry if it was saved again during the load.

    The key of a format 1 or 2 model is its checksum, which must match the loaded files.
    """
    while True:
        checksum, model = read_model_checksum(directory), load(directory)
        if read_model_checksum(directory) == checksum:
            return model
