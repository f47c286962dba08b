"""The neural sources, and the presets that use them."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import shortlist
from shortlist import ShortlistError
from shortlist.data.queries import Queries, take_histories
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.pipeline.config import load_config
from shortlist.sources import Ease, SequentialTower, TwoTower
from shortlist.sources.sequential_tower import compute_target_spans
from shortlist.splitting.label_windows import create_label_windows
from shortlist.training.dataset import (
    build_ranker_dataset,
    fit_pipeline,
    select_applicable_components,
)
from tests.support.logs import FAST_FIT_OPTIONS, make_events, make_markov_log

IMPORT_WITHOUT_EXTRAS = "import sys; sys.modules.update(torch=None, faiss=None)\nimport shortlist\n"


def run_python(*arguments, cwd):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def retrieve_top_items(source, state, log, users):
    queries = Queries(log.schema, users, take_histories(log.events, users), log.cutoff)
    return source.retrieve(state, queries, np.ones((len(users), log.n_items), bool), 1)[:, 0]


@pytest.mark.slow
@pytest.mark.parametrize("source", [SequentialTower(epochs=30), TwoTower(history=1, batch=128)])
def test_a_tower_learns_a_markov_chain(source):
    log = read_log(make_markov_log()[0], options=DataOptions(horizon="1")).log
    window = create_label_windows(log, load_config().training)[0]
    train_log = log.truncate(window.history_ends)
    top_items = retrieve_top_items(source, source.fit(train_log), train_log, window.user_idx)
    assert np.mean(top_items == window.targets.item_idx) > 0.55


@pytest.mark.slow
def test_a_warm_start_keeps_the_learned_vectors_and_embeds_a_new_item(shop):
    new_item = shop.items.head(1).with_columns(item_id=pl.lit("new"))
    log, source = read_log(shop.events, pl.concat([shop.items, new_item])).log, SequentialTower()
    window = create_label_windows(log, load_config().training)[0]
    earlier_state = source.fit(log.truncate(window.history_ends))
    item_vectors = source.refit(log, earlier_state).items.vectors
    assert 0.9 < np.corrcoef(item_vectors.ravel(), earlier_state.items.vectors.ravel())[0, 1] < 1

    new_vector = item_vectors[log.schema.items.get_index("new")]
    cosines = item_vectors @ new_vector / np.linalg.norm(item_vectors, axis=1)
    nearest_ids = {log.schema.items.texts[item] for item in np.argsort(-cosines)[1:6]}
    assert nearest_ids <= set(shop.items.filter(category=new_item["category"][0])["item_id"])


@pytest.mark.slow
def test_a_warm_start_uses_only_a_fit_on_earlier_events(shop, monkeypatch):
    warm_start_sizes, fits, original_fit = [], [], Ease.fit

    def record_fit(self, log):
        state = original_fit(self, log)
        fits.append((state, log.n_events))
        return state

    def record_refit(self, log, earlier_state):
        warm_start_sizes.extend(
            (size, log.n_events) for state, size in fits if state is earlier_state
        )
        return record_fit(self, log)

    monkeypatch.setattr(Ease, "fit", record_fit)
    monkeypatch.setattr(Ease, "refit", record_refit)
    log = read_log(shop.events, options=DataOptions(horizon="14d")).log
    build_ranker_dataset(log, load_config(preset="fast")).fit_final_pipeline(log)
    assert len(warm_start_sizes) > 2
    assert all(earlier_size < later_size for earlier_size, later_size in warm_start_sizes)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "classic"])
def test_a_script_without_a_main_guard_fits_a_model_that_serves_without_pytorch(preset, tmp_path):
    (tmp_path / "script.py").write_text(f"""
import sys, shortlist
from shortlist.data.synthetic import synthetic_shop
model = shortlist.fit(*synthetic_shop(0.15), **{FAST_FIT_OPTIONS | {"preset": preset}!r})
model.save("model")
assert "torch" not in sys.modules
batch = model.recommend_many(model.user_ids).filter(user_id="user-1")
assert batch.select("item_id", "score").rows() == [item[:2] for item in model.recommend("user-1")]
print(model.recommend("user-1"), model.recommend("unknown"))
""")
    expected_output = run_python("script.py", cwd=tmp_path)
    assert expected_output.count("item_id") == 20
    script = "model = shortlist.load('model'); print(*map(model.recommend, ['user-1', 'unknown']))"
    assert run_python("-c", IMPORT_WITHOUT_EXTRAS + script, cwd=tmp_path) == expected_output


@pytest.mark.slow
def test_the_fast_preset_works_without_pytorch(shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert shortlist.fit(shop.events.head(300), **FAST_FIT_OPTIONS).recommend("user-1")


@pytest.mark.parametrize("preset", ["default", "classic"])
def test_a_neural_preset_without_pytorch_names_the_extra_to_install(preset, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ShortlistError, match=r"needs PyTorch.*\[neural\].*`fast`"):
        shortlist.fit("never read.csv", preset=preset)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["default", "classic"])
def test_towers_fit_a_log_of_one_event(preset):
    events = make_events([("u", "a", 0)])
    model = shortlist.fit(events, preset=preset, repeats="allow", progress=False)
    assert [item for item, score, _ in model.recommend("u") if np.isfinite(score)] == ["a"]


def test_the_classic_preset_has_38_features_on_tables_shaped_like_movielens():
    rng, events = np.random.default_rng(0), make_markov_log()[0]
    genre_pairs = [rng.choice(18, 2, replace=False) for _ in range(200)]
    items = {
        "item_id": [f"i{index}" for index in range(200)],
        "genres": [f"g{first}|g{second}" for first, second in genre_pairs],
        "title": [f"Film {index % 50} part {index}" for index in range(200)],
        "year": rng.integers(1930, 2000, 200),
    }
    users = {
        "user_id": [f"u{index}" for index in range(600)],
        "gender": rng.choice(["F", "M"], 600),
        "age": rng.choice([1, 18, 25, 35, 45, 50, 56], 600),
        "occupation": rng.integers(21, size=600),
        "zip": rng.integers(300, size=600),
    }
    events = events.with_columns(rating=rng.integers(1, 6, events.height))
    log = read_log(events, pl.DataFrame(items), pl.DataFrame(users)).log
    config = select_applicable_components(load_config(preset="classic"), log.schema)
    pipeline = fit_pipeline(log, config, fitted_states={"two-tower": None})
    assert len(pipeline.match_columns(config.ranker.columns)) == 38


def test_targets_span_a_period_from_the_next_session_under_a_global_temporal_split():
    days = [0, 0.001, 20, 22, 30, 30.001]
    rows = [(user, f"i{index}", day) for user in "uv" for index, day in enumerate(days)]
    log = read_log(make_events(rows), options=DataOptions(horizon="7d")).log
    starts, counts = compute_target_spans(log)
    assert starts.tolist() == [2, 2, 3, 4, 5, 6, 8, 8, 9, 10, 11, 12]
    assert counts.tolist() == [2, 2, 1, 2, 1, 0] * 2
