"""The sources that store each item's neighbors."""

import numpy as np
import polars as pl
from numpy.testing import assert_allclose

from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.pipeline.config import TrainingSettings
from shortlist.sources import Baskets, Covisitation, ItemKnn, Variants
from shortlist.splitting.label_windows import create_label_windows
from shortlist.training.tuning import tune_source
from tests.support.logs import make_events, make_random_log


def get_neighbor_ids(state, log, item_id):
    row = log.schema.items.get_index(item_id)
    neighbors = state.columns[state.offsets[row] : state.offsets[row + 1]]
    return [log.schema.items.texts[item] for item in neighbors]


def test_item_knn_is_cosine_similarity():
    options = DataOptions(horizon="1", repeats="exclude")
    log = read_log(make_random_log(60, 25, 900), options=options).log
    interactions = np.zeros((len(log.schema.users), log.n_items))
    interactions[log.user_idx, log.events.item_idx] = 1
    interactions /= np.linalg.norm(interactions, axis=0)
    offsets, columns, values = ItemKnn(shrink=0).fit(log)
    neighbors, similarities = columns[: offsets[1]], values[: offsets[1]]
    assert sorted(neighbors) == list(range(1, log.n_items))
    assert_allclose(similarities, (interactions.T @ interactions)[0, neighbors], rtol=1e-5)


def test_covisitation_is_directed():
    rows = [
        (f"u{user}", item, day) for user in range(5) for day, item in enumerate(["phone", "case"])
    ]
    log = read_log(make_events(rows)).log
    state, get_index = Covisitation().fit(log), log.schema.items.get_index
    assert state.values[get_index("phone")] > 2 * state.values[get_index("case")]


def test_baskets_pair_only_items_that_were_bought_together():
    purchases = [("pasta", 0), ("sauce", 0), ("soap", 3), ("soap", 3), ("towel", 3.0001)]
    rows = [(f"u{user}", item, day) for user in range(5) for item, day in purchases]
    log = read_log(make_events(rows)).log
    state = Baskets().fit(log)
    assert get_neighbor_ids(state, log, "pasta") == ["sauce"]
    assert get_neighbor_ids(state, log, "towel") == ["soap"]


def test_variants_selects_the_product_column_and_retrieves_its_other_items():
    rng, indexes = np.random.default_rng(0), np.arange(240)
    columns = {"a": rng.permutation(indexes // 2), "b": indexes // 4, "c": indexes % 5}
    items = pl.DataFrame({name: [f"v{code}" for code in codes] for name, codes in columns.items()})
    items = items.with_columns(item_id=pl.Series([f"i{index}" for index in indexes]))
    rows = [
        (f"u{user}", f"i{4 * product + variant}", day)
        for user, product in enumerate(rng.integers(60, size=400))
        for day, variant in enumerate(rng.permutation(4)[:3])
    ]
    log = read_log(make_events(rows), items, options=DataOptions(horizon="1")).log
    window = create_label_windows(log, TrainingSettings())[0]
    source = tune_source(Variants(), log.truncate(window.history_ends), window).source
    assert source.by == "b"
    assert sorted(get_neighbor_ids(source.fit(log), log, "i9")) == ["i10", "i11", "i8"]
