"""Table output: streaming, formula escaping, and atomicity."""

import itertools
import shutil
import stat
import subprocess
import sys
import threading

import polars as pl
import pytest

from shortlist import ShortlistError
from shortlist.io.writers import check_table_output, write_frames, write_table, write_text
from shortlist.recommender.model import Recommender
from tests.support.input_files import CLEAN_CSV, EVENTS, read_all_files, write_file

READERS = {"parquet": pl.read_parquet, "csv": pl.read_csv, "jsonl": pl.read_ndjson}


@pytest.mark.parametrize("suffix", READERS)
def test_frames_are_written_as_one_table(suffix, tmp_path):
    table, path = EVENTS.drop("timestamp"), tmp_path / f"out.{suffix}"
    assert write_frames(table.iter_slices(70), path) == table.height
    assert READERS[suffix](path).equals(table)
    assert list(tmp_path.iterdir()) == [path]


def test_parquet_frames_are_generated_on_the_calling_thread(tmp_path):
    frames = (pl.DataFrame({"thread_id": [threading.get_ident()]}) for _ in range(20))
    write_frames(frames, path := tmp_path / "out.parquet")
    assert pl.read_parquet(path)["thread_id"].to_list() == [threading.get_ident()] * 20


def test_a_parquet_sink_failure_stops_the_generator(tmp_path):
    frames = (pl.DataFrame({f"column_{index}": [1]}) for index in itertools.count())
    with pytest.raises(pl.exceptions.SchemaError):
        write_frames(frames, tmp_path / "out.parquet")
    assert not list(tmp_path.iterdir())


def test_formulas_are_escaped_except_in_ids(tmp_path):
    cells = ["=1+1", "+1", "-1", "@x", "\tx", " =x", "a=b"]
    path = tmp_path / "out.csv"
    write_table(pl.DataFrame({"item_id": cells, "title": cells, "score": -1.5}), path)
    frame = pl.read_csv(path)
    assert frame["item_id"].to_list() == cells
    assert frame["title"].to_list() == [f"'{cell}" for cell in cells[:-1]] + ["a=b"]
    assert set(frame["score"]) == {-1.5}


def test_a_new_file_gets_the_given_permissions_and_keeps_them(tmp_path):
    write_text("first", path := tmp_path / "key", permissions=0o600)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    write_text("second", path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("source", ["/log.csv", "", "/l*g.csv", "/link.csv", "#log.*"])
def test_an_input_is_rejected_as_the_output(source, tmp_path):
    path = write_file(tmp_path / "log.csv", CLEAN_CSV)
    (tmp_path / "link.csv").symlink_to(path)
    with pytest.raises(ShortlistError, match="also an input"):
        check_table_output(path, [f"{tmp_path}{source}"])


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_an_interrupt_keeps_the_previous_file(suffix, run_cli, tmp_path, monkeypatch):
    def interrupt_after_one_batch(*args, **kwargs):
        yield pl.DataFrame({"user_id": ["a"], "item_id": ["b"]})
        raise KeyboardInterrupt

    monkeypatch.setattr(Recommender, "recommend_batches", interrupt_after_one_batch)
    path = write_file(tmp_path / f"lists.{suffix}", "previous content")
    assert "interrupted" in run_cli(f"recommend MODEL --all --out {path}", 130).err
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "previous content"


@pytest.mark.slow
def test_a_full_disk_keeps_the_previous_files(tmp_path, model_directory):
    """A file size limit makes each write fail as it would on a full disk."""
    shutil.copytree(model_directory, tmp_path / "model")
    for suffix in READERS:
        write_file(tmp_path / f"lists.{suffix}", "previous content")
    expected_paths, expected_contents = set(tmp_path.rglob("*")), read_all_files(tmp_path)
    script = """
import resource, pathlib, numpy, polars, shortlist
from shortlist.io.writers import write_table
model, table = shortlist.load("model"), polars.DataFrame({"x": numpy.random.rand(50_000)})
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
for path in sorted(pathlib.Path().iterdir()):
    try:
        model.save(path) if path.is_dir() else write_table(table, path)
    except OSError as error:
        print(f"{error.filename}: {error.strerror}")
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    for line, path in zip(output.splitlines(), sorted(tmp_path.iterdir()), strict=True):
        assert line.startswith(f"{path.name}: cannot be written")
    assert set(tmp_path.rglob("*")) == expected_paths
    assert read_all_files(tmp_path) == expected_contents
