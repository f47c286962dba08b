"""The terminal and HTML reports of `ab analyze`."""

from pathlib import Path

import polars as pl
import pytest

from tests.support.browser import MARKUP, open_page
from tests.support.experiment_tables import make_user_table
from tests.support.programs import CHROMIUM


def test_by_default_the_decision_is_printed_first_and_no_file_is_written(run_cli):
    make_user_table().write_parquet("test.parquet")
    assert run_cli("ab analyze test.parquet --metric plays").out.startswith("Ship b.")
    assert [path.name for path in Path().iterdir()] == ["test.parquet"]


@pytest.mark.slow
@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on the PATH")
def test_arm_and_metric_names_are_escaped_in_html(run_cli):
    frame = make_user_table().with_columns(pl.col("arm").replace("b", MARKUP))
    frame.rename({"plays": "<b>plays"}).write_parquet("test.parquet")
    run_cli("ab analyze test.parquet --metric '<b>plays' --out out")
    with open_page(Path("out/report.html").absolute()) as (page, _):
        assert f"Ship {MARKUP}. {MARKUP} beats control on <b>plays" in page.inner_text(".verdict")
        assert page.locator("img[onerror], script, b").count() == 0
