"""`shortlist recommend` and `shortlist similar`."""

import sys

import polars as pl
import pytest

from tests.support.input_files import parse_csv
from tests.support.logs import UNUSUAL_IDS, get_item_ids, make_random_log

READERS = {
    "parquet": pl.read_parquet,
    "jsonl": pl.read_ndjson,
    "csv": lambda path: pl.read_csv(path, infer_schema=False),
}


def test_commands_return_the_same_lists_as_the_python_api(run_cli, model):
    history = ["item-1", "item-9"]
    cases = {
        "recommend MODEL --user user-3 -k 4": model.recommend("user-3", 4),
        "recommend MODEL --history item-1 item-9 -k 4": model.recommend(history=history, k=4),
        "recommend MODEL --history item-1 --history item-9": model.recommend(history=history),
        "similar MODEL item-1": model.similar("item-1"),
    }
    for command, expected in cases.items():
        assert parse_csv(run_cli(command).out)["item_id"].to_list() == get_item_ids(expected)


def test_unusual_ids_round_trip_in_every_output_format(run_cli):
    replacements = {
        f"{prefix}{index}": text for index, text in enumerate(UNUSUAL_IDS) for prefix in "ui"
    }
    events = make_random_log(9, 9, 200)
    events.with_columns(pl.col("user_id", "item_id").replace(replacements)).write_csv("log.csv")
    pl.DataFrame({"user_id": [*UNUSUAL_IDS, "unknown"]}).write_csv("users.csv")
    run_cli("fit log.csv --out model --preset fast")
    for suffix, read_lists in READERS.items():
        run_cli(f"recommend model --for users.csv --out lists.{suffix}")
        lists = read_lists(f"lists.{suffix}")
        assert set(lists["item_id"]) == set(UNUSUAL_IDS)
        assert set(lists["user_id"]) == {*UNUSUAL_IDS, "unknown"}
        assert lists.height == 90


def test_an_unknown_history_item_and_the_fallback_are_reported(run_cli):
    output = run_cli("recommend MODEL --history unknown-item")
    assert "'unknown-item'" in output.err
    assert "new user" in output.err
    assert parse_csv(output.out).height == 10


def test_a_batch_reports_each_unknown_id_of_the_only_option_once(run_cli):
    output = run_cli("recommend MODEL --all --only item-1 --only unknown-item --only unknown-item")
    assert "Skipped unknown items: 'unknown-item'\n" in output.err
    assert set(parse_csv(output.out)["item_id"]) == {"item-1"}


def test_an_empty_list_prints_only_the_header(run_cli):
    output = run_cli("recommend MODEL --user user-3 --only unknown-item")
    assert output.out == "user_id,item_id,rank,score,title\n"


@pytest.mark.parametrize(
    ("options", "expected_header"),
    [
        ("--user user-3 --no-titles", "user_id item_id rank score"),
        ("--all", "user_id,item_id,rank,score"),
    ],
)
def test_a_terminal_gets_aligned_columns_only_for_short_output(
    run_cli, monkeypatch, options, expected_header
):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    header = run_cli(f"recommend MODEL {options}").out.splitlines()[0]
    assert header.split() == expected_header.split()
