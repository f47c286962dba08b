"""User features, computed from the query's history (including live events) and the user table."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from shortlist.components import Feature
from shortlist.data.log import Log
from shortlist.data.queries import Queries
from shortlist.data.schema import Attribute, Schema
from shortlist.data.segments import (
    assign_segments,
    compute_segment_lifts,
    select_segment_attributes,
)
from shortlist.kernels.arrays import Candidates, Floats, Ints, padded, reset_rows
from shortlist.kernels.history_features import (
    HABIT_COLUMNS,
    USER_COLUMNS,
    compute_user_features,
    fill_habit_features,
)
from shortlist.kernels.item_features import gather_cell_values, gather_query_values

MAX_EVENT_TYPES = 16
MAX_ATTRIBUTE_COUNT = 12


class _StatelessFeature(Feature[None]):
    def fit(self, log: Log) -> None:
        """There is no state to fit."""

    def restock(self, state: None, old: Schema, new: Schema) -> None:
        """There is no state to update."""


class UserActivity(_StatelessFeature):
    """Describes the user's activity: event and session counts, idle time, the share of repeats,
    and ratings.
    """

    kind = "user"

    def columns(self, schema: Schema) -> list[str]:
        return [*USER_COLUMNS]

    def fill(self, state: None, queries: Queries, candidates: Candidates, out: Floats) -> None:
        histories, period = queries.histories, queries.schema.task.period
        table = compute_user_features(histories, queries.is_last_occurrence, queries.time, period)
        gather_query_values(table, candidates, out)


class Habit(_StatelessFeature):
    """Describes the user's earlier events with the candidate itself: sessions, counts and time
    gaps, also by event type.
    """

    kind = "habit"

    def applies(self, schema: Schema) -> bool:
        return schema.can_recommend_history_items

    def columns(self, schema: Schema) -> list[str]:
        types = schema.event_types[:MAX_EVENT_TYPES]
        by_type = [f"{name}.{column}" for name in types for column in ("count", "time_since_last")]
        return [*HABIT_COLUMNS, *by_type]

    def fill(self, state: None, queries: Queries, candidates: Candidates, out: Floats) -> None:
        period = queries.schema.task.period
        fill_habit_features(queries.select_counted_events(), queries.time, period, candidates, out)


class SegmentLiftState(NamedTuple):
    """Lifts by segment, and per-user tables whose last row is for an unknown user."""

    lifts: Floats  # (segment count over all attributes, item_count)
    lift_rows: Ints  # (user_count + 1, attribute_count)
    user_values: Floats  # (user_count + 1, coarse_attribute_count)


class UserSegments(Feature[SegmentLiftState]):
    """Gives the user's coarse attributes, and the candidate's lift (the ratio of its observed to
    its expected count of target events) in each of the user's segments.

    A category with many values is given only as a lift. Its value is constant for a user, so the
    ranker would use it to memorize users.
    """

    kind = "segments"

    most_categories: int = Field(
        4, ge=0, description="Maximum distinct values of a category that gets its own column."
    )
    lifts: bool = Field(True, description="Whether the lift columns are included.")
    doubt: float = Field(
        10.0, gt=0, description="Prior event count, which shrinks a segment's lift towards 1."
    )

    def applies(self, schema: Schema) -> bool:
        return bool(select_segment_attributes(schema))

    def columns(self, schema: Schema) -> list[str]:
        attributes = select_segment_attributes(schema)[:MAX_ATTRIBUTE_COUNT]
        coarse_names = [attribute.name for attribute in attributes if self._is_coarse(attribute)]
        return [f"{attribute.name}.lift" for attribute in attributes if self.lifts] + coarse_names

    def fit(self, log: Log) -> SegmentLiftState:
        attributes = select_segment_attributes(log.schema)[:MAX_ATTRIBUTE_COUNT]
        segments = np.stack([*map(assign_segments, attributes)], axis=1)
        half_life = 16 if log.schema.task.horizon.is_global_time_split else np.inf
        lifts = [compute_segment_lifts(log, column, half_life, self.doubt) for column in segments.T]
        first_rows = np.cumsum([0, *map(len, lifts[:-1])])
        coarse_segments = segments[:, [*map(self._is_coarse, attributes)]]
        return SegmentLiftState(
            np.concatenate(lifts, dtype=np.float32),
            (segments + first_rows)[:, : len(lifts) * self.lifts].astype(np.int32),
            np.ascontiguousarray(np.where(coarse_segments, coarse_segments, np.nan), np.float32),
        )

    def restock(self, state: SegmentLiftState, old: Schema, new: Schema) -> SegmentLiftState:
        return state._replace(lifts=padded(state.lifts, len(new.items), 1, axis=1))

    def without_users(self, state: SegmentLiftState, log: Log, user_idx: Ints) -> SegmentLiftState:
        return state._replace(
            lift_rows=reset_rows(state.lift_rows, user_idx),
            user_values=reset_rows(state.user_values, user_idx),
        )

    def fill(
        self, state: SegmentLiftState, queries: Queries, candidates: Candidates, out: Floats
    ) -> None:
        lift_rows = state.lift_rows.take(queries.user_idx, axis=0)
        user_values = state.user_values.take(queries.user_idx, axis=0)
        gather_cell_values(state.lifts, lift_rows, candidates, out)
        gather_query_values(user_values, candidates, out[lift_rows.shape[1] :])

    def _is_coarse(self, attribute: Attribute) -> bool:
        return attribute.kind == "number" or len(attribute.labels) <= self.most_categories
