"""Checks the limits of a JSON body before parsing, because a long parse would block the worker."""

import numpy as np
from starlette.exceptions import HTTPException

from shortlist.kernels.json_scan import scan_json
from shortlist.recommender.controls import (
    MAX_CONDITION_COUNT,
    MAX_CONDITION_VALUES,
    MAX_ID_LIST_LENGTH,
    format_length_error,
)
from shortlist.serving.schemas import MAX_LIST_LENGTH

MAX_NESTING_DEPTH = 8

_MAX_FIELD_LENGTHS = dict.fromkeys(["where", "cap"], MAX_CONDITION_COUNT) | dict.fromkeys(
    ["history", "own_list", "events", "items", "user_ids"], MAX_LIST_LENGTH
)


def check_body_limits(body: bytes) -> None:
    """Raise 400 if the JSON `body` is nested too deeply, or 422 if a container is too long."""
    depth, fields = scan_json(
        np.frombuffer(body, np.uint8), MAX_NESTING_DEPTH, MAX_CONDITION_VALUES
    )
    if depth > MAX_NESTING_DEPTH:
        raise HTTPException(400, f"body: exceeds the nesting limit of {MAX_NESTING_DEPTH} levels")
    if depth < 0:
        raise HTTPException(422, f"body: exceeds the limit of {MAX_CONDITION_VALUES} entries")
    for key_start, key_end, length, nested_length in fields:
        name = body[key_start:key_end][1:-1][:60].decode(errors="replace") or "body"
        if length > (limit := _MAX_FIELD_LENGTHS.get(name, MAX_ID_LIST_LENGTH)):
            raise HTTPException(422, f"{name}: {format_length_error(length, limit)}")
        if nested_length > MAX_CONDITION_VALUES:
            reason = format_length_error(nested_length, MAX_CONDITION_VALUES)
            raise HTTPException(422, f"{name}: a nested list or mapping {reason}")
