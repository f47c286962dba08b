"""Deletes users from a state directory, whether or not a server is running."""

import time
from collections.abc import Iterable

from shortlist.errors import ShortlistError
from shortlist.parsing.ids import normalize_id
from shortlist.serving.model_copies import ModelCopies
from shortlist.serving.tombstones import add_tombstones
from shortlist.state.directory import StateDirectory
from shortlist.state.protocols import StoreError

FLUSH_WAIT_SECONDS = 1.0  # for workers to write the exposures that they have buffered


def delete_users(state: StateDirectory, user_ids: Iterable[str]) -> tuple[int, int]:
    """Delete `user_ids` from `state`, and return the counts of deleted events and exposures.

    One transaction deletes the events and queues the other steps, so a crash loses none of them.
    """
    store, user_ids = state.store, [*{*map(normalize_id, user_ids)}]
    with ModelCopies(state).lock:
        with store.transaction():
            event_count = store.queue_deletions(user_ids)
            add_tombstones(store, user_ids)
        exposure_count = _run_pending_deletions(state)
    state.purge_deleted_rows()
    return event_count, exposure_count


def resume_deletions(state: StateDirectory) -> None:
    """Complete the deletions in `state` that a crash or an error has interrupted."""
    if state.store.read_pending_deletions():
        with ModelCopies(state).lock:
            if not state.store.read_pending_deletions():  # another caller has completed them
                return
            _run_pending_deletions(state)
        state.purge_deleted_rows()


def _run_pending_deletions(state: StateDirectory) -> int:
    """Run the pending deletions, and return the count of deleted exposures.

    Each step is idempotent, so an interrupted run can be repeated.
    """
    copies, user_ids, exposure_count = ModelCopies(state), state.store.read_pending_deletions(), 0
    try:
        copies.erase_users(user_ids)
    except (ShortlistError, OSError) as error:
        reason = f"the deletion is queued, but a model copy could not be rewritten: {error}"
        raise StoreError(copies.directory, reason) from error
    erased_at = time.time()
    if exposure_log := state.find_exposure_log():
        time.sleep(FLUSH_WAIT_SECONDS)
        exposure_count = exposure_log.delete_users(user_ids, erased_at)
    state.store.clear_pending_deletions()
    return exposure_count
