"""Compares EASE with a sparse tail, and EASE truncated to the popular items, with dense EASE.

python -m benchmarks.ease_tail DIRECTORY [--max-items 4000] [--horizon 7d]
"""

import time

from benchmarks.holdout import create_parser, format_lift, load_split
from shortlist.runtime.resources import limit_threads
from shortlist.sources import Ease, SequentialEase
from shortlist.training.tuning import predict_with_source

K = 30


def main() -> None:
    """Print the fit time and NDCG of each approximation, for both kinds of EASE."""
    parser = create_parser(__doc__)
    parser.add_argument("--max-items", type=int, default=4000, help="size of the dense block")
    parser.add_argument("--reference-items", type=int, default=12_000, help="size of dense EASE")
    arguments = parser.parse_args()
    settings_by_name = {
        "dense": {"max_items": arguments.reference_items, "tail_weights": 0},
        "truncated": {"max_items": arguments.max_items, "tail_weights": 0},
        "sparse tail": {"max_items": arguments.max_items},
    }
    with limit_threads(None):
        split = load_split(arguments)
        for source_class in (Ease, SequentialEase):
            scores = {}
            for name, settings in settings_by_name.items():
                source, start = source_class(**settings), time.perf_counter()
                state = source.fit(split.train_log.fitting_view)
                seconds = time.perf_counter() - start
                lists = predict_with_source(source, state, split.train_log, split.window, K)
                scores[name] = split.window.targets.compute_ndcg(lists)
                print(
                    f"{source.kind:<16}{name:<12}{seconds:5.1f} s  NDCG@{K}",
                    f"{scores[name].mean():.4f}  {format_lift(scores[name], scores['dense'])}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
