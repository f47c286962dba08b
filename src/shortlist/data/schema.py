"""The metadata of a log, all of which a model stores."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np

from shortlist.data.feedback import (
    DISLIKE_TYPE_IDX,
    NON_POSITIVE_CATEGORIES,
    REMOVAL_TYPE_IDX,
    REVERSAL_TYPE_IDX,
    categorize_type,
    encode_negative_type,
)
from shortlist.data.task import Task
from shortlist.data.vocabulary import Vocabulary
from shortlist.kernels.arrays import CsrMatrix, Doubles, Floats
from shortlist.kernels.feedback import REMOVAL_WEIGHT

AttributeKind = Literal["category", "list", "number", "date", "text"]
ALL_ATTRIBUTE_KINDS: tuple[AttributeKind, ...] = get_args(AttributeKind)


class Column(NamedTuple):
    """How a side table's column is read."""

    name: str
    kind: AttributeKind
    separator: str = ""  # between the entries of a list


@dataclass(frozen=True)
class Attribute:
    """A column of the item or user table, with a row for every index."""

    name: str
    kind: AttributeKind
    labels: list[str]  # categories, list entries, words, or the lower edges of a number's bins
    tokens: CsrMatrix  # each row's labels
    numbers: Doubles | None  # for a number or a date (in seconds); NaN where missing


@dataclass(frozen=True)
class Schema:
    """The task, ids, attributes and event types of a log."""

    task: Task
    users: Vocabulary
    items: Vocabulary
    user_attributes: list[Attribute]
    item_attributes: list[Attribute]
    event_types: list[str]  # empty where the log has no types
    target_types: list[str]
    measures: list[str]  # which of rating, price and quantity the events have
    has_times: bool
    negative_types: list[str] = field(default_factory=list)
    ignored_types: list[str] = field(default_factory=list)  # such as impressions
    # The names of the attributes that define user segments, or None to select them from the data.
    # They are stored when users are erased, because an erasure could change the selection.
    segment_columns: list[str] | None = None

    @cached_property
    def negative_weights(self) -> Floats:
        """The number of same-item target events that a negative event cancels, by type index."""
        weights = np.zeros(DISLIKE_TYPE_IDX + 1, np.float32)
        weights[REVERSAL_TYPE_IDX], weights[DISLIKE_TYPE_IDX] = 1, np.inf
        has_purchases = any(categorize_type(name) == "purchase" for name in self.target_types)
        weights[REMOVAL_TYPE_IDX] = REMOVAL_WEIGHT if has_purchases or not self.event_types else 1
        for name in self.negative_types:
            weights[self.event_types.index(name)] = weights[encode_negative_type(name)]
        return weights

    @cached_property
    def default_type_idx(self) -> int:
        """The type index of a live event that has no type.

        Positive types are preferred, because model formats 1 and 2 allow a dislike as a target.
        """
        names = sorted(
            self.target_types, key=lambda name: categorize_type(name) in NON_POSITIVE_CATEGORIES
        )
        return self.event_types.index(names[0]) if names else 0

    def select_item_attributes(self, kinds: tuple[AttributeKind, ...]) -> list[Attribute]:
        """Return the item attributes whose kind is in `kinds`."""
        return [attribute for attribute in self.item_attributes if attribute.kind in kinds]

    @property
    def categories_by_cardinality(self) -> list[Attribute]:
        """The categorical item attributes, in descending order of cardinality."""
        attributes = self.select_item_attributes(("category",))
        return sorted(attributes, key=lambda attribute: -len(attribute.labels))

    @property
    def can_recommend_history_items(self) -> bool:
        """Whether an item in a user's history can still be recommended to that user."""
        classified_count = len(self.target_types) + len(self.negative_types)
        return self.task.repeats or classified_count < len(self.event_types)
