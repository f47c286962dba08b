"""A model directory is saved atomically, and is rejected if it is corrupted."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import shortlist
from shortlist import ShortlistError
from shortlist.persistence import model_directory as storage
from tests.support.input_files import read_all_files


@pytest.fixture
def directory(model_directory, tmp_path):
    return shutil.copytree(model_directory, tmp_path / "model")


def test_a_model_directory_holds_only_plain_data(directory):
    paths = [path for path in read_all_files(directory) if path.name != ".lock"]
    assert {path.suffix for path in paths} == {".json", ".npy", ".parquet", ".txt"}
    arrays = [np.load(path, allow_pickle=False) for path in paths if path.suffix == ".npy"]
    assert {array.dtype.kind for array in arrays} <= set("biuf")


def test_a_corrupted_or_missing_file_is_reported_by_name(directory):
    for path in sorted(directory.glob("parts-*/*"))[::7]:
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        with pytest.raises(ShortlistError, match=f"{path.name} is missing or corrupted"):
            shortlist.load(directory)
        path.unlink()
        with pytest.raises(ShortlistError, match=path.name):
            shortlist.load(directory)
        path.write_bytes(content)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text[:100],
        lambda text: "[]",
        lambda text: text.replace('"seed": 0', '"seed": 1'),
    ],
)
def test_a_corrupted_manifest_is_refused(directory, edit):
    manifest = directory / "manifest.json"
    manifest.write_text(edit(manifest.read_text()))
    with pytest.raises(ShortlistError, match=r"manifest\.json is missing or corrupted"):
        shortlist.load(directory)


def test_a_newer_format_is_refused(directory):
    manifest = directory / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(ShortlistError, match=r"format version 99.*upgrade"):
        shortlist.load(directory)


def test_a_ranker_trained_on_other_features_is_refused(directory):
    contents = storage.read_model_directory(directory)
    contents["ranker"]["columns"].pop()
    storage.write_model_directory(directory, contents)
    with pytest.raises(ShortlistError, match="other features"):
        shortlist.load(directory)


def test_a_failed_save_leaves_the_previous_model_unchanged(model, directory, monkeypatch):
    def raise_disk_full(*arguments, **options):
        raise OSError(28, "No space left on device")

    expected = read_all_files(directory)
    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save(directory)
    assert read_all_files(directory) == expected


@pytest.mark.slow
def test_a_killed_save_keeps_the_previous_model_and_the_next_save_cleans_up(model, directory):
    script = """
import os, pathlib, sys, shortlist
model = shortlist.load(sys.argv[1])
pathlib.Path.replace = lambda *paths: os._exit(9)
model.save(sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, directory], check=False).returncode == 9
    loaded = shortlist.load(directory)
    loaded.save(directory)
    assert len(list(directory.glob("parts-*"))) == 1
    assert loaded.recommend("user-1") == model.recommend("user-1")
    assert shortlist.load(directory).summary == model.summary


def test_other_files_are_never_replaced(model, tmp_path):
    (tmp_path / "manifest.json").write_text("unrelated")
    for destination in (tmp_path, tmp_path / "manifest.json"):
        with pytest.raises(ShortlistError, match="not a model"):
            model.save(destination)
    assert read_all_files(tmp_path) == {tmp_path / "manifest.json": b"unrelated"}


@pytest.mark.slow
def test_a_model_recommends_without_lightgbm(directory):
    script = "import sys, shortlist; sys.modules['lightgbm'] = None\n"
    script += "print(len(shortlist.load(sys.argv[1]).recommend('user-1')))"
    assert subprocess.check_output([sys.executable, "-c", script, directory]).strip() == b"10"
