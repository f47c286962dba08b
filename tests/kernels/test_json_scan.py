"""The JSON scanner that checks a request's limits."""

import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shortlist.kernels.json_scan import scan_json

TEXTS = st.text('a"\\,[]{}é', max_size=5)
VALUES = st.recursive(
    st.none() | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=12
)


def iterate_containers(value, depth):
    """Yield the depth and length of each container in `value`, which is itself at `depth`."""
    if isinstance(value, list | dict):
        yield depth, max(len(value), 1)
        for child in value.values() if isinstance(value, dict) else value:
            yield from iterate_containers(child, depth + 1)


@given(st.dictionaries(TEXTS, VALUES))
def test_the_scan_agrees_with_a_parser(document):
    text = json.dumps(document).encode()
    depth, fields = scan_json(np.frombuffer(text, np.uint8), 100, 100)
    assert depth == max(depth for depth, _ in iterate_containers(document, 1))
    expected = [
        (key, lengths[0], max(lengths[1:], default=0))
        for key, value in document.items()
        if (lengths := [length for _, length in iterate_containers(value, 2)])
    ]
    assert [(json.loads(text[start:end]), *lengths) for start, end, *lengths in fields] == expected
