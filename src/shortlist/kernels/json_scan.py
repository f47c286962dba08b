"""Measures the nesting and container lengths of a JSON document without parsing its values."""

import numpy as np

from shortlist.kernels.arrays import Bytes
from shortlist.kernels.jit import kernel

_QUOTE, _BACKSLASH, _COMMA, _OPEN, _CLOSE = b'"\\,{}'


@kernel
def scan_json(
    text: Bytes, max_depth: int, max_fields: int
) -> tuple[int, list[tuple[int, int, int, int]]]:
    """Return the nesting depth of `text`, and a row for each top-level array or object field.

    A row has the start and end offsets of the field's key, the length of its value, and the maximum
    length of a container nested in that value. An empty container has length 1. The scan stops when
    the depth exceeds `max_depth` or the field count exceeds `max_fields`. In the second case, the
    returned depth is -1.
    """
    lengths = np.zeros(max_depth + 1, np.int64)
    fields = [(0, 0, 0, 0) for _ in range(0)]
    depth = greatest_depth = key_start = key_end = nested_length = offset = 0
    while offset < len(text):
        byte = text[offset]
        if byte == _QUOTE:
            start = offset
            offset += 1
            while offset < len(text) and text[offset] != _QUOTE:
                offset += 2 if text[offset] == _BACKSLASH else 1
            if depth == 1:
                key_start, key_end = start, offset + 1
        elif byte == _COMMA:
            lengths[depth] += 1
            if lengths[1] > max_fields:
                return -1, fields
        elif byte | 0x20 == _OPEN:  # setting bit 0x20 maps [ and ] to { and }
            depth += 1
            greatest_depth = max(greatest_depth, depth)
            if depth > max_depth:
                break
            lengths[depth] = 1
        elif byte | 0x20 == _CLOSE:
            if depth <= 1 or len(fields) > max_fields:  # end of the document, or invalid JSON
                break
            if depth == 2:
                fields.append((key_start, key_end, lengths[2], nested_length))
                nested_length = 0
            else:
                nested_length = max(nested_length, lengths[depth])
            depth -= 1
        offset += 1
    return greatest_depth, fields
