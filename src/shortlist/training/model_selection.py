"""Trains the rankers and selects one on held-out users, for both `fit` and `evaluate`."""

from typing import NamedTuple

from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Doubles
from shortlist.metrics.uncertainty import bootstrap_paired_difference, is_better
from shortlist.pipeline.config import Variant
from shortlist.pipeline.pipeline import Pipeline
from shortlist.ranking.ranker import Ranker
from shortlist.recommender.summary import TWO_STAGE, Validation
from shortlist.runtime.progress import log_progress
from shortlist.sources import Covisitation, ItemKnn, Popular
from shortlist.splitting.label_windows import LabelWindow
from shortlist.training.dataset import RankerDataset
from shortlist.training.examples import count_rows
from shortlist.training.predictions import create_source_rankers, get_source_masks, predict_window
from shortlist.training.ranker_training import refit_ranker, train_ranker, train_trial_rankers
from shortlist.training.tuning import TrialRunner

VALIDATION_K = 10
FULL_VARIANT = "everything"


class ModelSelection(NamedTuple):
    """The selected ranker, with the reason and the evidence for it."""

    ranker: Ranker
    reason: str
    validation: Validation | None  # None if no user is held out
    variants: dict[str, Ranker]  # the compared variants, each trained on `ranker.trial_rows` rows


def select_model(dataset: RankerDataset) -> ModelSelection:
    """Train a ranker on `dataset`, and select it or a single source on the held-out users."""
    pipeline, window = dataset.pipeline, dataset.validation_window
    if not window:
        return ModelSelection(*select_ranker(pipeline, None, {}), None, {})
    variants, best_variant = _compare_variants(dataset, window)
    log_progress(f"training the ranker on {count_rows(dataset.training_examples):,} rows")
    variant = pipeline.config.variants.get(best_variant)
    two_stage = train_ranker(dataset, create_untrained_ranker(pipeline, variant))
    rankers = create_source_rankers(pipeline) | ({TWO_STAGE: two_stage} if two_stage else {})
    predictions = predict_window(pipeline, rankers, dataset.train_log, window, VALIDATION_K)
    scores = predictions.compute_user_scores()
    runner = TrialRunner(dataset.train_log, window, VALIDATION_K)
    scores.setdefault("popular", runner.run(Popular()).scores)
    ranker, reason = select_ranker(pipeline, two_stage, scores)
    if ranker is two_stage and best_variant != FULL_VARIANT:
        reason += f"; the variant {best_variant!r} is significantly better than the full ranker"
    selected_scores = scores[TWO_STAGE if ranker is two_stage else ranker.input_columns[0]]
    masks = get_source_masks(pipeline)
    validation = Validation(
        len(window),
        {name: float(user_scores.mean()) for name, user_scores in scores.items()},
        {name: float(predictions.compute_recall(mask).mean()) for name, mask in masks.items()},
        float(predictions.compute_recall().mean()),
        predictions.pool_size,
        float(selected_scores.mean()),
        float(selected_scores.std() / len(window) ** 0.5),
    )
    return ModelSelection(refit_ranker(dataset, ranker), reason, validation, variants)


def create_untrained_ranker(pipeline: Pipeline, variant: Variant | None = None) -> Ranker:
    """Return a ranker over the configured columns of `pipeline`, except those that `variant` omits.

    With None for `variant`, no column or source is omitted.
    """
    variant = variant or Variant()
    omitted = pipeline.match_columns(variant.ranker_without)
    configured = pipeline.match_columns(pipeline.config.ranker.columns)
    if not (input_columns := [name for name in configured if name not in omitted]):
        raise ShortlistError(
            "`ranker.columns` and `ranker_without` leave the ranker no column: include one of "
            + ", ".join(pipeline.columns)
        )
    return Ranker(pipeline.columns, input_columns, list(variant.pool_without))


def select_ranker(
    pipeline: Pipeline, ranker: Ranker | None, scores: dict[str, Doubles]
) -> tuple[Ranker, str]:
    """Select `ranker` or a single source of `pipeline`, and return it with the reason.

    `ranker` is None if the log is too small to train one. `scores` holds each system's NDCG by
    user, and is empty if no user is held out.
    """
    sources = pipeline.config.sources
    # The default is a source that counts co-occurrences, which needs the fewest events.
    best = max(sources, key=lambda name: isinstance(sources[name], Covisitation | ItemKnn))
    for name in sources if scores else ():
        if is_better(scores[name], scores[best]):
            best = name
    single_source = Ranker(pipeline.columns, [best])
    if ranker is None:
        return single_source, (
            f"{best} alone, then the most popular items: the log is too small to train a ranker, "
            "which needs about 100 users with events in the label windows"
        )
    label = f"two-stage, with {ranker.tree_count} trees" + " and MLPs" * (ranker.mlps is not None)
    interval = bootstrap_paired_difference(scores[TWO_STAGE], scores[best], pipeline.config.seed)
    if interval is None:
        return ranker, (
            f"{label}, by default: too few held-out users, or too few whose scores differ, to "
            f"compare it with {best}"
        )
    (low, high), mean = interval, (scores[TWO_STAGE] - scores[best]).mean()
    difference = f"NDCG@{VALIDATION_K} {mean:+.4f} [{low:+.4f}, {high:+.4f}]"
    if high < 0:
        return single_source, f"{best} alone, as the ranker is significantly worse: {difference}"
    comparison = "leads" if low > 0 else "does not differ significantly from"
    return ranker, f"{label}; it {comparison} {best}: {difference}"


def _compare_variants(dataset: RankerDataset, window: LabelWindow) -> tuple[dict[str, Ranker], str]:
    """Return the trained variants by name, and the name of the selected variant.

    `FULL_VARIANT` is selected unless the best variant is significantly better.
    """
    pipeline, config = dataset.pipeline, dataset.pipeline.config
    variants = {FULL_VARIANT: Variant()} | config.variants if config.variants else {}
    untrained = {name: create_untrained_ranker(pipeline, variants[name]) for name in variants}
    rankers = train_trial_rankers(dataset, untrained)
    if FULL_VARIANT not in rankers:
        return {}, FULL_VARIANT
    predictions = predict_window(pipeline, rankers, dataset.train_log, window, VALIDATION_K)
    scores = predictions.compute_user_scores()
    best = max(scores, key=lambda name: scores[name].mean())
    interval = bootstrap_paired_difference(scores[best], scores[FULL_VARIANT], config.seed)
    return rankers, best if interval and interval[0] > 0 else FULL_VARIANT
