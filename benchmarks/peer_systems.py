"""Runs one peer recommender through its own API, in the environment of peer_requirements.txt.

    python peer_systems.py SPLIT_DIRECTORY JOB_AS_JSON

It fits on events.parquet, and writes lists.parquet for the users in ask.parquet. Then it prints the
latency of each of the job's single requests, in milliseconds. It must run on Python 3.11. Each
library is imported where it is used, so that a peer's time and memory include only its own.
"""

import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

MAX_EASE_ITEMS = 13_000
PAIR = ["user_id", "item_id"]


class Job(NamedTuple):
    """The peer to run, and its task."""

    system: str  # the name of a `Peer` subclass
    settings: dict[str, dict[str, Any]]  # hyperparameters by class name, always with "Popular"
    k: int
    repeats: bool  # whether seen items may be recommended
    last_n: int | None  # the events held out per user, or None for a global temporal split
    horizon_days: int | None
    request_user_ids: Sequence[str] = ()


class Peer:
    """A recommender that is fitted on `events`, with the hyperparameters that `job` has for it."""

    def __init__(self, events: pd.DataFrame, job: Job) -> None:
        self.events, self.job = events, job
        self.fit(**job.settings[job.system])

    def fit(self, **settings: Any) -> None:
        """Fit the model with the hyperparameters `settings`."""

    def recommend_many(self, user_ids: Any) -> pd.DataFrame:
        """Return (user_id, item_id) rows for the known `user_ids`, with each list in rank order."""
        return self.events[PAIR].head(0)

    def recommend(self, user_id: str) -> Any:
        """Serve a single request for `user_id`."""
        return self.recommend_many([user_id])


class Popular(Peer):
    """Returns no items, so its lists are the most popular items that pad every peer's lists."""


class Rebuy(Peer):
    """Ranks the user's own items by their exponentially decayed purchase count."""

    def fit(self, half_life_days):
        age = self.events.timestamp.max() - self.events.timestamp
        weights = 0.5 ** (age / pd.Timedelta(days=half_life_days))
        scores = self.events.assign(score=weights).groupby(PAIR).score.sum()
        self.ranking = scores.sort_values(ascending=False, kind="stable").reset_index()[PAIR]

    def recommend_many(self, user_ids):
        return self.ranking[self.ranking.user_id.isin(user_ids)]


class MatrixPeer(Peer):
    """A model of the binary user-item matrix."""

    model: Any  # an implicit model, unless `select_top_items` is overridden

    def __init__(self, events: pd.DataFrame, job: Job) -> None:
        user_idx, self.user_ids = pd.factorize(events.user_id)
        item_idx, self.item_ids = pd.factorize(events.item_id)
        self.matrix = csr_matrix((np.ones(len(events), np.float32), (user_idx, item_idx))).sign()
        super().__init__(events, job)

    def select_top_items(self, user_idx: np.ndarray) -> np.ndarray:
        """Return the top-k item indexes for each of `user_idx`, padded with -1."""
        return self.model.recommend(
            user_idx,
            self.matrix[user_idx],
            self.job.k,
            filter_already_liked_items=not self.job.repeats,
        )[0]

    def recommend(self, user_id):
        return self.item_ids[self.select_top_items(np.array([self.user_ids.get_loc(user_id)]))[0]]

    def recommend_many(self, user_ids):
        batches = np.array_split(self.user_ids.get_indexer(user_ids), len(user_ids) // 1000 + 1)
        item_idx = np.concatenate([self.select_top_items(batch) for batch in batches]).ravel()
        rows = {"user_id": np.repeat(user_ids, self.job.k), "item_id": self.item_ids[item_idx]}
        return pd.DataFrame(rows)[item_idx >= 0]


class Als(MatrixPeer):
    """implicit's alternating least squares."""

    def fit(self, **settings):
        self.model = _create_als(**settings)
        self.model.fit(self.matrix, show_progress=False)


class ItemKnn(MatrixPeer):
    """implicit's item-kNN with TF-IDF weights."""

    def fit(self, **settings):
        self.model, self.matrix = _create_item_knn(**settings), self.matrix.astype(np.float64)
        self.model.fit(self.matrix, show_progress=False)


class Ease(MatrixPeer):
    """Steck's closed-form solution in NumPy, on the `MAX_EASE_ITEMS` most popular items."""

    def fit(self, ridge):
        popular_idx = np.argsort(-self.matrix.getnnz(axis=0), kind="stable")[:MAX_EASE_ITEMS]
        self.matrix, self.item_ids = self.matrix[:, popular_idx], self.item_ids[popular_idx]
        gram = (self.matrix.T @ self.matrix).toarray()
        gram[np.diag_indices_from(gram)] += ridge
        self.weights = np.linalg.inv(gram)
        self.weights /= -np.diag(self.weights).copy()
        np.fill_diagonal(self.weights, 0)

    def select_top_items(self, user_idx):
        histories = self.matrix[user_idx]
        negated_scores = -(histories @ self.weights)
        if not self.job.repeats:
            negated_scores[histories.nonzero()] = np.inf
        top_idx = np.argpartition(negated_scores, self.job.k)[:, : self.job.k]
        order = np.take_along_axis(negated_scores, top_idx, 1).argsort()
        return np.take_along_axis(top_idx, order, 1)


class RecToolsPeer(Peer):
    """A RecTools model."""

    def fit_model(self, model: Any, timestamps: Any) -> None:
        """Fit `model` on the events, with `timestamps` as their times."""
        from rectools.dataset import Dataset

        self.dataset = Dataset.construct(self.events[PAIR].assign(datetime=timestamps, weight=1.0))
        self.model = model.fit(self.dataset)

    def recommend_many(self, user_ids):
        lists = self.model.recommend(
            user_ids, self.dataset, self.job.k, filter_viewed=not self.job.repeats
        )
        return lists.sort_values("rank", kind="stable")[PAIR]


class TwoStage(RecToolsPeer):
    """Reranks the candidates of the other tuned peers with CatBoost."""

    def fit(self, candidate_count):
        from catboost import CatBoostRanker
        from rectools import models
        from rectools.model_selection import LastNSplitter, TimeRangeSplitter
        from rectools.models import ranking

        job, settings = self.job, self.job.settings
        sources = [
            models.PopularModel(period=pd.Timedelta(**settings["Popular"])),
            models.ImplicitItemKNNWrapperModel(_create_item_knn(**settings["ItemKnn"])),
            models.ImplicitALSWrapperModel(_create_als(**settings["Als"])),
        ]
        if self.events.item_id.nunique() <= MAX_EASE_ITEMS:
            sources.append(models.EASEModel(regularization=settings["Ease"]["ridge"]))
        splitter_class = LastNSplitter if job.last_n else TimeRangeSplitter
        fill_values = {"scores_fillna_value": -1.0, "ranks_fillna_value": candidate_count + 1.0}
        ranker = CatBoostRanker(iterations=300, verbose=False, allow_writing_files=False)
        model = ranking.CandidateRankingModel(
            [
                ranking.CandidateGenerator(source, candidate_count, True, True, **fill_values)
                for source in sources
            ],
            splitter_class(
                job.last_n or f"{job.horizon_days}D", 1, filter_already_seen=not job.repeats
            ),
            ranking.CatBoostReranker(ranker),
            ranking.PerUserNegativeSampler(30, 0),
        )
        self.fit_model(model, self.events.timestamp.astype("datetime64[ns]"))


class SasRec(RecToolsPeer):
    """RecTools' SASRec, with fixed hyperparameters."""

    def fit(self, epochs):
        from pytorch_lightning import seed_everything
        from rectools.models import SASRecModel

        seed_everything(0)
        max_length = min(int(self.events.user_id.value_counts().quantile(0.99)), 200)
        sizes = {"n_blocks": 2, "n_heads": 1, "n_factors": 64, "session_max_len": max_length}
        model = SASRecModel(**sizes, batch_size=32, lr=0.002, loss="softmax", epochs=epochs)
        # Row numbers replace the timestamps, so that simultaneous events keep their order.
        self.fit_model(model, pd.to_datetime(np.arange(len(self.events)), unit="s"))


def _create_als(factors: int, alpha: float, ridge: float) -> Any:
    from implicit.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        return AlternatingLeastSquares(factors, ridge, alpha, iterations=10, random_state=0)


def _create_item_knn(neighbor_count: int) -> Any:
    from implicit.nearest_neighbours import TFIDFRecommender

    return TFIDFRecommender(K=neighbor_count)


def main() -> None:
    """Run the job, and pad short lists with the most popular recent items."""
    directory, job = Path(sys.argv[1]), Job(**json.loads(sys.argv[2]))
    events = pd.read_parquet(directory / "events.parquet")
    user_ids = pd.read_parquet(directory / "ask.parquet").user_id
    peer = globals()[job.system](events, job)
    lists = peer.recommend_many(user_ids[user_ids.isin(events.user_id)].to_numpy())

    is_complete = user_ids.map(lists.user_id.value_counts()) >= job.k
    is_recent = events.timestamp > events.timestamp.max() - pd.Timedelta(**job.settings["Popular"])
    # The evaluator drops seen items, so the padding must be longer than k.
    popular_ids = events.item_id[is_recent].value_counts().index[: 20 * job.k]
    padding = pd.MultiIndex.from_product([user_ids[~is_complete], popular_ids], names=PAIR)
    lists = pd.concat([lists, padding.to_frame(index=False)])
    lists.to_parquet(directory / "lists.parquet", index=False)

    latencies_ms = []
    for user_id in job.request_user_ids:
        start = time.perf_counter()
        peer.recommend(user_id)
        latencies_ms.append(1000 * (time.perf_counter() - start))
    print(json.dumps(latencies_ms))


if __name__ == "__main__":
    main()
