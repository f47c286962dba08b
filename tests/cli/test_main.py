"""End-to-end runs, error reporting and startup of the `shortlist` command."""

import subprocess
import sys

import polars as pl
import pytest


@pytest.mark.slow
def test_synthesize_fit_and_recommend_for_all_users(run_cli):
    assert "synthetic" in run_cli("data synth --shape shop --scale 0.2 --out shop").out
    tables = "shop/events.parquet --items shop/items.parquet --users shop/users.parquet"
    output = run_cli(f"fit {tables} --out model --preset fast --seed 1 --threads 1")
    for expected in ("600 users", "Horizon", "Recall", "two-stage", "popular", "rebuy", "Selected"):
        assert expected in output.out
    assert "label window" in output.err
    run_cli("recommend model --all -k 3 --out lists.parquet")
    lists = pl.read_parquet("lists.parquet")
    assert lists.columns == ["user_id", "item_id", "rank", "score"]
    assert lists["rank"].to_list() == [1, 2, 3] * 600


@pytest.mark.slow
def test_the_demo_is_repeatable_and_labels_its_data_as_synthetic(run_cli):
    first_output = run_cli("demo").out
    assert "synthetic" in first_output.splitlines()[0]
    assert "is recommended" in first_output
    assert run_cli("demo").out == first_output


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("fit absent.csv --out m", "absent.csv: no such file"),
        ("fit users.csv --out m", "users.csv: no 'item_id' column"),
        ("fit events.parquet --out m", "events.parquet: cannot be read"),
        ("fit users.csv --out m --horizon soon", "horizon 'soon'"),
        ("fit users.csv --out .", "not a model"),
        ("fit users.csv --out users.csv/m", "users.csv"),
        ("recommend . --all", "no manifest.json"),
        ("recommend MODEL", "one of --user"),
        ("recommend MODEL --user a b", "unexpected 'b'"),
        ("recommend MODEL --all -k 0", "k is 0"),
        ("recommend MODEL --all --threads 0", "threads is 0"),
        ("recommend MODEL --all --out lists.xls", "ends in .parquet"),
        ("recommend MODEL --for users.csv --out users.csv", "also an input"),
        ("similar MODEL unknown-item", "'unknown-item'"),
        ("data synth --out .", "events.parquet"),
        ("data synth --out shop --scale 1e9", "scale is"),
    ],
)
def test_invalid_input_prints_a_one_line_error(run_cli, tmp_path, command, expected_message):
    (tmp_path / "users.csv").write_text("user_id\nuser-1\n")
    (tmp_path / "events.parquet").write_text("not parquet")
    errors = [line for line in run_cli(command, 1).err.splitlines() if not line.startswith("[")]
    assert len(errors) == 1
    assert expected_message in errors[0]


def test_a_failed_fit_preserves_the_existing_model(run_cli, tmp_path):
    (tmp_path / "log.csv").write_text("user_id,item_id\n")
    expected = run_cli("recommend MODEL --user user-1").out
    run_cli("fit log.csv --out MODEL", 1)
    assert run_cli("recommend MODEL --user user-1").out == expected


@pytest.mark.slow
def test_importing_the_cli_loads_no_numerical_library():
    script = "import sys, shortlist.cli; print({'numpy', 'polars', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"set()"
