"""Builds an HNSW graph with FAISS, and exports its links as arrays."""

from typing import Any

import faiss
import numpy as np

from shortlist.neural.launcher import Arrays, Job, report_progress

POINTS_PER_BATCH = 50_000


def run(job: Job) -> Arrays:
    """Return the `HnswGraph` fields for the `points` and the search settings in `job`."""
    points = job["points"]
    index = faiss.IndexHNSWFlat(points.shape[1], job["links"])
    index.hnsw.efConstruction = job["build_breadth"]
    for start in range(0, len(points), POINTS_PER_BATCH):
        report_progress(f"HNSW: {start / len(points):.0%} built")
        index.add(points[start : start + POINTS_PER_BATCH])
    graph: Any = index.hnsw
    level_starts = faiss.vector_to_array(graph.cum_nneighbor_per_level)
    return {
        "offsets": faiss.vector_to_array(graph.offsets).astype(np.int64),
        "links": faiss.vector_to_array(graph.neighbors),
        "level_starts": level_starts[: graph.max_level + 2].astype(np.int32),
        "entry": np.array([graph.entry_point], np.int32),
    }
