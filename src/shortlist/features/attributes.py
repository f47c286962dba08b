"""Features from item attributes: similarity to the history, category counts, multi-hot flags."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from shortlist.components import Feature
from shortlist.data.log import Log
from shortlist.data.queries import VIEWS, Queries, ViewName, select_usable_views
from shortlist.data.schema import ALL_ATTRIBUTE_KINDS, Attribute, AttributeKind, Schema
from shortlist.data.tokens import build_attribute_bags, build_item_tokens, normalize_l2, to_scipy
from shortlist.kernels.arrays import (
    Bools,
    Candidates,
    CsrMatrix,
    Doubles,
    Floats,
    Ints,
    padded,
    row_of_each,
)
from shortlist.kernels.history_features import CATEGORY_COLUMNS, fill_category_features
from shortlist.kernels.item_features import gather_item_values
from shortlist.kernels.profiles import fill_token_similarity
from shortlist.kernels.workspace import get_workspace


class AttributeTokens(NamedTuple):
    """The items' weighted tokens. A token is one value of one attribute."""

    tokens: CsrMatrix  # L2-normalized within each attribute of each item
    attribute_of_token: Ints


class Affinity(Feature[AttributeTokens]):
    """Measures, for each attribute, how much of the history shares the candidate's values."""

    kind = "affinity"

    views: tuple[ViewName, ...] = Field(
        ("all", "recent"), description="Weightings of the history to compare with."
    )
    attribute_kinds: tuple[AttributeKind, ...] = Field(
        ALL_ATTRIBUTE_KINDS, description="Kinds of item attribute that get a column."
    )

    def applies(self, schema: Schema) -> bool:
        return bool(schema.select_item_attributes(self.attribute_kinds))

    def columns(self, schema: Schema) -> list[str]:
        views = select_usable_views(self.views, schema)
        attributes = schema.select_item_attributes(self.attribute_kinds)
        return [f"{attribute.name}.{view}" for view in views for attribute in attributes]

    def increasing_columns(self, schema: Schema) -> list[str]:
        return self.columns(schema)

    def fit(self, log: Log) -> AttributeTokens:
        return self._build_tokens(log.schema, log.is_known_item)

    def restock(self, state: AttributeTokens, old: Schema, new: Schema) -> AttributeTokens:
        return self._build_tokens(new, np.ones(len(new.items), np.bool_))

    def _build_tokens(self, schema: Schema, is_known: Bools) -> AttributeTokens:
        attributes = schema.select_item_attributes(self.attribute_kinds)
        tokens, token_attributes = build_item_tokens(attributes, is_known)
        entry_items = row_of_each(tokens.offsets).astype(int)
        entry_groups = entry_items * len(attributes) + token_attributes[tokens.columns]
        return AttributeTokens(normalize_l2(tokens, entry_groups), token_attributes)

    def fill(
        self, state: AttributeTokens, queries: Queries, candidates: Candidates, out: Floats
    ) -> None:
        attribute_count = len(queries.schema.select_item_attributes(self.attribute_kinds))
        workspace = get_workspace(len(state.attribute_of_token))
        for index, view in enumerate(select_usable_views(self.views, queries.schema)):
            rows = out[index * attribute_count : (index + 1) * attribute_count]
            profiles = queries.get_profiles(VIEWS[view])
            fill_token_similarity(profiles, *state, workspace, candidates, rows)


class CategoryState(NamedTuple):
    """A group is one value of one attribute. Groups are numbered from 1, and 0 means missing."""

    group: Ints  # (item_count, attribute_count)
    share: Floats  # each group's share of the recent target events
    item_counts: Doubles  # each item's time-decayed count of target events


class Categories(Feature[CategoryState]):
    """Gives, for each of the candidate's finest categories, the user's event count in it, the time
    since the last such event, and the category's share of recent target events.
    """

    kind = "categories"

    most_attributes: int = Field(
        4, ge=1, le=50, description="Category attributes to use, those with the most values first."
    )

    def applies(self, schema: Schema) -> bool:
        return bool(self._select_attributes(schema))

    def columns(self, schema: Schema) -> list[str]:
        names = [attribute.name for attribute in self._select_attributes(schema)]
        return [f"{name}.{column}" for name in names for column in CATEGORY_COLUMNS]

    def fit(self, log: Log) -> CategoryState:
        return self._build_state(log.schema, log.compute_decayed_counts(2, targets_only=True))

    def restock(self, state: CategoryState, old: Schema, new: Schema) -> CategoryState:
        return self._build_state(new, padded(state.item_counts, len(new.items), 0))

    def fill(
        self, state: CategoryState, queries: Queries, candidates: Candidates, out: Floats
    ) -> None:
        workspace = get_workspace(len(state.share))
        fill_category_features(
            queries.histories, queries.time, state.group, state.share, workspace, candidates, out
        )

    def _build_state(self, schema: Schema, item_counts: Doubles) -> CategoryState:
        attributes, group_count = self._select_attributes(schema), 1
        groups = np.zeros((len(item_counts), len(attributes)), np.int32)
        for column, attribute in enumerate(attributes):
            offsets, labels, _ = attribute.tokens
            groups[row_of_each(offsets), column] = group_count + labels
            group_count += len(attribute.labels)
        totals = np.bincount(groups.ravel(), item_counts.repeat(len(attributes)), group_count)
        shares = totals / max(item_counts.sum(), 1e-30)
        return CategoryState(groups, shares.astype(np.float32), item_counts)

    def _select_attributes(self, schema: Schema) -> list[Attribute]:
        return schema.categories_by_cardinality[: self.most_attributes]


class Flags(Feature[Floats]):
    """Gives a 0-or-1 column for each value of a list attribute with few values, such as genres."""

    kind = "flags"

    attribute_kinds: tuple[AttributeKind, ...] = Field(
        ("list",), description="Kinds of item attribute that are encoded."
    )
    most_labels: int = Field(
        32, ge=1, le=1000, description="Maximum distinct values of an encoded attribute."
    )

    def applies(self, schema: Schema) -> bool:
        return bool(self._select_attributes(schema))

    def columns(self, schema: Schema) -> list[str]:
        attributes = self._select_attributes(schema)
        return [
            f"{attribute.name}.{label}" for attribute in attributes for label in attribute.labels
        ]

    def fit(self, log: Log) -> Floats:
        return self._build_table(log.schema)

    def restock(self, state: Floats, old: Schema, new: Schema) -> Floats:
        return self._build_table(new)

    def _build_table(self, schema: Schema) -> Floats:
        bags = build_attribute_bags(self._select_attributes(schema), len(schema.items))
        bags.values[:] = 1
        return to_scipy(bags, len(self.columns(schema))).toarray()

    def fill(self, state: Floats, queries: Queries, candidates: Candidates, out: Floats) -> None:
        gather_item_values(state, candidates, out)

    def _select_attributes(self, schema: Schema) -> list[Attribute]:
        attributes = schema.select_item_attributes(self.attribute_kinds)
        return [attribute for attribute in attributes if len(attribute.labels) <= self.most_labels]
