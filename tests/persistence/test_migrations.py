"""Migrations are pure and leave plugin states unchanged, and stored keys cannot change silently."""

import json
import shutil
from copy import deepcopy
from typing import NamedTuple
from zipfile import ZipFile

import pytest

import shortlist
from shortlist import ShortlistError
from shortlist.data.schema import Column, Schema
from shortlist.persistence import serialization
from shortlist.persistence.deserialization import rebuild_state
from shortlist.persistence.migrations import MIGRATIONS, migrate_manifest
from shortlist.persistence.model_directory import FORMAT_VERSION, write_model_directory
from tests.support.archives import RELEASED_DIRECTORY

EARLIER_VERSIONS = range(1, FORMAT_VERSION)


class SchemaState(NamedTuple):
    schema: Schema


def find_archive(version):
    return min(RELEASED_DIRECTORY.glob(f"*model-{version}-*.zip"))


def read_manifest(version):
    with ZipFile(find_archive(version)) as archive:
        return json.loads(archive.read("model/manifest.json"))


def add_plugin_state(manifest, section, state):
    """Add a plugin with `state` to `manifest`, under the name of a built-in kind."""
    manifest["contents"]["config"][section]["ease"] = {"kind": "custom"}
    manifest["contents"][section]["ease"] = deepcopy(state)


@pytest.mark.parametrize("version", EARLIER_VERSIONS)
def test_a_migration_is_pure(version):
    manifest, migrate = read_manifest(version), MIGRATIONS[version - 1]
    contents = migrate(manifest)
    assert manifest == read_manifest(version)
    assert migrate(manifest) == contents


@pytest.mark.parametrize("version", EARLIER_VERSIONS)
def test_all_migrations_lead_to_the_current_version_without_modifying_the_input(version):
    manifest = read_manifest(version)
    assert migrate_manifest(manifest)["version"] == FORMAT_VERSION
    assert manifest == read_manifest(version)


@pytest.mark.parametrize("section", ["sources", "features"])
@pytest.mark.parametrize("version", EARLIER_VERSIONS)
def test_a_plugin_state_keeps_keys_that_were_renamed_in_built_in_states(version, section):
    state = {"place": 1, "demand": [2], "items": {"breadth": 3}, "shelf": {"place": 4}}
    manifest = read_manifest(version)
    add_plugin_state(manifest, section, state)
    assert migrate_manifest(manifest)["contents"][section]["ease"] == state


def test_a_format_3_plugin_state_that_holds_a_schema_loads(tmp_path):
    class Component:
        def fit(self, log) -> SchemaState: ...

    shutil.unpack_archive(find_archive(3), tmp_path)
    manifest = read_manifest(3)
    state = {"schema": manifest["contents"]["schema"], "$class": "SchemaState"}
    add_plugin_state(manifest, "features", state)
    paths = {path.name: path for path in (tmp_path / "model" / manifest["parts"]).iterdir()}
    migrated = migrate_manifest(manifest)["contents"]["features"]["ease"]

    actual = rebuild_state(Component(), serialization.deserialize(migrated, paths)).schema
    expected = shortlist.load(tmp_path / "model").pipeline.schema
    assert actual.task == expected.task
    assert actual.users.texts == expected.users.texts
    assert actual.items.get_index(expected.items.texts[5]) == 5
    actual_tokens, expected_tokens = (
        schema.item_attributes[0].tokens.columns.tolist() for schema in (actual, expected)
    )
    assert actual_tokens == expected_tokens


@pytest.mark.parametrize(
    "declared_keys",
    [["name", "kind", "delimiter"], ["name", "kind"], ["kind", "name", "separator"], None],
    ids=["renamed", "added", "reordered", "undeclared"],
)
def test_a_built_in_record_must_match_its_declared_keys(declared_keys, tmp_path, monkeypatch):
    contents = {"state": Column("tags", "list")}
    write_model_directory(tmp_path, contents)
    monkeypatch.setitem(serialization._STORED_KEYS, "Column", declared_keys)
    with pytest.raises(ShortlistError, match=r"Column has the fields .*records\.toml"):
        write_model_directory(tmp_path, contents)
