"""Reads a spreadsheet's cells as strings."""

from pathlib import Path
from zipfile import ZipFile, is_zipfile

import fastexcel
import polars as pl

from shortlist.errors import ShortlistError
from shortlist.io import headers
from shortlist.io.limits import check_column_count, check_decompressed_size
from shortlist.io.read_request import ReadRequest

SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_MAX_SHEET_ROWS = 1 << 20  # Excel's limit


def read_spreadsheet(path: Path, sheet_name: str | None, request: ReadRequest) -> pl.DataFrame:
    """Read the sheet `sheet_name` of the workbook at `path`.

    If `sheet_name` is None, read the sheet named `request.role`, or else the only sheet with that
    role's id columns.
    """
    if is_zipfile(path):
        with ZipFile(path) as archive:
            total_bytes = sum(entry.file_size for entry in archive.infolist())
        check_decompressed_size(total_bytes, path.stat().st_size)
    workbook = fastexcel.read_excel(path)
    names = workbook.sheet_names
    if sheet_name and sheet_name not in names:
        raise ShortlistError(f"the workbook has no sheet {sheet_name!r:.60}: choose from {names}")
    role_names = [name for name in names if name.lower() == request.role]
    sheets, id_counts = {}, {}
    for name in [sheet_name] if sheet_name else role_names or names:
        frame = workbook.load_sheet(name, header_row=None, dtypes="string").to_polars()
        check_column_count(frame.width)
        if rows := frame.head(headers.HEADER_SEARCH_ROWS).fill_null("").rows():
            header_index, score = headers.find_header(rows, request)
            sheets[name] = frame, header_index, rows[header_index]
            id_counts[name] = score.id_count
    if not sheets:
        raise ShortlistError("the workbook is empty: export it again")
    name, *tied_names = (name for name in sheets if id_counts[name] == max(id_counts.values()))
    if tied_names:
        raise ShortlistError(
            f"the sheets {name!r} and {tied_names[0]!r} could each contain the {request.role}: "
            f"add '#{name}' to the path to select one"
        )
    frame, header_index, header = sheets[name]
    if frame.height >= _MAX_SHEET_ROWS:
        raise ShortlistError("the sheet is at Excel's row limit and may be truncated: export CSV")
    if not request.header:
        request.skipped_counts[headers.PREAMBLE_LINES] += header_index
        frame = frame.slice(header_index + 1)
    frame = pl.DataFrame(map(_mark_rounded_numbers, frame))
    column_names = headers.make_schema(request.header or header).names()
    if len(column_names) != frame.width:
        raise ShortlistError(
            f"the sheet has {frame.width} columns, but --header names {len(column_names)}"
        )
    frame.columns = column_names
    return headers.drop_non_data_rows(frame, request)


def _mark_rounded_numbers(column: pl.Series) -> pl.Series:
    """Format the possibly rounded integers of `column` in scientific notation.

    A numeric cell stores only 15 significant digits. The id parser rejects scientific notation, so
    a rounded id raises an error.
    """
    texts = column.filter(column.str.contains(r"^[1-9]\d{15,30}$")).unique().to_list()
    if all(float(text) == int(text) and (len(text) > 16 or text[-1] == "0") for text in texts):
        return column.replace({text: f"{float(text):.15E}" for text in texts})
    return column
