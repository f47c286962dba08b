"""`shortlist check`, and the options that control reading."""

import json
import re
from pathlib import Path

import pytest

import shortlist
from tests.support.input_files import LAYOUT_DIRECTORY
from tests.support.leakage import aggregate_item_totals


def test_check_reports_how_the_files_were_interpreted(run_cli):
    output = run_cli(f"check {LAYOUT_DIRECTORY / 'shopify'} --preset fast").out
    for fragment in (
        "7 rows, in the layout of Shopify orders",
        "user 'Email', item 'Lineitem sku', time 'Created at'",
        "not used: 'Paid at', 'Id'",
        "from 2023-11-14T22:13:20Z to 2023-11-17T22:13:20Z",
        "1 row with no item id",
        "4 by 2 users on 3 items; 0.0% are repeats",
        "by 'Variant SKU': 100.0% of the log's items, and 1 with no events",
        "Variant Price (number)",
        "'Default Address City': no values",
        "Horizon ",
        "GiB for a fit",
    ):
        assert fragment in output


def test_check_agrees_with_fit(shop, model):
    items = shop.items.join(aggregate_item_totals(shop.events).select("item_id", "a"), on="item_id")
    report = shortlist.check(shop.events, items, shop.users, horizon="14d").as_dict()
    assert report["events"] == len(model.events.time)
    assert report["events"] == report["rows"] - sum(report["left_out"].values())
    assert [*report["item_attributes"]] == [
        attribute.name for attribute in model.pipeline.schema.item_attributes
    ]
    assert "would leak" in report["refused_columns"][0]
    assert report["horizon"] == "14d"
    assert report["memory_bytes"] > 0


def test_options_and_config_are_equivalent_and_a_refit_keeps_them(run_cli):
    Path("log.csv").write_bytes("a;é;03/04/2021\na;x;04/04/2021\nb;x;05/04/2021\n".encode("cp1252"))
    Path("read.toml").write_text(
        '[data]\nheader = ["who", "what", "date"]\nencoding = "cp1252"\ntime_format = "day-first"\n'
        'columns = { user = "who", item = "what" }'
    )
    options = "--header who,what,date --column user=who --column item=what --encoding cp1252"
    assert "--time-format day-first or month-first" in run_cli(f"check log.csv {options}", 1).err
    report = json.loads(run_cli(f"check log.csv {options} --time-format day-first --json").out)
    assert report == json.loads(run_cli("check log.csv --config read.toml --json").out)
    assert report["times"]["last"] == "2021-04-05T00:00:00Z"
    summary = run_cli(
        f"fit log.csv {options} --time-format day-first --preset fast --out model"
    ).out
    assert "columns: user 'who', item 'what', time 'date'; times are day-first dates" in summary
    assert (
        run_cli("fit log.csv --like model --out model").out.splitlines()[:2]
        == summary.splitlines()[:2]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--column user", "write it like user=Email"),
        ("--column user_id=a", "did you mean 'user"),
        ("--column user=absent", "no column 'absent' among 'user_id'"),
        ("--column user=item_id --column item=item_id", "both the user and the item"),
        ("--encoding klingon", "no encoding 'klingon'"),
        ("--encoding hex", "no encoding 'hex'"),
        ("--time-format DD/MM", "give a pattern such as"),
        ("--time-format %H", "time format '%H' cannot be used"),
        ("--time-format %d/%m/%Y", "is not a timestamp in the format '%d/%m/%Y'"),
    ],
)
def test_an_invalid_option_is_reported(run_cli, options, message):
    assert message in run_cli(f"check {LAYOUT_DIRECTORY / 'rectools'} {options}", 1).err


def test_titles_are_shown_for_a_single_request_or_with_the_titles_option(run_cli):
    run_cli(f"fit {LAYOUT_DIRECTORY / 'movielens-1m'} --out model --preset fast")
    assert "Café Nights (1994)" in run_cli("recommend model --history 12").out
    assert "Café Nights (1994)" in run_cli("similar model 12").out
    assert (
        "title"
        not in run_cli("recommend model --all").out + run_cli("similar model 12 --no-titles").out
    )
    assert "Tea: A Story (1996)" in run_cli("recommend model --all --titles").out


def test_control_characters_are_escaped_in_the_output(run_cli):
    Path("log.csv").write_text("user,item\na,x\nb,y\n")
    Path("items.csv").write_text("item,\x1b[31mred\nx,1\ny,2\n")
    assert "\\x1b[31mred (number)" in run_cli("check log.csv --items items.csv").out


def test_the_commands_in_the_data_docs_print_the_documented_output(run_cli):
    page = (Path(__file__).parents[2] / "docs" / "data.md").read_text("utf-8")
    for name, content in re.findall(r"`([\w.]+)`:\n\n```csv\n(.*?)```", page, re.S):
        Path(name).write_text(content, "utf-8")
    examples = re.findall(r"^\$ shortlist (.*)\n((?:[^$`\n].*\n)*)", page, re.M)
    assert len(examples) >= 4
    for line, expected in examples:
        result = run_cli(line, exit_code=int(expected.startswith("error:")))
        for fragment in expected.split("…"):
            assert fragment.strip() in result.out + result.err
