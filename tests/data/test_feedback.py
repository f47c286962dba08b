"""Dislikes, low ratings and impressions never count as positives. All data is synthetic."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import shortlist
from tests.support.logs import FAST_FIT_OPTIONS, get_item_ids, make_events

GENRE_COUNT, FILMS_PER_GENRE = 6, 12
DISLIKED = "disliked-film"


def make_film_rows():
    """Each user watches two genres, and half of them also have an event with `DISLIKED`."""
    rng, rows = np.random.default_rng(0), []
    for user in range(500):
        for genre in rng.choice(GENRE_COUNT, 2, replace=False):
            for film in rng.choice(FILMS_PER_GENRE, 6, replace=False):
                rows.append((f"u{user}", f"g{genre}-{film}", rng.random() * 60, True))
        if user % 2:
            rows.append((f"u{user}", DISLIKED, rng.random() * 60, False))
    return make_events(rows, "is_liked_row")


FILMS = make_film_rows()
FEEDBACK_ENCODINGS = {
    "types": {"type": ("play", "dislike")},
    "impressions": {"type": ("play", "impression")},
    "ga4": {"type": ("purchase", "remove_from_cart")},
    "stars": {"rating": (5, 1)},
    "signed": {"rating": (1, -1)},
    "label": {"label": (1, 0)},
    "is_click": {"is_click": (True, False)},
}


def make_film_events(encoding):
    [(column, (liked, disliked))] = FEEDBACK_ENCODINGS[encoding].items()
    values = pl.when("is_liked_row").then(pl.lit(liked)).otherwise(pl.lit(disliked))
    return FILMS.with_columns(values.alias(column)).drop("is_liked_row")


@cache
def fit_films(encoding=None):
    events = (
        make_film_events(encoding)
        if encoding
        else FILMS.filter("is_liked_row").drop("is_liked_row")
    )
    return shortlist.fit(events, **FAST_FIT_OPTIONS)


def compute_mean_rank(model, history, genre):
    ranked = get_item_ids(model.recommend(history=history, k=100, exclude=[f"g{genre}-0"]))
    return np.mean([rank for rank, item in enumerate(ranked) if item.startswith(f"g{genre}-")])


@pytest.mark.slow
@pytest.mark.parametrize("encoding", FEEDBACK_ENCODINGS)
def test_an_item_with_only_negative_feedback_is_not_recommended(encoding):
    model = fit_films(encoding)
    assert DISLIKED not in get_item_ids(model.recommend("a new user"))
    assert DISLIKED not in model.recommend_many(model.user_ids, k=3)["item_id"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoding", "negative"),
    [
        ("types", {"type": "dislike"}),
        ("types", {"type": "Thumbs Down"}),
        ("stars", {"rating": 1}),
        (None, {"type": "dislike"}),
    ],
)
@pytest.mark.parametrize("has_history", [False, True])
def test_a_negative_event_lowers_the_items_neighbors(encoding, negative, has_history):
    model = fit_films(encoding)
    positives = ["g0-1", "g0-2", "g1-1", "g1-2"] if has_history else []
    genre = model.recommend(history=positives)[0].item_id[1]
    history = [*positives, {"item_id": f"g{genre}-0"} | negative]
    assert compute_mean_rank(model, history, genre) > compute_mean_rank(model, positives, genre) + 2


@pytest.mark.slow
def test_stored_negatives_live_negatives_and_batches_give_the_same_recommendations():
    model = fit_films("types")
    user_ids = ["u1", "u2", "u3"]
    batch = model.recommend_many(user_ids, k=100)
    for user_id in user_ids:
        history = make_film_events("types").filter(user_id=user_id).sort("timestamp").to_dicts()
        expected = get_item_ids(model.recommend(history=history, k=100))
        assert get_item_ids(model.recommend(user_id, k=100)) == expected
        assert batch.filter(user_id=user_id)["item_id"].to_list() == expected


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["impressions", "types", None])
def test_a_live_impression_does_not_change_the_recommendations(encoding):
    model = fit_films(encoding)
    history = ["g1-1", {"item_id": "g0-0", "type": "impression"}]
    assert model.recommend(history=history) == model.recommend(history=["g1-1"])


@pytest.mark.parametrize(
    ("types", "is_recommendable"),
    [
        (["dislike"], False),
        (["purchase", "purchase", "dislike"], False),
        (["dislike", "view"], False),
        (["dislike", "purchase"], True),
        (["purchase", "refund"], False),
        (["add_to_cart", "remove_from_cart"], False),
        (["add_to_cart", "remove_from_cart", "add_to_cart"], True),
        (["purchase", "add_to_cart", "remove_from_cart"], True),
        (["dislike", "remove_from_cart", "view"], False),
        (["purchase", "purchase", "refund"], True),
    ],
)
def test_a_rejected_item_is_excluded_even_where_repeats_are_allowed(model, types, is_recommendable):
    history = [{"item_id": "item-3", "type": name} for name in types]
    assert ("item-3" in get_item_ids(model.recommend(history=history, k=1000))) == is_recommendable


def test_on_a_log_with_no_types_only_a_purchase_is_a_repeat(model):
    def recommend_after(**event):
        return model.recommend(history=[{"item_id": "item-3"} | event], k=1000, explain=True)

    assert recommend_after(type="purchase") == recommend_after()
    assert recommend_after(type="support_ticket") == model.recommend(k=1000, explain=True)
    [viewed] = [row for row in recommend_after(type="view") if row.item_id == "item-3"]
    assert "rebuy" not in viewed.why.sources


@pytest.mark.slow
def test_baselines_ignore_negative_events():
    def evaluate_popular(events):
        evaluation = shortlist.evaluate(events, horizon="7d", ablations=False, **FAST_FIT_OPTIONS)
        return evaluation.results.systems["popular"].metrics["ndcg@10"]

    expected = evaluate_popular(make_film_events("types").filter(type="play"))
    assert evaluate_popular(make_film_events("types")) == pytest.approx(expected)


def test_one_row_does_not_decide_the_default_target():
    events = make_film_events("types")
    events = pl.concat([events, events.tail(1).with_columns(type=pl.lit("purchase"))])
    assert shortlist.check(events, progress=False).log.schema.target_types == ["play", "purchase"]


@pytest.mark.slow
def test_a_refit_keeps_the_targets_and_allows_a_named_type_to_be_absent():
    events = make_film_events("types").with_columns(pl.col("type").replace("dislike", "meh"))
    earlier_model = shortlist.fit(events, negative="meh", **FAST_FIT_OPTIONS)
    events = events.with_columns(pl.col("type").replace("meh", "purchase"))
    refitted = shortlist.fit(events, like=earlier_model, force=True, progress=False)
    assert refitted.pipeline.schema.target_types == ["play"]


@pytest.mark.slow
def test_check_and_the_model_summary_report_negative_counts(run_cli):
    make_film_events("types").with_columns(pl.col("type").replace("dislike", "meh")).write_csv(
        "e.csv"
    )
    assert "negatives: 250 'meh'" in run_cli("check e.csv --negative meh").out
    assert "negatives: 250 events rated below 3" in str(fit_films("stars").summary)


@pytest.mark.slow
def test_a_live_rating_equal_to_the_unrated_marker_is_not_a_negative():
    rows = [(f"u{row % 7}", f"i{row % 9}", row, [0, 0, 0, 2, 8, 10][row % 6]) for row in range(60)]
    model = shortlist.fit(make_events(rows, "rating"), **FAST_FIT_OPTIONS)
    expected = model.recommend(history=["i1"])
    assert model.recommend(history=[{"item_id": "i1", "rating": 0}]) == expected
