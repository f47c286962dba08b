"""Every released command, option, route and JSON key still exists. Additions are allowed."""

import json
from ast import literal_eval

import pytest

from tests.support.archives import RELEASED_DIRECTORY
from tests.support.interface import collect_json_keys, describe_cli, describe_openapi
from tests.support.servers import run_server

SNAPSHOTS = sorted(RELEASED_DIRECTORY.glob("interface-*"))


def read_snapshots(name):
    assert SNAPSHOTS
    return [json.loads((directory / f"{name}.json").read_text()) for directory in SNAPSHOTS]


def find_breaking_changes(released, actual):
    """Return the `released` declarations that `actual` removes or adds a required field to."""

    def parse_requirement(declaration):
        subject, separator, names = declaration.partition(" requires only ")
        return subject, set(literal_eval(names)) if separator else set()

    actual_requirements = {}
    for subject, names in map(parse_requirement, actual):
        actual_requirements.setdefault(subject, set()).update(names)
    return [
        declaration
        for declaration, (subject, names) in zip(
            released, map(parse_requirement, released), strict=True
        )
        if subject not in actual_requirements
        or (subject != declaration and actual_requirements[subject] - names)
    ]


def test_only_removals_and_new_requirements_are_breaking_changes():
    released = ["fit", "fit --out", "fit requires only ['a']"]
    assert find_breaking_changes(released, ["fit --out", "fit --new", "fit requires only []"]) == []
    assert find_breaking_changes(released, ["fit requires only ['a', 'b']"]) == released[1:]


def test_released_commands_and_options_exist():
    assert find_breaking_changes(sorted(set().union(*read_snapshots("cli"))), describe_cli()) == []


@pytest.mark.slow
def test_released_routes_and_fields_exist(model_directory, tmp_path):
    with run_server(model_directory, tmp_path / "state") as server:
        actual = describe_openapi(server.get("/openapi.json").json())
    released = set().union(*map(describe_openapi, read_snapshots("openapi")))
    assert find_breaking_changes(released, actual) == []


@pytest.mark.slow
def test_released_json_keys_exist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    actual = collect_json_keys()
    missing = [
        (output, key_path)
        for snapshot in read_snapshots("json-keys")
        for output, key_paths in snapshot.items()
        for key_path in key_paths
        if key_path not in actual[output]
    ]
    assert missing == []
