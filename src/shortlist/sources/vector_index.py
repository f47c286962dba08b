"""Maximum inner product search: exact, or by HNSW in a large catalog."""

from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from pydantic import Field

from shortlist.kernels.arrays import Floats, Ints
from shortlist.kernels.item_filter import ItemFilter
from shortlist.kernels.vectors import HnswGraph, search_exact, search_graph
from shortlist.kernels.workspace import get_index_range, get_workspace
from shortlist.neural.launcher import run_job
from shortlist.runtime.progress import log_progress
from shortlist.settings import Settings

VISIT_COST = 4  # visiting a graph node costs about as much as scanning this many items
MIN_EF_SEARCH = 100
MAX_CALIBRATION_USERS = 200


class SearchSettings(Settings):
    """When and how a tower searches its item vectors by HNSW, which needs the `ann` extra."""

    # benchmarks/vector_search.py measures the item count at which HNSW becomes faster.
    hnsw_from: int = Field(
        30_000, ge=1, description="Minimum item count for HNSW; fewer items are searched exactly."
    )
    recall: float = Field(
        0.985,
        gt=0,
        le=1,
        description="Share of their exact top items that sample users must get; the search widens "
        "until they do, or else stays exact.",
    )
    links: int = Field(24, ge=4, le=256, description="Links per graph node: FAISS's `M`.")
    build_breadth: int = Field(
        80, ge=4, le=4000, description="Beam width while building: FAISS's `efConstruction`."
    )


class VectorIndex(NamedTuple):
    """Item vectors, with an optional HNSW graph."""

    vectors: Floats  # (item_count, width)
    graph: HnswGraph | None = None
    ef_search: int = 0
    searchable_items: Ints | None = None  # sorted; None means all items

    @property
    def items(self) -> Ints:
        """The items that a search may return."""
        items = self.searchable_items
        return get_index_range(len(self.vectors)) if items is None else items

    def build_graph(self, users: Floats, k: int, settings: SearchSettings) -> VectorIndex:
        """Return a copy of the index with an HNSW graph that is built with `settings`.

        `ef_search` is increased until the recall at `k` of the sample vectors `users` reaches
        `settings.recall`. If FAISS is not installed or that recall is not reached, the index is
        returned unchanged.
        """
        vectors, items = self.vectors, self.items
        if not find_spec("faiss"):
            log_progress(f"searching {len(items):,} items exactly; the `ann` extra would be faster")
            return self
        graph = _build_hnsw_graph(_project_for_graph(vectors[items], users), items, settings)
        users, workspace = users[:MAX_CALIBRATION_USERS], get_workspace(len(vectors))
        empty_sets = np.arange(len(users) + 1), np.full(len(users), -1, np.int32)
        allow_all = ItemFilter(~workspace.flags, *empty_sets)
        exact_items = search_exact(users, vectors, items, allow_all, k)
        ef_search = max(MIN_EF_SEARCH, k)
        while ef_search <= max(len(items) // 50, 4 * MIN_EF_SEARCH):
            top_items = search_graph(
                users, vectors, graph, allow_all, k, ef_search, len(items), workspace
            )
            if (top_items[..., None] == exact_items[:, None]).any(1).mean() >= settings.recall:
                return self._replace(graph=graph, ef_search=ef_search)
            ef_search += ef_search // 2
        log_progress(
            f"searching {len(items):,} items exactly: HNSW recall is below {settings.recall:.1%}"
        )
        return self

    def search(self, users: Floats, item_filter: ItemFilter, k: int) -> Ints:
        """Return the top `k` items that `item_filter` allows for each vector in `users`.

        A row is padded with -1 if too few items are allowed, or if its vector is zero.
        """
        vectors, graph, ef_search, _ = self
        if graph is None:
            return search_exact(users, vectors, self.items, item_filter, k)
        max_visits = max(len(graph.offsets) // VISIT_COST, 40 * ef_search)
        workspace = get_workspace(len(vectors))
        top_items = search_graph(
            users, vectors, graph, item_filter, k, ef_search, max_visits, workspace
        )
        # With a selective filter the graph returns too few items, and a scan is faster anyway.
        is_partial = top_items[:, -1:] < 0
        if not is_partial.any():
            return top_items
        exact_items = search_exact(users * is_partial, vectors, self.items, item_filter, k)
        return np.where(is_partial, exact_items, top_items)


def _build_hnsw_graph(points: Floats, items: Ints, settings: SearchSettings) -> HnswGraph:
    """Build a graph on `points`, in which the node of `points[i]` is the item `items[i]`."""
    graph = HnswGraph(**run_job("hnsw", settings.model_dump(), {"points": points}))
    offsets = np.zeros(items[-1] + 1, np.int64)
    offsets[items] = graph.offsets[:-1]
    links = np.append(items, np.int32(-1))[graph.links]
    return HnswGraph(offsets, links, graph.level_starts, items[graph.entry])


def _project_for_graph(vectors: Floats, users: Floats) -> Floats:
    """Map item `vectors` to points that are close if their scores correlate across `users`.

    Trained vectors share a large common component, so a graph on the raw vectors has low recall.
    """
    points: Floats = vectors @ np.asarray(np.linalg.qr(users, mode="r"), np.float32).T
    points -= points.mean(axis=0)
    points /= np.linalg.norm(points, axis=1, keepdims=True).clip(1e-20)
    return points
