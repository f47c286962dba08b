"""JSON Lines with irregular or invalid records."""

import json

from shortlist.ingestion.reader import read_log
from tests.support.input_files import EVENTS, assert_read_fails, write_file


def test_nan_mixed_types_and_late_keys_are_accepted(tmp_path):
    records = [{"user_id": 1, "item_id": 'a": NaN}', "price": float("nan")}] * 500
    records.append({"user_id": "007", "item_id": "b", "price": 2, "rating": 5})
    path = write_file(tmp_path / "log.jsonl", "\n".join(map(json.dumps, records)))
    schema = read_log(path).log.schema
    assert set(schema.users.texts) == {"1", "007"}
    assert set(schema.items.texts) == {'a": NaN}', "b"}
    assert schema.measures == ["rating", "price"]


def test_a_truncated_record_is_reported_by_line_number(tmp_path):
    content = EVENTS.write_ndjson()[:-20]
    assert_read_fails(tmp_path / "log.jsonl", content, "line 600 is not a valid JSON object")


def test_excessive_nesting_is_rejected(tmp_path):
    assert_read_fails(tmp_path / "log.jsonl", '{"a":' + "[" * 5000 + "]" * 5000 + "}", "DepthLimit")
