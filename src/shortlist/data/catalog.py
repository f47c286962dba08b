"""The item table that a model stores for filters, titles and updates without a refit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import polars as pl

from shortlist.data.columns import LIST_SEPARATOR, cast_to_text, parse_column
from shortlist.data.schema import Column
from shortlist.data.vocabulary import Vocabulary
from shortlist.errors import ShortlistError
from shortlist.io.layouts import find_known_columns, normalize_name
from shortlist.io.tables import Table
from shortlist.kernels.arrays import Bools
from shortlist.parsing.blanks import is_blank
from shortlist.parsing.booleans import parse_booleans

AVAILABLE = "available"


@dataclass(frozen=True, eq=False)
class Catalog:
    """The columns and the availability of all items, by item index.

    Args:
        columns: The name and kind of each usable column.
        text: The values of `columns`, as text.
        available: Whether each item may be recommended.
        unusable: The names of the table's other columns, which an update may also have.
        newest_titles: One column that overrides the displayed title where it is not null.
            Features never read it. None if no title is overridden.
        is_availability_stated: Whether each value of `available` comes from the input, as opposed
            to the default for a blank. None is equivalent to all false.
    """

    columns: list[Column]
    text: pl.DataFrame
    available: Bools
    unusable: list[str]
    newest_titles: pl.DataFrame | None = None
    is_availability_stated: Bools | None = None

    def get_explicit_availability(self) -> pl.Series:
        """Return `available`, with null for an item that is available only by default."""
        is_default = self.available
        if self.is_availability_stated is not None:
            is_default = is_default & ~self.is_availability_stated
        return pl.Series(self.available).set(pl.Series(is_default), None)

    def with_availability(self, flags: pl.Series) -> Catalog:
        """Return a copy with the availability `flags`, which are null where it is unspecified."""
        return replace(
            self,
            available=flags.fill_null(True).to_numpy(writable=True),
            is_availability_stated=flags.is_not_null().to_numpy(writable=True),
        )

    @cached_property
    def titles(self) -> list[str | None]:
        """Each item's displayed title, or None for an item without a title."""
        titles = self.get_stored_titles()
        if self.newest_titles is not None:
            titles = self.newest_titles.to_series().fill_null(titles)
        return titles.to_list()

    def with_newest_titles(self, titles: pl.Series) -> Catalog:
        """Return a copy that displays `titles`, and the stored title for each null."""
        titles = titles.set(titles.eq_missing(self.get_stored_titles()), None)
        return replace(self, newest_titles=titles.to_frame("title") if titles.count() else None)

    @property
    def _title_column(self) -> str | None:
        names = find_title_columns(self.text.columns)
        names += [column.name for column in self.columns if column.kind == "text"]
        return names[0] if names else None

    def get_stored_titles(self) -> pl.Series:
        """Return the title column of `text`, or nulls if it has none."""
        if (name := self._title_column) is None:
            return pl.repeat(None, len(self.available), dtype=pl.String, eager=True)
        return self.text[name]

    @cached_property
    def _value_cache(self) -> dict[Column, pl.Series]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Omit the caches, which a worker process rebuilds on demand."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def get_column(self, name: str) -> Column:
        """Return the column called `name`, ignoring letter case if there is no exact match."""
        if matches := [column for column in self.columns if column.name.lower() == name.lower()]:
            return max(matches, key=lambda column: column.name == name)
        names = ", ".join(map(repr, self.text.columns)) or "none, as it has no item table"
        raise ShortlistError(f"items have no column {name!r:.60}: the model's columns are {names}")

    def get_values(self, column: Column) -> pl.Series:
        """Return the parsed values of `column`, which are cached."""
        if column not in self._value_cache:
            self._value_cache[column] = parse_column(column, self.text[column.name])
        return self._value_cache[column]

    def create_change_table(self, rows: Sequence[Mapping[str, Any]]) -> Table:
        """Convert `rows` of changes, whose values may have mixed types, to a table of text."""
        separators = {column.name.lower(): column.separator for column in self.columns}
        columns = {
            name: [_format_cell(row.get(name), separators.get(name.lower())) for row in rows]
            for name in dict.fromkeys(["item_id", *(name for row in rows for name in row)])
        }
        return Table(pl.DataFrame(columns, dict.fromkeys(columns, pl.String)), "catalog")

    def validate_changes(self, changes: Table) -> pl.DataFrame:
        """Return `item_id`, `available` and the catalog columns of `changes` as validated text."""
        item_ids, flags = changes.parse_id_column("item_id"), read_availability(changes)
        if item_ids.has_nulls():
            raise changes.make_error("a row has no item_id: fill it in or remove the row")
        columns, frame = {"item_id": item_ids}, changes.frame.drop(item_ids.name)
        if flags is not None:
            columns[AVAILABLE], frame = flags.cast(pl.String), frame.drop(flags.name)
        for values in frame:
            if values.name in self.unusable:
                continue
            column, prefix = self.get_column(values.name), f"column {values.name!r} holds"
            if column.name in columns:
                raise changes.make_error(f"it has the column {column.name!r} twice: remove one")
            if (text := cast_to_text(values, column.separator or LIST_SEPARATOR)) is None:
                raise changes.make_error(f"{prefix} {values.dtype}: give text or numbers")
            if len(invalid := text.filter(parse_column(column, text).is_null()).drop_nulls()):
                raise changes.make_error(f"{prefix} {invalid[0]!r:.60}: give a {column.kind}")
            columns[column.name] = text
        return pl.DataFrame(columns)

    def apply_changes(self, ids: Vocabulary, changes: Table) -> tuple[Vocabulary, Catalog]:
        """Apply the non-blank cells of `changes`, and append its unknown item ids to `ids`.

        Return the updated vocabulary and catalog. The originals are not modified.
        """
        cells = self.validate_changes(changes)
        new_ids = [item_id for item_id in dict.fromkeys(cells["item_id"]) if item_id not in ids]
        ids = Vocabulary(ids.texts + new_ids) if new_ids else ids
        indexes = [ids.get_all_indexes(item_id) for item_id in cells["item_id"]]
        item_idx = pl.Series([idx for matches in indexes for idx in matches], dtype=pl.UInt32)
        cells = cells[[row for row, matches in enumerate(indexes) for _ in matches], :]

        def update_column(values: pl.Series, new_values: pl.Series | None) -> pl.Series:
            values = values.extend_constant(None, len(new_ids))
            if new_values is None or not new_values.count():
                return values
            updates = pl.DataFrame({"idx": item_idx, "value": new_values}).drop_nulls()
            return values.clone().scatter(*updates.unique("idx", keep="last"))

        flags = cells[AVAILABLE] == "true" if AVAILABLE in cells else None
        text = pl.DataFrame(
            [update_column(old, cells.get_column(old.name, default=None)) for old in self.text]
        )
        catalog = replace(self, text=self.text if text.equals(self.text) else text)
        catalog = catalog.with_availability(update_column(self.get_explicit_availability(), flags))
        if self.newest_titles is None:
            return ids, catalog
        titles = cells.get_column(self._title_column or "", default=None)
        return ids, catalog.with_newest_titles(update_column(self.newest_titles[:, 0], titles))


def find_title_columns(names: list[str]) -> list[str]:
    """Return the column `names` that usually contain titles, in order of preference."""
    exact_names = [name for name in names if normalize_name(name) in ("title", "name")]
    return sorted(exact_names, key=len, reverse=True) + find_known_columns("title", names)


def read_availability(table: Table) -> pl.Series | None:
    """Parse the `available` column of `table`, or return None if it has none."""
    values = table.find_column(AVAILABLE)
    return None if values is None else parse_flags(values, table.name)


def parse_flags(values: pl.Series, table_name: str) -> pl.Series:
    """Parse `values` as Booleans. An invalid value raises an error that names `table_name`."""
    flags, text = parse_booleans(values), values.cast(pl.String)
    if len(invalid := text.filter(flags.is_null() & ~is_blank(text))):
        raise ShortlistError(
            f"{table_name}: column {values.name!r} holds {invalid[0]!r:.60}: write true or false"
        )
    return flags


def _format_cell(value: object, separator: str | None) -> str | None:
    if isinstance(value, list):
        return (separator or LIST_SEPARATOR).join(map(str, value))
    return None if value is None else str(value)
