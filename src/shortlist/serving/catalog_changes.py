"""Precedence among posted catalog changes, the `--catalog` file and a newer item table."""

import json
from collections.abc import Iterable
from math import inf

import polars as pl

from shortlist.data.catalog import AVAILABLE
from shortlist.errors import ShortlistError
from shortlist.recommender.model import Recommender
from shortlist.state.exposure_log import encode_parquet
from shortlist.state.protocols import CatalogCell, CatalogStore, StateKey


def is_file_applied(store: CatalogStore, digest: str) -> bool:
    """Return whether `store` has the rows of the `--catalog` file whose SHA-256 is `digest`."""
    has_rows = bool(store.get_value(StateKey.CATALOG_FILE_ROWS))
    return has_rows and digest == store.get_value(StateKey.CATALOG_FILE_DIGEST)


def apply_catalog_file(store: CatalogStore, digest: str, rows: pl.DataFrame) -> None:
    """Apply the `rows` of the `--catalog` file to `store`, unless they are already applied.

    `digest` is the file's SHA-256. The rows are also stored, so that a reset can apply them again.
    """
    with store.transaction():
        if not is_file_applied(store, digest):
            # An unchanged file overwrites no cell. It only restores the cells that a reset removed
            # while the server ran without `--catalog`.
            is_new_version = digest != store.get_value(StateKey.CATALOG_FILE_DIGEST)
            store.add_catalog_changes(rows, overwrite=is_new_version)
            store.set_value(StateKey.CATALOG_FILE_DIGEST, digest)
            store.set_value(StateKey.CATALOG_FILE_ROWS, encode_parquet(rows))


def apply_posted_changes(store: CatalogStore, rows: pl.DataFrame, *, reset: bool) -> None:
    """Add the catalog changes in `rows` to `store`, in one transaction.

    With `reset`, first replace all earlier changes with the rows of the `--catalog` file.
    """
    with store.transaction():
        if reset:
            store.add_catalog_changes(_read_file_rows(store), reset=True)
        store.add_catalog_changes(rows)


def adopt_table_changes(
    store: CatalogStore, model_pairs: Iterable[tuple[Recommender, Recommender]]
) -> None:
    """Overwrite each cell in `store` whose value was changed later by a new item table.

    The caller must hold a transaction. `model_pairs` has the old and the new model of each changed
    slot. The new value replaces the stored one, so it applies to every arm. An item that the
    `--catalog` file marks as unavailable stays unavailable.
    """
    file_availability = dict(_read_file_rows(store)["item_id", AVAILABLE].drop_nulls().rows())
    cells = [
        cell
        for cell in store.read_catalog_cells()
        if cell.column != AVAILABLE or file_availability.get(cell.item_id) != "false"
    ]
    new_texts = {}
    for old_model, new_model in model_pairs:
        # An equal `fitted_at` means a `with_catalog` edit, which counts as the newest change.
        table_time = inf if new_model.fitted_at == old_model.fitted_at else new_model.fitted_at
        for column in {cell.column for cell in cells}:
            column_cells = [cell for cell in cells if cell.column == column]
            for cell, (_, old_value), (text, value) in zip(
                column_cells,
                _read_table_values(old_model, column, column_cells),
                _read_table_values(new_model, column, column_cells),
                strict=True,
            ):
                if text is not None and value != old_value and (cell.change_time or 0) < table_time:
                    new_texts[cell] = text
    store.set_value(StateKey.REPLACED_CELLS, json.dumps(list(new_texts)))
    store.replace_catalog_cells([cell._replace(text=text) for cell, text in new_texts.items()])


def revert_table_changes(store: CatalogStore) -> None:
    """Undo the last `adopt_table_changes` in `store`. The caller must hold a transaction.

    Cells that have been changed or reset since then are not reverted.
    """
    stored_cells = {cell._replace(text="") for cell in store.read_catalog_cells()}
    cells = map(CatalogCell._make, json.loads(store.get_value(StateKey.REPLACED_CELLS, "[]")))
    store.replace_catalog_cells([cell for cell in cells if cell._replace(text="") in stored_cells])
    store.set_value(StateKey.REPLACED_CELLS, "[]")


def _read_file_rows(store: CatalogStore) -> pl.DataFrame:
    empty = pl.DataFrame(schema={"item_id": str, AVAILABLE: str})
    parquet = store.get_value(StateKey.CATALOG_FILE_ROWS)
    return pl.concat([empty, pl.read_parquet(parquet)], how="diagonal") if parquet else empty


def _read_table_values(
    model: Recommender, column_name: str, cells: list[CatalogCell]
) -> Iterable[tuple[str | None, object]]:
    """Return the text and the parsed value of each of `cells` in the item table of `model`.

    The text is None if the table has no value. Parsed values make 10 and 10.0 compare equal.
    """
    catalog, items = model.pipeline.catalog, model.pipeline.schema.items
    item_indexes = pl.Series(items.get_indexes(cell.item_id for cell in cells)).replace(-1, None)
    if column_name == AVAILABLE:
        availability = catalog.get_explicit_availability().gather(item_indexes)
        return zip(availability.cast(str), availability.fill_null(True), strict=True)
    try:
        column = catalog.get_column(column_name)
    except ShortlistError:
        return [(None, None)] * len(item_indexes)
    texts = catalog.text[column.name]
    values = catalog.get_values(column) if column.kind in ("number", "date") else texts
    return zip(texts.gather(item_indexes), values.gather(item_indexes), strict=True)
