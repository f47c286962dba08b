"""The dictionary encoder agrees with a Python dict."""

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from shortlist.ingestion.dictionary_encoder import DictionaryEncoder


@given(st.lists(st.lists(st.text("ab\0é", max_size=20), max_size=30)))
def test_codes_follow_the_order_of_first_appearance(batches):
    encoder, expected = DictionaryEncoder(), {}
    for batch in batches:
        codes = encoder.encode(pl.Series(batch, dtype=pl.String))
        assert codes.tolist() == [expected.setdefault(text, len(expected)) for text in batch]
    assert encoder.texts.to_list() == list(expected)
