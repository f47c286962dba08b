"""Upgrades the raw manifest of an earlier model format, one version at a time.

A migration is a pure function of JSON values. It uses literal keys, imports no class, and
leaves the states of plugins unchanged.
"""

from collections.abc import Mapping
from typing import Any

type Manifest = dict[str, Any]
type Contents = dict[str, Any]

_EASE_KEYS = {"place": "dense_index"}
_TOWER_KEYS = {"items.breadth": "ef_search", "items.offered": "searchable_items"}
# By kind: the format 4 name of each format 3 key. A child's path precedes its parent's.
_STATE_KEYS_4 = {
    "attributes": {"holders": "postings", "group": "token_group"},
    "ease": _EASE_KEYS,
    "sequential-ease": _EASE_KEYS,
    "sequence-knn": {"trails": "sequences", "n_histories": "history_count"},
    "two-tower": _TOWER_KEYS,
    "sequential-tower": _TOWER_KEYS
    | {
        "weights.mix.weight": "attention_out.weight",
        "weights.widen.weight": "feedforward_in.weight",
        "weights.widen.bias": "feedforward_in.bias",
        "weights.narrow.weight": "feedforward_out.weight",
        "weights.narrow.bias": "feedforward_out.bias",
    },
    "categories": {"demand": "item_counts"},
    "item": {"facts": "values", "unsold": "default_values"},
    "segments": {"coarse": "user_values"},
}
_MODEL_KEYS_4 = {
    "shelf.start": "start_time",
    "shelf.listed": "is_available",
    "shelf.order": "popularity_order",
    "shelf.place": "popularity_rank",
    "shelf": "snapshot",
    "ranker.used": "input_columns",
    "ranker.forest": "trees",
    "ranker.network.encoding.per_deviation": "inverse_std",
    "ranker.network.encoding.flagged": "missing_indicators",
    "ranker.network.first": "first_layer",
    "ranker.network.second": "second_layer",
    "ranker.network.last": "output_layer",
    "ranker.network": "mlps",
    "summary.read": "ingestion",
    "summary.shipped": "selection",
    "summary.validation.users": "user_count",
    "summary.validation.shipped_ndcg": "selected_ndcg",
}


def migrate_manifest(manifest: Manifest) -> Manifest:
    """Return `manifest` in the current format. Its `checksum` still identifies the stored file."""
    for migrate in MIGRATIONS[manifest["version"] - 1 :]:
        manifest = manifest | {"version": manifest["version"] + 1, "contents": migrate(manifest)}
    return manifest


def _migrate_1_to_2(manifest: Manifest) -> Contents:
    """Format 2 added the ranker's MLPs."""
    contents = manifest["contents"]
    return {**contents, "ranker": {"network": None} | contents["ranker"]}


def _migrate_2_to_3(manifest: Manifest) -> Contents:
    """Format 3 added `revision_id`.

    It is derived from the checksum, by which state directories identify a model of an earlier
    format.
    """
    return {**manifest["contents"], "revision_id": int(manifest["checksum"][:16], 16)}


def _migrate_3_to_4(manifest: Manifest) -> Contents:
    """Format 4 renamed keys, and added the read plan."""
    contents: Contents = _rename_keys(manifest["contents"], _MODEL_KEYS_4) | {"read_plan": None}
    for section in ("sources", "features"):
        contents[section] = {
            name: _rename_keys(contents[section][name], _STATE_KEYS_4.get(settings["kind"], {}))
            for name, settings in contents["config"][section].items()
        }
    return contents


def _rename_keys(record: Any, new_names: Mapping[str, str]) -> Any:
    """Copy `record` with the key at each dotted path renamed. An absent path is skipped."""
    for path, new_name in new_names.items():
        key, _, child_path = path.partition(".")
        if record and path in record:
            record = {new_name if name == path else name: value for name, value in record.items()}
        elif record and key in record:
            record = record | {key: _rename_keys(record[key], {child_path: new_name})}
    return record


# `MIGRATIONS[n - 1]` returns the contents of format n + 1 for a manifest of format n.
MIGRATIONS = (_migrate_1_to_2, _migrate_2_to_3, _migrate_3_to_4)
