"""The storage interfaces that each backend implements, and the records that they exchange.

Threads and processes may share a store. A write is atomic, and durable before its method returns.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypedDict

import polars as pl

from shortlist.errors import ShortlistError
from shortlist.experiments.design import Experiment

MAX_LIVE_EVENTS = 2000


class StateKey(StrEnum):
    """Metadata keys. The values are stored, so changing one needs a migration."""

    ACTIVE_RELEASE = "active_release"
    PREVIOUS_RELEASE = "previous_release"  # the rollback target
    REJECTED_RELEASE = "rejected_release"  # the models that a rollback replaced
    SOURCE_DIRECTORIES = "source_directories"
    CATALOG_REVISION = "catalog"
    CATALOG_RESET_REVISION = "catalog_reset"
    CATALOG_FILE_DIGEST = "catalog_file"
    CATALOG_FILE_ROWS = "catalog_file_rows"
    REPLACED_CELLS = "replaced_cells"  # the catalog changes that a rollback restores
    ERASURE_REVISION = "erasure"
    REWRITTEN_REVISION = "rewritten_revision"  # the erasure revision of the model copies on disk
    TOMBSTONE_SALT = "tombstone_key"


class Event(NamedTuple):
    """A posted event. `timestamp` is Unix time in seconds."""

    event_id: str | None
    user_id: str
    item_id: str
    timestamp: float | None
    type: str | None
    rating: float | None
    price: float | None
    quantity: float | None


class LiveEvent(NamedTuple):
    """The fields of a stored event that a request reads. Times are Unix time in seconds."""

    item_id: str
    timestamp: float | None
    type: str | None
    rating: float | None
    arrival_time: float


class RequestState(NamedTuple):
    """The shared state that one request depends on."""

    revisions: tuple[int, int]  # the catalog revision and the erasure revision
    events: list[LiveEvent]  # the newest `MAX_LIVE_EVENTS` non-ignored events, in posting order


class CatalogCell(NamedTuple):
    """One changed value of the item table."""

    item_id: str
    column: str
    text: str
    change_time: float | None  # Unix time in seconds, or None if the cell was stored in format 1


class Exposure(TypedDict):
    """One list that an experiment served. The field names are stored."""

    time: float  # Unix time in seconds
    user_id: str
    arm: str
    model: str
    items: list[str]
    milliseconds: float


class StoreError(ShortlistError):
    """A failure of the store at `path`. The server replies with status 503 and `reason`."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path, self.reason = path, reason


class MetadataStore(Protocol):
    """Releases, revisions and other single values."""

    def transaction(self, *, read_only: bool = False) -> AbstractContextManager[object]:
        """Make this thread's calls atomic. A nested transaction joins the outer one.

        A `read_only` transaction reads one snapshot and blocks no writer.
        """

    def get_value(self, key: StateKey, default: Any = 0) -> Any:
        """Return the value of `key`, or `default` if it has none."""

    def set_value(self, key: StateKey, value: str | int | bytes) -> None:
        """Store `value` under `key`."""


class EventStore(Protocol):
    """Posted events."""

    def add_events(self, events: Sequence[Event]) -> int:
        """Store those `events` whose `event_id` is None or new, and return their count."""

    def read_request_state(self, user_id: str | None = None) -> RequestState:
        """Read the revisions and the events of `user_id` in one round trip.

        If `user_id` is None, the list of events is empty.
        """

    def read_all_events(self) -> pl.DataFrame:
        """Read every event in posting order.

        A timestamp that is null or after the arrival time is replaced with the arrival time.
        """


class CatalogStore(MetadataStore, Protocol):
    """Changes to the item table. Each write increments `StateKey.CATALOG_REVISION`."""

    def add_catalog_changes(
        self, rows: pl.DataFrame, *, reset: bool = False, overwrite: bool = True
    ) -> None:
        """Store the non-null cells of `rows`, which has `item_id` and other string columns.

        `reset` first deletes all earlier changes. Without `overwrite`, a stored cell is kept.
        """

    def replace_catalog_cells(self, cells: Sequence[CatalogCell]) -> None:
        """Overwrite the text of the stored `cells`, which keep their change times."""

    def read_catalog_cells(self) -> list[CatalogCell]:
        """Read every changed cell."""

    def read_catalog_changes(self, after_revision: int) -> list[dict[str, str]]:
        """Read the stored cells, as one row for each item that changed after `after_revision`."""


class DeletionStore(MetadataStore, Protocol):
    """The progress of user deletions."""

    def queue_deletions(self, user_ids: Sequence[str]) -> int:
        """Delete the events of `user_ids`, mark those users pending and return the event count."""

    def read_pending_deletions(self) -> list[str]:
        """Read the ids of the users whose deletion is incomplete."""

    def clear_pending_deletions(self) -> None:
        """Mark every pending deletion as complete."""

    def add_tombstones(self, deletion_times: Mapping[bytes, float]) -> None:
        """Store `deletion_times`, which is keyed by the digest of a user id."""

    def read_tombstones(self) -> dict[bytes, float]:
        """Read the deletion time of each digest."""

    def remove_tombstones(self, digests: Iterable[bytes]) -> None:
        """Delete the tombstones with these `digests`."""

    def add_erased_indexes(self, model_key: str, user_indexes: Iterable[int]) -> None:
        """Record `user_indexes` as erased from `model_key` at the current erasure revision."""

    def read_erased_indexes(self, after_revision: int) -> list[tuple[str, int]]:
        """Read the (model key, user index) pairs that were recorded after `after_revision`."""

    def retain_erased_indexes(self, model_keys: Sequence[str]) -> None:
        """Delete the erased indexes of every model that is not in `model_keys`."""

    def purge_deleted_rows(self, *, wait: bool = True) -> None:
        """Remove the copies of deleted rows that the backend retains for running reads.

        With `wait`, raise `StoreError` if a read outlasts the timeout. Otherwise try only once.
        """


class StateStore(EventStore, CatalogStore, DeletionStore, Protocol):
    """All stores of one backend, which share transactions."""

    def check_integrity(self) -> None:
        """Raise `StoreError` if the stored data is corrupted."""


class ExposureStore(Protocol):
    """The lists that experiments have served."""

    def register_experiment(self, experiment: Experiment) -> None:
        """Record the plan of `experiment`, which cannot change once it has an exposure."""

    def read_experiments(self) -> dict[str, Experiment]:
        """Read the experiments that have exposures, by name, in order of latest registration."""

    def append_exposures(self, experiment_name: str, exposures: Sequence[Exposure]) -> int:
        """Store `exposures` (oldest first) under `experiment_name`, and return the byte count.

        Exposures that precede the last deletion are dropped, as they may belong to a deleted user.
        """

    def compact(self) -> None:
        """Convert the appended exposures to the form that is fastest to read."""

    def read_batches(self, experiment_name: str) -> Iterator[pl.DataFrame]:
        """Read the exposures of `experiment_name` from one snapshot, in batches of bounded size."""

    def delete_users(self, user_ids: Sequence[str], deleted_at: float) -> int:
        """Delete the exposures of `user_ids` as of Unix time `deleted_at`; return their count."""

    def purge_deleted_rows(self, *, wait: bool = True) -> None:
        """Remove retained copies of deleted rows. See `DeletionStore` for `wait`."""
