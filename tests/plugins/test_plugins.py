"""A plugin file adds a source and a feature."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shortlist
from shortlist import ShortlistError
from shortlist.pipeline.config import load_config
from shortlist.plugins import Feature, check_contract, top_items
from tests.support.logs import FAST_FIT_OPTIONS, get_item_ids
from tests.support.plugins import EXAMPLE_PLUGIN, PLUGIN_CONFIG
from tests.support.servers import run_server


@pytest.fixture(scope="module")
def plugin_directory(shop, tmp_path_factory):
    """A directory with the example plugin, and a model that uses its components."""
    directory = tmp_path_factory.mktemp("plugin")
    shortlist.load_plugin(shutil.copy(EXAMPLE_PLUGIN, directory))
    options = FAST_FIT_OPTIONS | {"config": FAST_FIT_OPTIONS["config"] | PLUGIN_CONFIG}
    model = shortlist.fit(*shop, horizon="14d", **options)
    model.save(directory / "model")
    return directory


def run_recommend(*arguments, cwd):
    command = [sys.executable, "-m", "shortlist", "recommend", "model", "--user", "user-3"]
    return subprocess.run([*command, *arguments], cwd=cwd, capture_output=True, text=True)


@pytest.mark.slow
def test_a_plugin_model_gives_the_same_list_in_another_process(plugin_directory):
    model = shortlist.load(plugin_directory / "model")
    assert {"starters", "starters.rank", "weekday.lift"} <= set(model.ranker.input_columns)
    process = run_recommend("--plugin", "plugin.py", cwd=plugin_directory)
    item_ids = [line.split(",")[1] for line in process.stdout.splitlines()[1:]]
    assert item_ids == get_item_ids(model.recommend("user-3"))


@pytest.mark.slow
def test_loading_a_model_imports_no_plugin_implicitly(plugin_directory):
    for name in ("starters", "weekday", "model/plugin"):
        (plugin_directory / f"{name}.py").write_text("open('executed', 'w')")
    process = run_recommend(cwd=plugin_directory)
    assert process.returncode == 1
    assert not (plugin_directory / "executed").exists()
    assert "no kind 'starters'" in process.stderr
    assert "--plugin" in process.stderr
    assert "plugin" not in (plugin_directory / "model" / "manifest.json").read_text()


@pytest.mark.slow
def test_server_workers_load_the_plugin(plugin_directory):
    model_directory, state_directory = plugin_directory / "model", plugin_directory / "state"
    model = shortlist.load(model_directory)
    with run_server(
        model_directory, state_directory, "--plugin", EXAMPLE_PLUGIN, workers=2
    ) as server:
        body = server.post("/v1/recommend", json={"user_id": "user-3"}).json()
    assert [item["item_id"] for item in body["items"]] == get_item_ids(model.recommend("user-3"))


def test_the_example_satisfies_the_contract(run_cli):
    lines = run_cli(f"contract {EXAMPLE_PLUGIN}").out.splitlines()
    assert [line for line in lines if not line.startswith("  ok")] == ["starters", "weekday"]


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("top_items(state, allowed, k)", "top_items(state, allowed | True, k)", "distinct allowed"),
        ("top_items(state, allowed, k)", "top_items(-state, allowed, k)", "highest-scoring"),
        ("top_items(state, allowed, k)", "top_items(state, allowed, k).astype(int)", "int32"),
        ("padded(state, len(new.items), 0)", "state", "supports an added item: IndexError"),
        ("log: Log) -> Weekdays", "log: Log)", "after saving and loading"),
        ("(counts / counts.sum())", "np.random.rand(len(counts))", "is deterministic"),
        (
            "= state[candidates.item_idx]",
            "= state[candidates.item_idx] * len(queries)",
            "single request",
        ),
        ("padded(state, len(new.items), 0)", "padded(state, len(new.items), np.nan)", "NaN"),
        (
            "top_items(state, allowed, k)",
            "top_items(state, allowed, k) + 10**6",
            "expected -1 or a value in",
        ),
        ("out[0] = state[candidates.item_idx]", "pass", "not written"),
    ],
)
def test_the_contract_reports_an_injected_bug(original, replacement, message, run_cli):
    Path("buggy.py").write_text(EXAMPLE_PLUGIN.read_text().replace(original, replacement))
    assert original in EXAMPLE_PLUGIN.read_text()
    lines = run_cli("contract buggy.py", exit_code=1).out.splitlines()
    assert any("FAILED" in line and message in line for line in lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot be read"),
        ("x = 1", "defines no Source or Feature"),
        ("x = 1\nimport nowhere", "No module named 'nowhere', at line 2"),
        ("def (", "SyntaxError"),
        (EXAMPLE_PLUGIN.read_text().replace('"starters"', '"ease"'), "'ease' is built in"),
        (
            EXAMPLE_PLUGIN.read_text().replace('"weekday"', '"starters"'),
            "both of the kind 'starters'",
        ),
        (
            EXAMPLE_PLUGIN.read_text().replace("def restock", "def other"),
            "Starters must define restock",
        ),
        (
            EXAMPLE_PLUGIN.read_text().replace("Field(3, ge=1,", "Field("),
            "starters.first is missing",
        ),
    ],
    ids=range(8),
)
def test_an_invalid_plugin_file_is_reported(text, message, run_cli):
    load_config()
    if text is not None:
        Path("custom.py").write_text(text)
    assert message in run_cli("contract custom.py", exit_code=1).err


def test_a_repaired_file_reloads_and_a_path_setting_is_saved(shop, tmp_path):
    path = tmp_path / "custom.py"
    valid_text = "from pathlib import Path\n" + EXAMPLE_PLUGIN.read_text()
    valid_text = valid_text.replace(
        "    first: int", "    table: Path = Path('a.csv')\n    first: int"
    )
    path.write_text(valid_text)
    shortlist.load_plugin(path)
    path.write_text("1 / 0")
    with pytest.raises(ShortlistError, match="ZeroDivisionError"):
        shortlist.load_plugin(path)
    path.write_text(valid_text)
    assert shortlist.load_plugin(path).WeekdayLift
    shortlist.fit(shop.events.head(200), **FAST_FIT_OPTIONS | {"config": PLUGIN_CONFIG}).save(
        tmp_path / "model"
    )
    assert shortlist.load(tmp_path / "model").pipeline.config.sources["starters"].table.stem == "a"


def test_a_state_that_cannot_be_stored_is_reported():
    class ByIndex(Feature[dict]):
        kind: ClassVar[str] = "by-index"

        def columns(self, schema):
            return ["count"]

        def fit(self, log):
            return dict(enumerate(log.counts))

        def restock(self, state, old, new):
            return state

        def fill(self, state, queries, candidates, out):
            out[0] = [state.get(item, 0) for item in candidates.item_idx]

    with pytest.raises(
        ShortlistError, match="saving and loading: state: this dict cannot be stored"
    ):
        check_contract(ByIndex())


@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(1, 30))
def test_top_items_returns_the_highest_scoring_allowed_items(seed, k, item_count):
    rng = np.random.default_rng(seed)
    scores, allowed = rng.normal(size=(3, item_count)), rng.random((3, item_count)) < 0.6
    for query, row in enumerate(top_items(scores, allowed, k)):
        expected = [item for item in np.argsort(-scores[query]) if allowed[query, item]][:k]
        assert row.tolist() == expected + [-1] * (k - len(expected))
