"""Lookups give the same results before and after serialization."""

from hypothesis import given
from hypothesis import strategies as st

from shortlist.data.vocabulary import Vocabulary
from shortlist.parsing.ids import normalize_id

ID_LISTS = st.lists(st.text(min_size=1) | st.sampled_from(["a", " a", "a ", "\ud800"]), unique=True)


def reload_vocabulary(vocabulary):
    return Vocabulary(**vocabulary._asdict())


@given(ID_LISTS)
def test_every_stored_id_maps_to_its_index_and_back(ids):
    indexed_ids = [(index, text) for index, text in enumerate(ids) if normalize_id(text)]
    for vocabulary in (Vocabulary(ids), reload_vocabulary(Vocabulary(ids))):
        assert [(vocabulary.get_index(text), text) for _, text in indexed_ids] == indexed_ids
        assert [vocabulary.get_id(index) for index in range(len(ids))] == ids
        assert vocabulary.texts == ids


def test_a_lookup_does_not_build_the_list_of_ids():
    vocabulary = reload_vocabulary(Vocabulary([f"item-{index}" for index in range(100)]))
    assert vocabulary.get_indexes(["item-7", "absent", " item-9 "]).tolist() == [7, -1, 9]
    assert "texts" not in vars(vocabulary)


def test_an_id_erased_in_place_is_unknown_and_is_not_stored():
    vocabulary = reload_vocabulary(Vocabulary(["kept", "erased"]))
    assert "erased" in vocabulary
    vocabulary.erase_in_place([1])
    assert "erased" not in vocabulary
    assert reload_vocabulary(vocabulary).texts == ["kept", ""]
