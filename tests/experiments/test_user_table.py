"""Parsing and validation of a table with one row per user."""

import json
from pathlib import Path

import polars as pl
import pytest

from tests.support.experiment_tables import get_decision, make_user_table

TABLE = make_user_table()
TABLE_WITH_BLANKS = TABLE.with_columns(pl.col("plays", "before").replace(0, None))


def test_a_spreadsheet_export_gives_the_same_result_as_a_clean_table(analyze_table, run_cli):
    frame = TABLE.with_columns(played=pl.col("plays") > 0)
    (expected,) = analyze_table(frame, "--metric played --covariate before")["comparisons"]
    is_even = pl.col("user_id") % 2 == 0
    export = pl.concat([frame, frame.head(3)]).select(
        pl.col("user_id").alias("User ID"),
        Arm=pl.when(is_even).then(pl.col("arm").str.to_uppercase() + " ").otherwise("arm"),
        Played=pl.when("played").then(pl.lit("Yes")).otherwise(pl.lit("no")),
        Before="before",
    )
    csv_text = export.write_csv(separator=";")
    Path("export.csv").write_text(f"Results of the test\n\n{csv_text};;;\nu;outside;no;1\n")
    output = run_cli("ab analyze export.csv --metric played --covariate before --json")
    (actual,) = json.loads(output.out)["comparisons"]
    for key in ("lift", "low", "high"):
        assert actual[key] == pytest.approx(expected[key])


def test_boolean_text_and_boolean_values_give_the_same_result(analyze_table):
    frame = TABLE.with_columns(played=pl.col("plays") > 0)
    expected = analyze_table(frame, "--metric played")["comparisons"]
    frame = frame.with_columns(played=pl.when("played").then(pl.lit(" TRUE")).otherwise(pl.lit("")))
    assert analyze_table(frame, "--metric played --blank-is-zero")["comparisons"] == expected


def test_a_blank_metric_is_rejected_by_default(analyze_table):
    assert "--blank-is-zero" in analyze_table(TABLE_WITH_BLANKS, exit_code=1)


def test_blank_is_zero_treats_a_blank_metric_as_zero(analyze_table):
    options = "--metric plays --blank-is-zero"
    expected = analyze_table(TABLE, options)["comparisons"]
    assert analyze_table(TABLE_WITH_BLANKS, options)["comparisons"] == expected


def test_a_blank_covariate_is_imputed(analyze_table):
    results = analyze_table(TABLE_WITH_BLANKS, "--metric plays --covariate before --blank-is-zero")
    assert get_decision(results) == "ship b"


@pytest.mark.parametrize(
    ("frame", "options", "expected_message"),
    [
        (pl.concat([TABLE, TABLE.head(1).with_columns(ms=0.0)]), "", "more than one row"),
        (TABLE.with_columns(pl.col("arm").replace("control", "a")), "", "'control'"),
        (TABLE.with_columns(pl.col("arm").replace("b", None)), "", "lack a user_id or an arm"),
        (TABLE.with_columns(arm="user_id"), "", "the limit is 26"),
        (TABLE.head(10), "", "needs two arms"),
        (TABLE.head(0), "", "no users"),
        (TABLE.with_columns(plays=pl.lit("many")), "", "not a number"),
        (TABLE, "--covariate Plays", "the metric itself"),
        (TABLE, "--guardrail speed=+1", "no 'speed' column"),
    ],
)
def test_an_invalid_table_is_rejected(analyze_table, frame, options, expected_message):
    assert expected_message in analyze_table(frame, f"--metric plays {options}", exit_code=1)
