"""Measures candidate recall and MAP@12 without and with the retail-specific sources.

python -m benchmarks.retail_sources DIRECTORY [--horizon 7d] [--preset fast]
"""

from benchmarks.holdout import create_config, create_parser, format_lift, load_split
from shortlist.metrics.ranking import compute_average_precision
from shortlist.runtime.progress import enable_progress
from shortlist.runtime.resources import limit_threads
from shortlist.training.fit import fit_log
from shortlist.training.predictions import predict_window

K = 12
RETAIL_SOURCES = ("baskets", "variants", "segment-trending", "new-arrivals")


def main() -> None:
    """Fit the preset twice, and print the change in each metric and each source's recall."""
    parser = create_parser(__doc__)
    parser.add_argument("--preset", default="fast")
    arguments, results = parser.parse_args(), []
    with enable_progress(), limit_threads(None):
        split = load_split(arguments)
        targets = split.window.targets
        for enabled in (False, True):
            sources = {name: {"enabled": enabled, "top": 20} for name in RETAIL_SOURCES}
            config = create_config(arguments, arguments.preset, {"sources": sources})
            model = fit_log(split.train_log, config, []).model
            predictions = predict_window(
                model.pipeline, {"model": model.ranker}, split.train_log, split.window, K
            )
            print(f"{len(split.window):,} users, {predictions.pool_size:.0f} candidates per user")
            precision = compute_average_precision(
                targets.mark_hits(predictions.lists["model"]), targets.counts
            )
            results.append((predictions.compute_recall(), precision))
    for name, before, after in zip(("Candidate recall", f"MAP@{K}"), *results, strict=True):
        print(f"{name}: {before.mean():.4f} -> {after.mean():.4f}, {format_lift(after, before)}")
    for name in RETAIL_SOURCES:
        if source_mask := model.pipeline.get_source_mask([name]):
            recall = predictions.compute_recall(source_mask).mean()
            unique_recall = predictions.compute_recall(source_mask, exclusive=True).mean()
            print(f"{name}: recall {recall:.4f}, unique recall {unique_recall:.4f}")


if __name__ == "__main__":
    main()
