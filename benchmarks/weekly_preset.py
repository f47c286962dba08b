"""Evaluates the six systems and three ablations of the retail design that `weekly` follows.

python -m benchmarks.weekly_preset DIRECTORY [--horizon 7d]
"""

import numpy as np

from benchmarks.holdout import create_config, create_parser, format_lift, load_split
from benchmarks.measurement import print_header, print_row
from shortlist.metrics.ranking import METRICS
from shortlist.pipeline.config import Config, Variant
from shortlist.pipeline.pipeline import Pipeline
from shortlist.runtime.progress import enable_progress
from shortlist.runtime.resources import limit_threads
from shortlist.splitting.backtests import Split
from shortlist.training.dataset import build_ranker_dataset
from shortlist.training.model_selection import create_untrained_ranker
from shortlist.training.predictions import Predictions, create_source_rankers, predict_window
from shortlist.training.ranker_training import refit_ranker, train_ranker
from shortlist.training.tuning import predict_with_source

K, TOWER, TWO_STAGE = 12, "two-tower", "Two-stage"
SINGLE_SOURCES = ("popular", "rebuy", "ease", TOWER)
RANKER_VARIANTS = {
    "Ranker on two-tower candidates": Variant(pool_without=("ease", "rebuy", "popular")),
    TWO_STAGE: Variant(),
    "No two-tower features": Variant(ranker_without=(TOWER, f"{TOWER}.*")),
}
CONFIG_ABLATIONS = {
    "One label window": {"training": {"windows": 1, "most_windows": 1}},
    "Two-tower trained once": {"sources": {TOWER: {"frozen": True}}},
}


def fit_and_predict(
    split: Split, config: Config, variants: dict[str, Variant]
) -> tuple[Pipeline, Predictions]:
    """Fit `config` on `split`, and predict the test period with a ranker for each of `variants`."""
    dataset, rankers = build_ranker_dataset(split.train_log, config), {}
    for name, variant in variants.items():
        if ranker := train_ranker(dataset, create_untrained_ranker(dataset.pipeline, variant)):
            rankers[name] = refit_ranker(dataset, ranker)
        elif name == TWO_STAGE:
            raise SystemExit("too few buyers to train a ranker: increase --horizon")
        else:
            print(f"{name}: too few buyers to train a ranker")
    pipeline = dataset.fit_final_pipeline(split.train_log)
    # Candidate recall is reported even if no ranker could be trained.
    rankers = rankers or {None: create_source_rankers(pipeline)[TOWER]}
    return pipeline, predict_window(pipeline, rankers, split.train_log, split.window, K)


def main() -> None:
    """Print each system's metrics, separately for buyers with and without recent history."""
    arguments = create_parser(__doc__).parse_args()
    with enable_progress(), limit_threads(None):
        split, config = load_split(arguments), create_config(arguments, "weekly")
        recent_log = split.train_log.take_recent(config.training.lookback)
        pipeline, predictions = fit_and_predict(split, config, RANKER_VARIANTS)
        sources, states = pipeline.config.sources, pipeline.source_states
        # As in the published design, the last period's most popular items fill short lists.
        order = np.argsort(-states["popular"].shares[0], kind="stable").astype(np.int32)
        fallback = pipeline.snapshot._replace(
            popularity_order=order, popularity_rank=np.argsort(order).astype(np.int32)
        )
        lists = {
            name: predict_with_source(
                sources[name], states[name], recent_log, split.window, K, fallback
            )
            for name in SINGLE_SOURCES
        } | predictions.lists
        tower_mask = pipeline.get_source_mask([TOWER])
        print(f"{TWO_STAGE}: two-tower recall {predictions.compute_recall(tower_mask).mean():.1%}")
        for name, overrides in CONFIG_ABLATIONS.items():
            config = create_config(arguments, "weekly", overrides)
            _, ablation = fit_and_predict(split, config, {name: Variant()})
            lists |= ablation.lists
            print(f"{name}: two-tower recall {ablation.compute_recall(tower_mask).mean():.1%}")
    lists.pop(None, None)

    targets = split.window.targets
    is_warm = np.diff(recent_log.events.offsets)[split.window.user_idx] > 0
    print(f"{is_warm.sum():,} warm and {(~is_warm).sum():,} cold buyers")
    print(
        f"{predictions.pool_size:.0f} candidates, "
        f"recall {predictions.compute_recall()[is_warm].mean():.1%}"
    )
    print_header("System", "MAP@12", "Recall@12", "NDCG@12", "MAP@12 lift", "Cold MAP@12")
    two_stage_map = METRICS["map"](targets.mark_hits(lists[TWO_STAGE]), targets.counts)
    for name, ranked in lists.items():
        scores = [
            METRICS[key](targets.mark_hits(ranked), targets.counts)
            for key in ("map", "recall", "ndcg")
        ]
        print_row(
            name,
            *(f"{values[is_warm].mean():.4f}" for values in scores),
            "" if name == TWO_STAGE else format_lift(scores[0][is_warm], two_stage_map[is_warm]),
            "" if is_warm.all() else f"{scores[0][~is_warm].mean():.4f}",
        )


if __name__ == "__main__":
    main()
