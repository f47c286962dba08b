"""The fitted `Recommender`, and `load`, which reads it from a model directory."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from shortlist.data.catalog import Catalog
from shortlist.data.queries import Queries, slice_history
from shortlist.data.schema import Schema
from shortlist.errors import ShortlistError
from shortlist.io.tables import TableSource, read_table
from shortlist.kernels.arrays import Histories
from shortlist.persistence.deserialization import rebuild, rebuild_state
from shortlist.persistence.model_directory import read_model_directory, write_model_directory
from shortlist.pipeline.config import Config
from shortlist.pipeline.executor import Executor
from shortlist.pipeline.pipeline import CatalogSnapshot, Pipeline
from shortlist.pipeline.updates import apply_item_changes, erase_users, update_catalog
from shortlist.ranking.ranker import Ranker
from shortlist.recommender.batch import BatchJob, deduplicate_ids, iterate_in_new_context
from shortlist.recommender.catalog_index import CatalogIndex
from shortlist.recommender.execution import execute_request
from shortlist.recommender.explanations import Explanation
from shortlist.recommender.history import HistoryEntry, append_history, parse_history
from shortlist.recommender.request import (
    Request,
    find_indexes,
    parse_request,
    resolve_candidates,
    resolve_controls,
)
from shortlist.recommender.scenarios import CALLER_LIST, FOR_YOU, SIMILAR, create_scenario
from shortlist.recommender.summary import Summary
from shortlist.settings import validate_settings

_METADATA_KEYS = ("name", "fitted_at", "revision_id", "read_plan")


class Recommendation(NamedTuple):
    """One recommended item. `why` is None unless explanations were requested."""

    item_id: str
    score: float
    why: Explanation | None = None


class Recommendations(list[Recommendation]):
    """The recommended items for one request, in rank order."""

    model: str
    fallback: bool  # whether the result is a fallback, because no usable event was available
    unknown_items: list[str]
    seconds: dict[str, float]  # the duration of each stage


@dataclass(frozen=True, repr=False, eq=False)
class Recommender:
    """The result of `shortlist.fit` or `shortlist.load`. It is thread-safe.

    In every method, `k` is the maximum list length, and `controls` are the fields of `Controls`:
    `exclude`, `only`, `where`, `diversity`, `cap` and `explain`.
    """

    pipeline: Pipeline
    ranker: Ranker
    events: Histories
    summary: Summary
    name: str
    fitted_at: float  # when the fit began, in seconds since 1970
    # A 64-bit id that distinguishes catalog updates of one fit. `without_users` and `save` keep it.
    revision_id: int | None = None
    read_plan: dict[str, Any] | None = None  # how the input tables were read, as JSON values

    @property
    def user_ids(self) -> list[str]:
        """The sorted ids of all users in the log or the user table."""
        return sorted(filter(None, self.pipeline.schema.users.texts))

    def recommend(
        self,
        user_id: str | int | None = None,
        k: int = 10,
        *,
        history: Iterable[HistoryEntry] | None = None,
        **controls: Any,
    ) -> Recommendations:
        """Return the top `k` items for `user_id`, for `history`, or for both.

        `history` is oldest first, and follows the user's stored events. An entry is an item id, or
        a mapping with `item_id` and optionally `timestamp`, `type` and `rating`. If `user_id` is
        None, the user is anonymous.
        """
        request = parse_request(k, controls)
        events = None if history is None else parse_history(history, self.pipeline.schema)
        return self.execute(Request(user_id, request.k, request.controls, events))

    def recommend_many(
        self,
        user_ids: Iterable[str | int],
        k: int = 10,
        *,
        progress: bool = False,
        ray: str | None = None,
        **controls: Any,
    ) -> pl.DataFrame:
        """Return `user_id`, `item_id`, `rank` and `score` for the distinct `user_ids`, in order.

        `progress` enables progress logging. `ray` is the address of a Ray cluster, `local`, or None
        to run in this process.
        """
        batches = self.recommend_batches(user_ids, k, progress=progress, ray=ray, **controls)
        return pl.concat(batches, rechunk=True)

    def recommend_batches(
        self,
        user_ids: Iterable[str | int],
        k: int = 10,
        *,
        progress: bool = False,
        ray: str | None = None,
        **controls: Any,
    ) -> Iterator[pl.DataFrame]:
        """Like `recommend_many`, but yield frames lazily, to bound memory.

        A user's rows are never split across frames.
        """
        request = resolve_controls(self._catalog_index, parse_request(k, controls))
        distinct_ids = deduplicate_ids(user_ids, self.pipeline.schema.users.resolve_id)
        job = BatchJob(self.get_executor(FOR_YOU), request, self.events)
        return iterate_in_new_context(job.generate_frames(distinct_ids, progress, ray))

    def similar(self, item_id: str | int, k: int = 10, **controls: Any) -> Recommendations:
        """Return the `k` items most similar to `item_id`, by the item-to-item sources."""
        return self.find_similar(item_id, parse_request(k, controls))

    def find_similar(self, item_id: str | int, request: Request) -> Recommendations:
        """Like `similar` for `item_id`, with the `k` and controls of a validated `request`."""
        if item_id not in (items := self.pipeline.schema.items):
            raise ShortlistError(f"item {item_id!r:.60} is in neither the log nor the item table")
        result = self.execute(request._replace(history=[items.resolve_id(item_id)]), SIMILAR)
        result.fallback = not any(entry.score for entry in result)
        return result

    def execute(self, request: Request, scenario: str = FOR_YOU) -> Recommendations:
        """Return the recommendations for a validated `request` in the named `scenario`."""
        executor, pipeline = self.get_executor(scenario), self.pipeline
        resolve = resolve_candidates if scenario == CALLER_LIST else resolve_controls
        resolved, start_time = resolve(self._catalog_index, request), perf_counter()
        schema, cutoff = pipeline.schema, pipeline.snapshot.cutoff
        user_idx = -1 if request.user_id is None else schema.users.get_index(request.user_id)
        events, unknown_ids = slice_history(self.events, user_idx), list[str]()
        if request.history:
            events, unknown_ids = append_history(events, request.history, schema, cutoff)
        queries = Queries(schema, np.array([user_idx], np.int32), events, cutoff)
        history_seconds = perf_counter() - start_time
        items, scores, explanations, timings = execute_request(executor, resolved, queries)
        get_id, remaining_explanations = resolved.items.get_id, iter(explanations)
        result = Recommendations(
            Recommendation(get_id(index), score, next(remaining_explanations, None))
            for index, score in zip(items[0].tolist(), scores[0].tolist(), strict=True)
            if index >= 0
        )
        recent_events = queries.take_recent(pipeline.config.training.lookback).histories
        result.model = self.name
        result.fallback = not len(recent_events.item_idx) and queries.rejections is None
        result.unknown_items = [*dict.fromkeys([*unknown_ids, *resolved.unknown_items])]
        result.seconds = {"history": history_seconds} | timings
        return result

    def get_executor(self, scenario: str) -> Executor:
        """Return the executor of `scenario`, which is planned once for each model."""
        if scenario not in (executors := self._executors):
            definition = create_scenario(scenario, self.pipeline, self.ranker)
            executors[scenario] = Executor(self.pipeline, definition)
        return executors[scenario]

    def with_catalog(self, changes: TableSource) -> Recommender:
        """Return a model in which the rows of `changes` update or extend the item table."""
        pipeline, table = self.pipeline, read_table(changes, "catalog")
        schema, catalog = apply_item_changes(pipeline.schema, pipeline.catalog, table)
        pipeline = update_catalog(pipeline, schema, catalog)
        return replace(self, pipeline=pipeline, revision_id=secrets.randbits(64))

    def without_users(self, user_ids: Iterable[str | int]) -> Recommender:
        """Return a model that holds no id, attribute, event or per-user state of `user_ids`.

        Aggregate weights keep their contribution until the next fit. Unknown ids are ignored.
        """
        user_idx = find_indexes(self.pipeline.schema.users, deduplicate_ids(user_ids))
        if not len(user_idx):
            return self
        pipeline, events = erase_users(self.pipeline, self.events, user_idx)
        return replace(self, pipeline=pipeline, events=events)

    def save(self, directory: str | os.PathLike[str]) -> None:
        """Write the model to `directory`, atomically replacing an earlier model there."""
        pipeline = self.pipeline
        contents = {key: getattr(self, key) for key in _METADATA_KEYS} | {
            "config": pipeline.config.model_dump(),
            "summary": self.summary,
            "schema": pipeline.schema,
            "catalog": pipeline.catalog,
            "snapshot": pipeline.snapshot,
            "events": self.events,
            "sources": pipeline.source_states,
            "features": pipeline.feature_states,
            "ranker": self.ranker,
        }
        write_model_directory(Path(directory), contents)

    def __repr__(self) -> str:
        schema = self.pipeline.schema
        size = f"{len(schema.users):,} users, {len(schema.items):,} items"
        return f"<Recommender {self.name}: {size}, horizon {schema.task.horizon}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_executors"}

    @cached_property
    def _executors(self) -> dict[str, Executor]:
        return {}

    @cached_property
    def _catalog_index(self) -> CatalogIndex:
        return CatalogIndex(self.pipeline)


def compute_model_name(pipeline: Pipeline, ranker: Ranker, events: Histories) -> str:
    """Return the cutoff date and a hash of `pipeline`, `ranker` and `events`."""
    schema, catalog, digest = pipeline.schema, pipeline.catalog, hashlib.sha256()
    digest.update(pipeline.config.model_dump_json().encode() + (ranker.lightgbm_text or b""))
    digest.update(json.dumps([schema.users.texts, schema.items.texts]).encode())
    digest.update(catalog.text.write_csv().encode())
    for array in (*events, catalog.available):
        digest.update(array.data)
    date = np.datetime64(int(pipeline.snapshot.cutoff), "s").astype("M8[D]")
    return f"{date if schema.has_times else 'model'}-{digest.hexdigest()[:8]}"


def load(directory: str | os.PathLike[str], *, threads: int | None = None) -> Recommender:
    """Load the model in `directory`, after verifying the checksum of every file.

    `threads` limits the threads for batch recommendations. None means all cores.
    """
    contents = read_model_directory(Path(directory))
    try:
        config = validate_settings(Config, contents["config"] | {"threads": threads})
    except ShortlistError as error:
        raise ShortlistError(f"{directory}: {error}") from error
    schema, catalog = rebuild(contents["schema"], Schema), rebuild(contents["catalog"], Catalog)
    snapshot = rebuild(contents["snapshot"], CatalogSnapshot)
    stored = Pipeline(schema, catalog, config, snapshot, contents["sources"], contents["features"])
    pipeline, ranker = stored.map_states(rebuild_state), rebuild(contents["ranker"], Ranker)
    if ranker.columns != pipeline.columns:
        raise ShortlistError(
            f"{directory}: its ranker was trained on other features than its components now "
            "compute: fit again"
        )
    events, summary = rebuild(contents["events"], Histories), rebuild(contents["summary"], Summary)
    metadata = {key: contents[key] for key in _METADATA_KEYS}
    model = Recommender(pipeline, ranker, events, summary, **metadata)
    model.get_executor(FOR_YOU)
    return model
