"""A save overwrites only a model, and a load returns a consistent version during a save."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import shortlist
from shortlist import ShortlistError
from shortlist.persistence import model_directory
from tests.support.input_files import read_all_files


@pytest.mark.parametrize(
    "files",
    [
        {".lock": "", "manifest.json": '{"name": "a web app"}'},
        {".lock": "", "manifest.json": "not JSON"},
        {".lock": "", "notes.txt": "unrelated"},
        {".lock": "4242"},
        {"parts-0123456789ab/data": "", "manifest.json": '{"format": "another-program"}'},
    ],
    ids=", ".join,
)
def test_a_save_refuses_another_programs_directory(files, model, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    expected = read_all_files(tmp_path)
    with pytest.raises(ShortlistError, match="is not a model"):
        model.save(tmp_path)
    assert read_all_files(tmp_path) == expected


@pytest.mark.parametrize(
    "corruption", ["truncated manifest", "no manifest", "no parts", "only a lock"]
)
def test_a_save_replaces_a_corrupted_model(corruption, model, model_directory, tmp_path):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    if corruption == "truncated manifest":
        (directory / "manifest.json").write_text('{"form')
    if corruption in ("no manifest", "only a lock"):
        (directory / "manifest.json").unlink()
    if corruption in ("no parts", "only a lock"):
        shutil.rmtree(next(directory.glob("parts-*")))
    model.save(directory)
    assert shortlist.load(directory).name == model.name


@pytest.mark.parametrize(
    ("module", "function_name"),
    [(model_directory, "_hash_file"), (np, "load")],
    ids=["checksum", "mmap"],
)
def test_a_load_retries_after_a_save(module, function_name, model, tmp_path, monkeypatch):
    """The save runs after the load has read its first file."""
    model.save(tmp_path)
    original = getattr(module, function_name)

    def read_and_save(*arguments, **keywords):
        result = original(*arguments, **keywords)
        monkeypatch.setattr(module, function_name, original)
        replace(model, name="newer").save(tmp_path)
        return result

    monkeypatch.setattr(module, function_name, read_and_save)
    loaded = shortlist.load(tmp_path)
    assert loaded.name == "newer"
    assert loaded.recommend("user-1") == model.recommend("user-1")
