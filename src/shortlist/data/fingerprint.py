"""Hashes a log, to test whether two reads gave the same result."""

import hashlib
import json
from typing import Any

import numpy as np

from shortlist.data.log import Log


def compute_fingerprint(log: Log) -> str:
    """Hash the parsed contents of `log`, which do not depend on the input's file format."""
    schema = log.schema
    texts: list[Any] = [schema.users.texts, schema.items.texts, schema.event_types]
    arrays: list[Any] = [*log.events, *log.amounts.values()]
    for attribute in schema.item_attributes + schema.user_attributes:
        texts.append([attribute.name, attribute.labels])
        arrays += [*attribute.tokens, attribute.numbers]
    digest = hashlib.sha256(json.dumps(texts).encode())
    for array in arrays:
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return f"sha256:{digest.hexdigest()}"
