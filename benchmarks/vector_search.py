"""Compares HNSW with exact search, one query at a time, on a trained tower's vectors.

    python -m benchmarks.vector_search MODEL [--sizes 10000 100000 1000000]

The catalogs are synthetic: the model's item vectors are repeated up to each size and multiplied by
noise. The queries are the vectors of real users, disjoint from those that calibrate the graph.
"""

import argparse
import time
from collections.abc import Callable

import faiss
import numpy as np

import shortlist
from benchmarks.measurement import measure_call_ms, print_header, print_row
from shortlist.data.queries import Queries, take_histories
from shortlist.kernels.arrays import Floats
from shortlist.kernels.item_filter import ItemFilter
from shortlist.sources.tower import MAX_SAMPLE_USERS, Tower
from shortlist.sources.vector_index import VectorIndex

QUERY_COUNT = 200


def compare_indexes(item_vectors: Floats, user_vectors: Floats, tower: Tower) -> list[str]:
    """Index `item_vectors` with the search settings of `tower`, and return one table row.

    The first `QUERY_COUNT` of `encode_users` are the queries, and the rest calibrate the graph.
    """
    queries, k = user_vectors[:QUERY_COUNT, None], tower.top
    exact_index, start = VectorIndex(item_vectors), time.perf_counter()
    hnsw_index = exact_index.build_graph(user_vectors[QUERY_COUNT:], k, tower.search)
    build_seconds = time.perf_counter() - start
    faiss_index = faiss.IndexFlatIP(item_vectors.shape[1])
    faiss_index.add(item_vectors)
    allow_all = ItemFilter.from_dense(np.ones((1, len(item_vectors)), bool))

    def measure_median_ms(search: Callable[..., object], *arguments: object) -> float:
        return float(np.median([measure_call_ms(search, query, *arguments) for query in queries]))

    faiss_ms = measure_median_ms(faiss_index.search, k)
    exact_ms = measure_median_ms(exact_index.search, allow_all, k)
    hnsw_ms = measure_median_ms(hnsw_index.search, allow_all, k)
    hits = [
        np.isin(hnsw_index.search(query, allow_all, k), exact_index.search(query, allow_all, k))
        for query in queries
    ]
    return [
        f"{len(item_vectors):,}",
        *(f"{latency_ms:.3g}" for latency_ms in (faiss_ms, exact_ms, hnsw_ms)),
        f"{min(faiss_ms, exact_ms) / hnsw_ms:.1f}",
        f"{np.mean(hits):.1%}",
        f"{build_seconds:.0f}",
        str(hnsw_index.ef_search),
    ]


def main() -> None:
    """Print one table row for each catalog size."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    sizes = [10_000, 30_000, 100_000, 1_000_000]
    parser.add_argument("--sizes", type=int, nargs="+", default=sizes)
    parser.add_argument("--noise", type=float, default=0.3, help="the factor's standard deviation")
    arguments = parser.parse_args()
    model, rng = shortlist.load(arguments.model), np.random.default_rng(0)
    pipeline, sources = model.pipeline, model.pipeline.config.sources.items()
    name, tower = next((name, source) for name, source in sources if isinstance(source, Tower))
    state = pipeline.source_states[name]
    active_users = np.flatnonzero(np.diff(model.events.offsets))
    user_idx = rng.permutation(active_users)[: QUERY_COUNT + MAX_SAMPLE_USERS].astype(np.int32)
    histories = take_histories(model.events, user_idx)
    queries = Queries(pipeline.schema, user_idx, histories, pipeline.snapshot.cutoff)
    user_vectors = tower.encode_users(state, queries)

    faiss.omp_set_num_threads(1)
    print(f"{name}, top {tower.top}")
    latency_titles = ("FAISS flat (ms)", "Exact (ms)", "HNSW (ms)")
    print_header("Items", *latency_titles, "Speedup", "Recall", "Build (s)", "ef_search")
    for size in arguments.sizes:
        item_vectors = np.resize(state.items.vectors, (size, user_vectors.shape[1]))
        item_vectors *= 1 + arguments.noise * rng.standard_normal(item_vectors.shape, np.float32)
        print_row(*compare_indexes(item_vectors, user_vectors, tower))


if __name__ == "__main__":
    main()
