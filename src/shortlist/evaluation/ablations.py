"""Trains rankers that each omit one source's candidates or one feature group."""

from dataclasses import replace

from shortlist.ranking.ranker import Ranker
from shortlist.training.dataset import RankerDataset
from shortlist.training.model_selection import FULL_VARIANT, ModelSelection, create_untrained_ranker
from shortlist.training.predictions import get_source_masks
from shortlist.training.ranker_training import train_trial_rankers

POOL_STAGE, RANKER_STAGE = "pool", "ranker"
REFERENCE_KEY = (RANKER_STAGE, FULL_VARIANT)


def train_ablated_rankers(
    dataset: RankerDataset, selection: ModelSelection
) -> dict[tuple[str, str], Ranker]:
    """Return the ablated rankers and the reference ranker, by (stage, omitted name).

    The reference omits nothing. If it cannot be trained, the result is empty. Every ranker is
    trained on `ranker.trial_rows` rows of `dataset`. A variant in `selection` with the same inputs
    is reused instead of retrained.
    """
    reference = create_untrained_ranker(dataset.pipeline)
    untrained = {REFERENCE_KEY: reference}
    if len(sources := get_source_masks(dataset.pipeline)) > 1:
        for name in sources:
            untrained[POOL_STAGE, name] = replace(reference, pool_without=[name])
    for group in dict.fromkeys(map(_get_feature_group, reference.input_columns)):
        columns = [name for name in reference.input_columns if _get_feature_group(name) != group]
        if columns:
            untrained[RANKER_STAGE, group] = replace(reference, input_columns=columns)

    trained = {_get_inputs(ranker): ranker for ranker in selection.variants.values()}
    pending = {
        "the ablation reference" if ranker is reference else f"{stage} without {name}": ranker
        for (stage, name), ranker in untrained.items()
        if _get_inputs(ranker) not in trained
    }
    for ranker in train_trial_rankers(dataset, pending).values():
        trained[_get_inputs(ranker)] = ranker
    rankers = {
        key: trained[inputs]
        for key, ranker in untrained.items()
        if (inputs := _get_inputs(ranker)) in trained
    }
    return rankers if REFERENCE_KEY in rankers else {}


def _get_inputs(ranker: Ranker) -> object:
    """Return a hashable value that is equal for rankers with the same columns and candidates."""
    return tuple(ranker.input_columns), tuple(ranker.pool_without)


def _get_feature_group(column: str) -> str:
    component, _, suffix = column.partition(".")
    return "recency" if suffix.startswith("recency_") else component
