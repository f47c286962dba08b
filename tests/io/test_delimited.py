"""Delimited text: separators, quotes, and malformed rows."""

import csv
import io
from unittest.mock import Mock

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shortlist
from shortlist.ingestion.reader import read_log
from shortlist.io import streams
from shortlist.io.tables import read_table
from tests.support.input_files import (
    CLEAN_CSV,
    CSV_HEADER,
    EVENTS,
    assert_read_fails,
    assert_reads_as_reference_log,
    write_file,
)
from tests.support.logs import FAST_FIT_OPTIONS


def insert_line(line, index=5):
    lines = CLEAN_CSV.splitlines()
    return "\n".join([*lines[:index], line, *lines[index:]])


UNQUOTED_TSV = EVENTS.write_csv(separator="\t", quote_style="never")
VALID_FILES = {
    "semicolons": EVENTS.write_csv(separator=";"),
    "tabs": EVENTS.write_csv(separator="\t"),
    "pipes": EVENTS.write_csv(separator="|"),
    "double colons": EVENTS.write_csv(separator="~").replace("~", "::"),
    "space after the separator": EVENTS.write_csv(separator="~").replace("~", ", "),
    "spaces around the separator": UNQUOTED_TSV.replace("\t", " \t "),
    "all cells quoted": EVENTS.write_csv(quote_style="always"),
    "trailing separator on all lines": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separator on data rows": CLEAN_CSV.replace("\n", ",\n").replace("price,", "price"),
    "empty line": insert_line(""),
    "line of spaces": insert_line("   "),
    "line of separators": insert_line(",,,"),
    "repeated header": insert_line(CSV_HEADER.strip()),
    "total row": CLEAN_CSV + "Total,,all days,1 million\n",
}
INVALID_FILES = {
    "short row": (insert_line("u,i,2024-01-01", 400), "line 401 has 3 cells, but the header has 4"),
    "long row": (insert_line("u,i,2024-01-01,1,5", 400), "line 401 has 5 cells"),
    "truncated row": (
        CLEAN_CSV + "u,i,2024-0",
        "line 602 has 3 cells, but the header has 4: the file is truncated",
    ),
    "truncated quoted cell": (CLEAN_CSV + 'u,"i', "unterminated quote on line 602"),
    "stray quote": (CSV_HEADER + 'u,"a,1,1\nu,"b",1,1\n', "line 2 has a stray quote"),
    "empty file": ("", "the file is empty"),
}


@pytest.mark.parametrize("case", VALID_FILES)
def test_every_dialect_gives_the_same_log(case, tmp_path):
    assert_reads_as_reference_log(tmp_path / "log.csv", VALID_FILES[case])


@pytest.mark.parametrize("case", INVALID_FILES)
def test_malformed_text_is_rejected(case, tmp_path):
    assert_read_fails(tmp_path / "log.csv", *INVALID_FILES[case])


@pytest.mark.slow
def test_a_localized_export_gives_the_same_recommendations(tmp_path):
    export = EVENTS.select(reversed(EVENTS.columns)).rename(str.upper)
    text = export.write_csv(separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %H:%M")
    content = f"Orders\n\n{text};;;\n".replace("\n", "\r\n").encode("utf-16")
    file_model = shortlist.fit(write_file(tmp_path / "log.csv", content), **FAST_FIT_OPTIONS)
    frame_model = shortlist.fit(EVENTS, **FAST_FIT_OPTIONS)
    actual = file_model.recommend_many(file_model.user_ids)
    assert actual.equals(frame_model.recommend_many(frame_model.user_ids))


CELLS = st.text('a,;"\n é', max_size=6).map("<{}>".format)


@given(
    rows=st.lists(st.tuples(CELLS, CELLS, CELLS)),
    separator=st.sampled_from(",;\t|"),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    chunk_bytes=st.integers(60, 200),
)
def test_csv_writer_output_round_trips(
    tmp_path_factory, rows, separator, line_ending, encoding, chunk_bytes
):
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=separator, lineterminator=line_ending)
    writer.writerows([["user_id", "a", "b"], *rows])
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_file(path, buffer.getvalue().encode(encoding))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(streams, "BYTES_PER_CHUNK", chunk_bytes)
        assert read_table(path, "users").frame.rows() == rows


def test_quotes_inside_an_unquoted_cell_are_kept(tmp_path):
    path = write_file(tmp_path / "items.csv", 'item_id,title\n1,tv 40"\n2,"Big" mug\n3,tea\n')
    assert read_table(path, "items").frame["title"].to_list() == ['tv 40"', '"Big" mug', "tea"]


def test_a_missing_final_line_ending_adds_a_note(tmp_path):
    notes = read_log(write_file(tmp_path / "log.csv", CLEAN_CSV[:-4])).notes
    assert any("check that the file is complete" in note for note in notes)


@pytest.mark.slow
def test_empty_lines_of_a_wide_file_are_counted_without_padding(tmp_path, monkeypatch):
    """Polars would pad each empty line to 1,902 cells, which takes about a minute."""
    monkeypatch.setattr(pl, "read_csv", Mock(side_effect=AssertionError("parsed by Polars")))
    names = "".join(f",c{index}" for index in range(1900))
    text = f"user_id,item_id{names}\n" + "\n" * 200_000 + "a,b" + "," * 1900 + "\n"
    assert "empty rows: 200,000" in read_log(write_file(tmp_path / "log.csv", text)).notes[-1]


def test_line_numbers_stay_correct_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BYTES_PER_CHUNK", 500)
    rows = 'u,"two\nlines",1,1\n\n' * 100 + "u,i,1,1\n" * 200 + "u,i,1\n"
    assert_read_fails(tmp_path / "log.csv", "Title\n" + CSV_HEADER + rows, "line 503 has 3 cells")
