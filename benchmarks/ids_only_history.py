"""Compares NDCG@10 for a known user with that for the same history sent as item ids only.

python -m benchmarks.ids_only_history DIRECTORY --horizon 5 --repeats exclude [--preset fast]
"""

import numpy as np

from benchmarks.holdout import create_config, create_parser, format_lift, load_split
from shortlist.training.fit import fit_log

K = 10


def main() -> None:
    """Fit one model, and request each test user's list in both ways."""
    parser = create_parser(__doc__)
    parser.add_argument("--preset", default="fast")
    arguments = parser.parse_args()
    split = load_split(arguments)
    model = fit_log(split.train_log, create_config(arguments, arguments.preset), []).model
    schema, events = split.train_log.schema, model.events

    lists = np.full((2, len(split.window), K), -1, np.int32)
    for query, user_idx in enumerate(split.window.user_idx):
        history_idx = events.item_idx[events.offsets[user_idx] : events.offsets[user_idx + 1]]
        responses = (
            model.recommend(schema.users.texts[user_idx], K),
            model.recommend(history=[schema.items.texts[idx] for idx in history_idx], k=K),
        )
        for row, response in zip(lists[:, query], responses, strict=True):
            row[: len(response)] = [schema.items.get_index(item.item_id) for item in response]
    has_history = split.history_lengths > 0
    known_user, ids_only = (
        split.window.targets.compute_ndcg(ranked)[has_history] for ranked in lists
    )
    print(f"NDCG@{K} for a known user: {known_user.mean():.4f}")
    print(f"NDCG@{K} for item ids only: {ids_only.mean():.4f}, {format_lift(ids_only, known_user)}")


if __name__ == "__main__":
    main()
