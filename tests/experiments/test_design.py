"""The experiment file. Its keys are field names, so these tests fail if a field is renamed."""

import json
import tomllib

import pytest

from shortlist import ShortlistError
from shortlist.experiments.design import read_experiment

# Every key of format version 1, with a value that is not its default.
VERSION_1_FILE = """
format = 1
name = "row"
salt = "0123456789abcdef"
traffic = 0.5
alpha = 0.01
always_valid = true
users = 3000
days = 14
contrasts = [["b", "control"]]
arms.control = {serves = "caller", share = 2.0}
arms.b = {serves = "source:ease", share = 3.0}
guardrails.latency = "+10"

[metric]
name = "returns"
lower_is_better = true
events = ["return"]
measure = "any"
from_list = true
"""


@pytest.fixture
def experiment_path(tmp_path):
    path = tmp_path / "row.toml"
    path.write_text(VERSION_1_FILE)
    return path


def test_the_file_has_exactly_the_version_1_keys(experiment_path, tmp_path):
    read_experiment(experiment_path).save(tmp_path / "copy.toml")
    assert tomllib.loads((tmp_path / "copy.toml").read_text()) == tomllib.loads(VERSION_1_FILE)


def test_the_json_for_the_exposure_log_has_exactly_the_version_1_keys(experiment_path):
    stored = json.loads(read_experiment(experiment_path).model_dump_json())
    assert stored | {"format": 1} == tomllib.loads(VERSION_1_FILE)


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_message"),
    [
        ("format = 1", "format = 2", "format version 2.*upgrade"),
        ('salt = "0123456789abcdef"', "", "has no 'salt'.*ab plan --out"),
        ("traffic =", "trafic =", "did you mean 'traffic'"),
        ("days = 14", "days =", "TOML"),
    ],
)
def test_an_invalid_file_is_rejected(experiment_path, old_text, new_text, expected_message):
    experiment_path.write_text(VERSION_1_FILE.replace(old_text, new_text))
    with pytest.raises(ShortlistError, match=rf"row\.toml: .*{expected_message}"):
        read_experiment(experiment_path)
