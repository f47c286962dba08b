"""Updates a fitted pipeline without a refit: catalog changes and user erasure."""

from dataclasses import replace

import numpy as np

from shortlist.data.attributes import replace_attribute_values
from shortlist.data.catalog import Catalog
from shortlist.data.log import Log
from shortlist.data.schema import Attribute, Schema
from shortlist.data.segments import select_segment_attributes
from shortlist.data.vocabulary import Vocabulary
from shortlist.errors import ShortlistError
from shortlist.io.tables import Table
from shortlist.kernels.arrays import Histories, Ints, clear_rows
from shortlist.pipeline.pipeline import Pipeline, select_training_events


def update_catalog(pipeline: Pipeline, schema: Schema, catalog: Catalog) -> Pipeline:
    """Return `pipeline` with `schema` and `catalog`, whose items are changed or appended.

    An appended item is treated as if it had been in the item table with no events.
    """
    old_schema, snapshot = pipeline.schema, pipeline.snapshot
    added_items = np.arange(len(old_schema.items), len(schema.items), dtype=np.int32)
    snapshot = snapshot._replace(
        is_available=catalog.available,
        popularity_order=np.append(snapshot.popularity_order, added_items),
        popularity_rank=np.append(snapshot.popularity_rank, added_items),
    )
    if schema is not old_schema:
        pipeline = pipeline.map_states(
            lambda component, state: component.restock(state, old_schema, schema)
        )
    return replace(pipeline, schema=schema, catalog=catalog, snapshot=snapshot)


def apply_item_changes(schema: Schema, catalog: Catalog, changes: Table) -> tuple[Schema, Catalog]:
    """Return `schema` and `catalog` with the rows of `changes` applied.

    The same `schema` object is returned if only availability changes.
    """
    items, updated = catalog.apply_changes(schema.items, changes)
    if updated.text is catalog.text and len(items) == len(schema.items):
        return schema, updated
    attributes = [
        replace_attribute_values(attribute, updated.get_values(updated.get_column(attribute.name)))
        for attribute in schema.item_attributes
    ]
    return replace(schema, items=items, item_attributes=attributes), updated


def erase_users(
    pipeline: Pipeline, events: Histories, user_idx: Ints
) -> tuple[Pipeline, Histories]:
    """Return `pipeline` and the stored `events` without the users `user_idx`."""
    listed_from, cutoff = np.full(len(pipeline.schema.items), np.inf), pipeline.snapshot.cutoff
    log = Log(pipeline.schema, pipeline.catalog, events, {}, listed_from, end_time=cutoff)
    log = erase_from_log(log, user_idx)
    train_log = select_training_events(log, pipeline.config.training).fitting_view
    erased = replace(pipeline, schema=log.schema).map_states(
        lambda component, state: component.without_users(state, train_log, user_idx)
    )
    if changed_columns := set(erased.columns) ^ set(pipeline.columns):
        raise ShortlistError(
            f"the column {min(changed_columns)!r} depends on the erased users: refit without them"
        )
    return erased, log.events


def erase_from_log(log: Log, user_idx: Ints) -> Log:
    """Clear the ids, attributes and events of `user_idx` in `log`. No user index changes."""
    schema, texts = log.schema, list(log.schema.users.texts)
    for index in user_idx:
        texts[index] = ""
    attributes = [_clear_values(attribute, user_idx) for attribute in schema.user_attributes]
    segment_columns = [attribute.name for attribute in select_segment_attributes(schema)]
    schema = replace(
        schema, users=Vocabulary(texts), user_attributes=attributes, segment_columns=segment_columns
    )
    return log.keep_events(~np.isin(log.user_idx, user_idx), schema=schema, end_time=log.cutoff)


def _clear_values(attribute: Attribute, user_idx: Ints) -> Attribute:
    """Clear the values of `user_idx`, and each label that no remaining user has."""
    tokens, numbers = clear_rows(attribute.tokens, user_idx), attribute.numbers
    if numbers is None:
        is_used = np.bincount(tokens.columns, minlength=len(attribute.labels)) > 0
    else:
        numbers = numbers.copy()
        numbers[user_idx] = np.nan
        is_used = np.isin([float(label or "nan") for label in attribute.labels], numbers)
    labels = [label if used else "" for label, used in zip(attribute.labels, is_used, strict=True)]
    return replace(attribute, labels=labels, tokens=tokens, numbers=numbers)
