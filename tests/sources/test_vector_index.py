"""Search by HNSW, and its fallbacks to exact search."""

import sys

import numpy as np
import pytest

import shortlist
from shortlist.kernels import vectors
from shortlist.kernels.item_filter import ItemFilter
from shortlist.kernels.workspace import get_workspace
from shortlist.persistence.deserialization import rebuild
from shortlist.persistence.model_directory import read_model_directory, write_model_directory
from shortlist.sources.vector_index import SearchSettings, VectorIndex

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
VECTORS, USERS = (RNG.normal(size=(size, 16)).astype(np.float32) for size in (20_000, 100))
VECTORS += 3  # trained vectors have such a common component, which lowers HNSW recall


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """An index with an HNSW graph, after a save and load round trip."""
    directory = tmp_path_factory.mktemp("index")
    index = VectorIndex(VECTORS).build_graph(USERS[50:], 20, SearchSettings())
    write_model_directory(directory, {"index": index})
    return rebuild(read_model_directory(directory)["index"], VectorIndex)


def sample_allowed_items(allowed_share):
    return np.random.default_rng(1).random((len(USERS), len(VECTORS))) < allowed_share


def test_graph_search_has_high_recall(index):
    item_filter = ItemFilter.from_dense(sample_allowed_items(0.9))
    max_visits, workspace = len(VECTORS) // 4, get_workspace(len(VECTORS))
    actual = vectors.search_graph(
        USERS, VECTORS, index.graph, item_filter, 20, index.ef_search, max_visits, workspace
    )
    expected = vectors.search_exact(USERS, VECTORS, index.items, item_filter, 20)
    assert np.mean([np.isin(*rows).mean() for rows in zip(actual, expected, strict=True)]) > 0.97


@pytest.mark.parametrize("allowed_share", [1, 0.5, 0.02, 0.0005, 0])
@pytest.mark.parametrize("k", [10, 300])
def test_a_filter_never_shortens_a_list(index, allowed_share, k):
    allowed = sample_allowed_items(allowed_share)
    allowed[np.arange(len(USERS))[:, None], np.argsort(-USERS @ VECTORS.T)[:, :150]] = False
    for query, row in enumerate(index.search(USERS, ItemFilter.from_dense(allowed), k)):
        items = row[row >= 0]
        assert len(set(items)) == len(items) == min(k, allowed[query].sum())
        assert allowed[query, items].all()
        assert (np.diff(VECTORS[items] @ USERS[query]) < 1e-5).all()


def test_a_graph_on_a_subset_returns_only_its_items():
    exact_index = VectorIndex(VECTORS, searchable_items=np.arange(1, 9000, 3, dtype=np.int32))
    graph_index = exact_index.build_graph(USERS, 20, SearchSettings())
    assert graph_index.graph is not None
    item_filter = ItemFilter.from_dense(sample_allowed_items(1))
    items = graph_index.search(USERS, item_filter, 20)
    assert np.isin(items, exact_index.searchable_items).all()
    assert (items == exact_index.search(USERS, item_filter, 20))[:, 0].mean() > 0.95


def test_low_recall_falls_back_to_exact_search():
    settings = SearchSettings(links=4, build_breadth=4, recall=1)
    assert VectorIndex(VECTORS).build_graph(USERS, 100, settings).graph is None


def test_missing_faiss_falls_back_to_exact_search(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    assert VectorIndex(VECTORS).build_graph(USERS, 20, SearchSettings()).graph is None


def test_a_model_with_a_graph_fills_its_lists_and_reloads(shop, tmp_path):
    tower = {"epochs": 2, "search": {"hnsw_from": 100}}
    config = {"training": {"windows": 1, "most_windows": 1}, "sources": {"sequential-tower": tower}}
    model = shortlist.fit(*shop, config=config, repeats="exclude", progress=False)
    model.save(tmp_path)
    reloaded = shortlist.load(tmp_path)
    assert reloaded.pipeline.source_states["sequential-tower"].items.graph is not None
    lists = model.recommend_many(model.user_ids, 100)
    assert lists.height == 100 * len(model.user_ids)
    assert lists.equals(reloaded.recommend_many(model.user_ids, 100))
