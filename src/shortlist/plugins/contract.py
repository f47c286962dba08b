"""The contract that every source and feature must satisfy, whether built in or from a plugin."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from shortlist.components import Feature, Source
from shortlist.data.log import Log
from shortlist.data.queries import Queries, take_histories
from shortlist.data.synthetic import generate_detailed_shop
from shortlist.errors import ShortlistError
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.io.tables import Table, TableSource
from shortlist.kernels.arrays import Bools, Floats, Ints
from shortlist.kernels.candidates import merge_candidates
from shortlist.kernels.item_filter import ItemFilter
from shortlist.persistence.deserialization import rebuild_state
from shortlist.persistence.model_directory import read_model_directory, write_model_directory
from shortlist.pipeline.updates import apply_item_changes, erase_from_log
from shortlist.plugins.state_search import find_user_data
from shortlist.runtime.plugin_loader import format_plugin_error
from shortlist.runtime.temporary_paths import create_temporary_directory
from shortlist.settings import validate_settings

QUERY_USER_COUNT = 12
ERASED_USER_COUNT = 5
UNWRITTEN_SENTINEL = np.float32(-777.777)


@dataclass(frozen=True)
class ComponentHarness:
    """Fits `component` on `log`, and queries it for an unknown user and the first known users."""

    component: Any  # a `Source` or a `Feature`
    log: Log
    tolerance: float = 1e-5  # a matrix product may round differently in a larger batch

    @cached_property
    def state(self) -> Any:
        """The component's fitted state."""
        return self.component.fit(self.log.fitting_view)

    @cached_property
    def user_idx(self) -> Ints:
        """The users that are queried by default."""
        return np.arange(-1, min(QUERY_USER_COUNT, len(self.log.schema.users)), dtype=np.int32)

    @cached_property
    def values(self) -> Floats:
        """The result of `compute_values` for the fitted state."""
        return self.compute_values(self.state)

    def compute_values(
        self, state: Any, user_idx: Ints | None = None, item_idx: Ints | None = None
    ) -> Floats:
        """Return the component's (columns, users, items) values for `state`.

        `user_idx` defaults to `self.user_idx`, and `item_idx` to all items.
        """
        component, log = self.component, self.log
        user_idx = self.user_idx if user_idx is None else user_idx
        item_idx = np.arange(log.n_items, dtype=np.int32) if item_idx is None else item_idx
        candidates = merge_candidates(np.tile(item_idx, (len(user_idx), 1)), log.n_items)
        if isinstance(component, Source):
            names, fill = ["", *component.extra_columns(log.schema)], component.score
        else:
            names, fill = component.columns(log.schema), component.fill
        _require(0 < len(set(names)) == len(names), "it needs columns with distinct names")
        out = np.full((len(names), len(candidates.item_idx)), UNWRITTEN_SENTINEL)
        fill(state, self._build_queries(user_idx), candidates, out)
        return out.reshape(len(names), len(user_idx), len(item_idx))

    def retrieve_items(self, state: Any, user_idx: Ints, allowed: Bools, k: int) -> Any:
        """Return the `k` items of `allowed` that a source with `state` retrieves for `user_idx`."""
        queries = self._build_queries(user_idx)
        return self.component.retrieve_filtered(state, queries, ItemFilter.from_dense(allowed), k)

    def validate_state(self, state: Any) -> Floats:
        """Check the values and the retrieved items for `state`, and return the values."""
        values = self.compute_values(state)
        _require(UNWRITTEN_SENTINEL not in values, "a cell of `out` was not written")
        _require(not np.isinf(values).any(), "a value is infinite")
        if isinstance(self.component, Source):
            _require(not np.isnan(values).any(), "a source's score is NaN")
            self.retrieve_items(state, self.user_idx, np.ones_like(values[0], np.bool_), 10)
        return values

    def is_close(self, actual: Floats, expected: Floats) -> bool:
        """Return whether `actual` equals `expected` within the tolerance."""
        return np.allclose(actual, expected, self.tolerance, self.tolerance, equal_nan=True)

    def with_added_item(self) -> ComponentHarness:
        """Return a harness whose catalog also lists a copy of an item, with no events."""
        log = self.log
        row = log.catalog.text.head(1).with_columns(item_id=pl.lit("an added item"))
        schema, catalog = apply_item_changes(log.schema, log.catalog, Table(row, "catalog"))
        log = replace(log, schema=schema, catalog=catalog, listed_from=np.zeros(len(schema.items)))
        return replace(self, log=log)

    def _build_queries(self, user_idx: Ints) -> Queries:
        log = self.log
        return Queries(log.schema, user_idx, take_histories(log.events, user_idx), log.cutoff)


def _check_output_values(harness: ComponentHarness) -> None:
    values = harness.validate_state(harness.state)
    _require(len(np.unique(values[0])) > 1, "the first column is constant")


def _check_batch_independence(harness: ComponentHarness) -> None:
    item_idx = np.random.default_rng(0).permutation(harness.log.n_items)[:3].astype(np.int32)
    for index in range(len(harness.user_idx)):
        values = harness.compute_values(harness.state, harness.user_idx[[index]], item_idx)
        is_same = harness.is_close(values[:, 0], harness.values[:, index, item_idx])
        _require(is_same, "a query's values differ between a batch and a single request")


def _check_empty_candidates(harness: ComponentHarness) -> None:
    harness.compute_values(harness.state, item_idx=np.zeros(0, np.int32))


def _check_serialization(harness: ComponentHarness) -> None:
    component, offsets, expected = harness.component, harness.log.events.offsets, harness.values
    # A fit on other events overwrites anything that the first fit kept outside its state.
    component.fit(harness.log.truncate((offsets[:-1] + offsets[1:] + 1) // 2).fitting_view)
    with create_temporary_directory() as directory:
        settings = component.model_dump(mode="json")
        write_model_directory(directory, {"settings": settings, "state": harness.state})
        contents = read_model_directory(directory)
        loaded = validate_settings(type(component), contents["settings"])
        state = rebuild_state(loaded, contents["state"])
        actual = replace(harness, component=loaded).validate_state(state)
    message = "its values differ after loading: keep all that `fit` learns in the returned state"
    _require(harness.is_close(actual, expected), message)


def _check_determinism(harness: ComponentHarness) -> None:
    is_same = harness.is_close(replace(harness).values, harness.values)  # a copy fits again
    _require(is_same, "a second fit gives other values: seed every random number generator")


def _check_added_item(harness: ComponentHarness) -> None:
    extended = harness.with_added_item()
    state = harness.component.restock(harness.state, harness.log.schema, extended.log.schema)
    values = extended.validate_state(state)[..., :-1]
    is_same = np.allclose(values, harness.values, rtol=0.05, atol=0.02, equal_nan=True)
    _require(is_same, "`restock` changed the other items' values")


def _check_erasure(harness: ComponentHarness) -> None:
    log, advice = harness.log.fitting_view, "remove it in `without_users`"
    activity_order = np.argsort(-np.diff(log.events.offsets), kind="stable").astype(np.int32)
    user_idx = activity_order[:ERASED_USER_COUNT]
    original_values = harness.compute_values(harness.state, user_idx)
    erased = replace(harness, log=erase_from_log(harness.log, user_idx))
    state = harness.component.without_users(harness.state, erased.log.fitting_view, user_idx)
    erased.validate_state(state)
    remaining_data = find_user_data(state, log, user_idx)
    _require(remaining_data is None, f"{remaining_data}: {advice}")
    unknown_user_values = erased.compute_values(state, np.full_like(user_idx, -1))
    is_unknown = harness.is_close(erased.compute_values(state, user_idx), unknown_user_values)
    _require(is_unknown, f"its values depend on an erased user's data: {advice}")
    is_same = harness.is_close(harness.compute_values(harness.state, user_idx), original_values)
    _require(is_same, "`without_users` modified its `state` argument: return a copy")


def _check_retrieved_items(harness: ComponentHarness) -> None:
    state, user_idx = harness.state, harness.user_idx
    allowed = np.random.default_rng(0).random((len(user_idx), harness.log.n_items)) < 0.7
    allowed[-1] = False
    for k in (1, 10, 1000):
        lists = harness.retrieve_items(state, user_idx, allowed, k)
        _require((lists >= 0).any(), "it retrieves no item for any query")
        for index, (row, scores) in enumerate(zip(lists, harness.values[0], strict=True)):
            items = row[: (row != -1).sum()]
            _require(-1 not in items, "an item follows the -1 padding")
            _require(len(set(items)) == len(items), "a list has a duplicate item")
            _require(allowed[index, items].all(), "a list has an item that `allowed` excludes")
            [single] = harness.retrieve_items(state, user_idx[[index]], allowed[[index]], k)
            is_tied = harness.tolerance > 0 and harness.is_close(scores[single], scores[row])
            message = "a query's items differ between a batch and a single request"
            _require(is_tied or (single == row).all(), message)


def _check_retrieval_matches_scores(harness: ComponentHarness) -> None:
    scores = harness.values[0]
    lists = harness.retrieve_items(harness.state, harness.user_idx, np.ones_like(scores, bool), 1)
    for row, [item] in zip(scores, lists, strict=True):
        message = "five or more items score higher than the first retrieved item"
        _require(item < 0 or (row > row[item]).sum() < 5, message)


def _check_search_grids(harness: ComponentHarness) -> None:
    source = harness.component
    for name, grid in source.ladders(harness.log.schema).items():
        _require(getattr(source, name) in (None, *grid), f"the grid of {name} lacks its value")
        for value in grid:
            validate_settings(type(source), source.model_dump() | {name: value})


FEATURE_RULES = {
    "writes every cell, with valid and varying values": _check_output_values,
    "is independent of other queries and candidates": _check_batch_independence,
    "accepts an empty candidate set": _check_empty_candidates,
    "gives the same values after saving and loading": _check_serialization,
    "is deterministic": _check_determinism,
    "supports an added item": _check_added_item,
    "retains no data of an erased user": _check_erasure,
}
SOURCE_RULES = FEATURE_RULES | {
    "retrieves distinct allowed items": _check_retrieved_items,
    "retrieves its highest-scoring items": _check_retrieval_matches_scores,
    "has valid search grids": _check_search_grids,
}


def check_contract(
    component: Source[Any] | Feature[Any],
    events: TableSource | None = None,
    items: TableSource | None = None,
    users: TableSource | None = None,
    **options: Any,
) -> None:
    """Raise a `ShortlistError` that lists each rule that `component` violates, if any.

    The tables `events`, `items` and `users` default to a synthetic shop. `options` are the keys of
    the config's `[data]` table.
    """
    logs = read_contract_logs(events, items, users, validate_settings(DataOptions, options))
    results = run_contract_rules(component, logs)
    if violations := [f"{rule}: {error}" for rule, error in results if error]:
        raise ShortlistError("\n".join([f"{component.kind} violates the contract:", *violations]))


def read_contract_logs(
    events: TableSource | None,
    items: TableSource | None,
    users: TableSource | None,
    options: DataOptions,
) -> list[Log]:
    """Read the log of the tables `events`, `items` and `users`, with `options`.

    If `events` is None, return two logs of the synthetic shop: one with a global temporal split and
    one with a leave-last-N split.
    """
    if events is not None:
        return [read_log(events, items, users, options).log]
    tasks = ({"horizon": "14d", "repeats": "allow"}, {"horizon": "3", "repeats": "exclude"})
    shop, targets = generate_detailed_shop(), {"target": "buy", "min_rating": 2}
    return [read_log(*shop, validate_settings(DataOptions, task | targets)).log for task in tasks]


def run_contract_rules(
    component: Source[Any] | Feature[Any], logs: list[Log]
) -> Iterator[tuple[str, str]]:
    """Check `component` on `logs`, and yield each rule with its error message.

    The message is empty if the rule is satisfied.
    """
    harnesses = [ComponentHarness(component, log) for log in logs if component.applies(log.schema)]
    if not harnesses:
        yield "applies to the log", "`applies` returned False: give a log that has what it needs"
        return
    for rule, check in (SOURCE_RULES if isinstance(component, Source) else FEATURE_RULES).items():
        message = ""
        try:
            for harness in harnesses:
                check(harness)
        except ShortlistError as error:
            message = str(error)
        except Exception as error:
            path = Path(inspect.getfile(inspect.unwrap(component.fit)))
            message = format_plugin_error(path, error)
        yield rule, message


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ShortlistError(message)
