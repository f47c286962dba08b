"""The validated config: a preset, overridden by a TOML file and then by a call's options."""

import fnmatch
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, field_serializer, field_validator

import shortlist.features
import shortlist.sources  # noqa: F401  (the imports register the built-in kinds)
from shortlist.components import Component, Feature, Source
from shortlist.errors import ShortlistError
from shortlist.ingestion.options import DataOptions
from shortlist.kernels.gbdt import MAX_LEAF_COUNT
from shortlist.kernels.simd import UNITS_PER_BLOCK
from shortlist.settings import (
    Names,
    Settings,
    format_suggestion,
    merge_tables,
    read_toml,
    validate_settings,
)
from shortlist.splitting.label_windows import WindowSettings

type ConfigSource = str | os.PathLike[str] | Mapping[str, Any]

MAX_SOURCE_COUNT = 63  # each source has a bit in an int64 mask
MAX_CANDIDATE_COUNT = 10_000  # LightGBM's limit on the rows of one query
PRESET_PATHS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").iterdir())}


class TrainingSettings(WindowSettings):
    """The `[training]` table."""

    most_queries: int = Field(60_000, ge=100, description="Maximum queries for the ranker.")
    tuning_queries: int = Field(3000, ge=1, description="Maximum queries for tuning.")
    negatives: int = Field(50, ge=1, description="Non-target candidates sampled per query.")
    held_out_share: float = Field(
        0.2, gt=0, le=0.5, description="Share of users for early stopping, selection and scoring."
    )
    refit_growth: float = Field(
        0.1, ge=0, description="Older windows share a costly fit until the log grows by this share."
    )
    lookback: float | None = Field(
        None,
        gt=0,
        description="With a global temporal split, the periods of the log and of a history that "
        "sources and features read. Older events still count as seen.",
    )
    most_events: int = Field(
        16_000_000,
        ge=1000,
        description="With a global temporal split, sources and features are fitted on about this "
        "many of the newest events.",
    )
    bare_share: float = Field(
        0.08, ge=0, lt=1, description="Share of queries reduced to item ids, to train for those."
    )


LayerWidth = Annotated[int, Field(ge=UNITS_PER_BLOCK, le=1024, multiple_of=UNITS_PER_BLOCK)]


class MlpSettings(Settings):
    """The `[ranker.network]` table: MLPs whose mean score is added to that of the trees."""

    members: int = Field(
        0,
        ge=0,
        le=64,
        description="MLPs to validate. As many again are then trained with the held-out users "
        "too. With 0 the trees rank alone: use about 220, at a learning rate of 0.08.",
    )
    units: tuple[LayerWidth, LayerWidth] = Field(
        (32, 16), description="Widths of the two hidden layers, in multiples of 8."
    )
    epochs: int = Field(4, ge=1, le=1000, description="Passes over the training examples.")
    learning_rate: float = Field(4e-3, gt=0, le=0.1, description="AdamW's peak learning rate.")
    weight_decay: float = Field(0.5, ge=0, le=5, description="AdamW's weight decay.")


class RankerSettings(Settings):
    """The `[ranker]` table: LightGBM's LambdaRank."""

    columns: Names = Field(
        ("*",), description="Patterns of the columns to use, among `model.pipeline.columns`."
    )
    trees: int = Field(220, ge=1, le=20_000, description="Maximum number of trees.")
    patience: int = Field(50, ge=1, description="Trees with no gain before early stopping.")
    learning_rate: float = Field(0.08, gt=0, le=1, description="Shrinkage of each tree.")
    leaves: int = Field(
        47,
        ge=2,
        le=MAX_LEAF_COUNT,
        description="Maximum leaves per tree. A small log gets one per 15,000 rows, down to 15.",
    )
    rows_a_leaf: int = Field(100, ge=1, description="Minimum rows per leaf.")
    row_share: float = Field(1.0, ge=0.1, le=1, description="Share of rows sampled per tree.")
    column_share: float = Field(0.25, gt=0, le=1, description="Share of columns per tree.")
    l2: float = Field(50.0, ge=0, description="L2 regularization of leaf values.")
    truncation: int = Field(
        12, ge=1, le=MAX_CANDIDATE_COUNT, description="LambdaRank's truncation level, in ranks."
    )
    normalise: bool = Field(False, description="Whether LambdaRank normalizes gradients.")
    monotone: bool = Field(
        False,
        description="With a global temporal split, a higher source score, recent popularity or "
        "more affinity never lower the trees' score. MLPs are not constrained.",
    )
    bins: int = Field(63, ge=4, le=255, description="Maximum histogram bins per column.")
    trial_rows: int = Field(250_000, ge=1000, description="Rows per variant and ablation.")
    refit_below_rows: int = Field(
        500_000, ge=0, description="With fewer rows and no MLPs, trees are retrained on all users."
    )
    tree_rows: int | None = Field(
        None, ge=1000, description="Approximate rows sampled for the trees. By default, all."
    )
    tree_weight: float = Field(0.5, ge=0, description="Weight of the trees' score beside MLPs.")
    network: MlpSettings = Field(MlpSettings(), description="The ranker's MLPs.")


class Variant(Settings):
    """A `[variants.NAME]` table: a reduced ranker, selected only if it is significantly better."""

    pool_without: Names = Field(
        (),
        description="Sources whose exclusive candidates rank last, unless `only` or a narrow "
        "filter selects them.",
    )
    ranker_without: Names = Field((), description="Patterns of the columns to omit.")


class Config(Settings):
    """All the settings of a fit."""

    preset: str = Field("default", description="The preset that other keys override.")
    seed: int = Field(0, ge=0, lt=2**31, description="Seed of all random sampling.")
    threads: int | None = Field(None, ge=1, le=1024, description="Thread limit, or all cores.")
    data: DataOptions = Field(default_factory=DataOptions, description="Ingestion and the task.")
    training: TrainingSettings = Field(TrainingSettings(), description="Training examples.")
    ranker: RankerSettings = Field(RankerSettings(), description="The ranker.")
    sources: dict[str, Source[Any]] = Field(description="Candidate sources, by name.")
    features: dict[str, Feature[Any]] = Field({}, description="Features, by name.")
    variants: dict[str, Variant] = Field({}, description="Ranker variants, by name.")

    def check_installed(self) -> None:
        """Raise an error if a component needs a package that is not installed."""
        for component in (*self.sources.values(), *self.features.values()):
            component.check_installed()

    @field_validator("sources", mode="plain")
    @classmethod
    def _build_sources(cls, tables: object) -> dict[str, Source[Any]]:
        sources = _build_components("sources", Source, tables)
        if not 0 < (total := sum(source.top for source in sources.values())) <= MAX_CANDIDATE_COUNT:
            raise ShortlistError(f"`top` sums to {total}; expected 1 to {MAX_CANDIDATE_COUNT:,}")
        if len(sources) > MAX_SOURCE_COUNT:
            raise ShortlistError(f"{len(sources)} sources exceed the limit of {MAX_SOURCE_COUNT}")
        return sources

    @field_validator("features", mode="plain")
    @classmethod
    def _build_features(cls, tables: object) -> dict[str, Feature[Any]]:
        return _build_components("features", Feature, tables)

    @field_serializer("sources", "features")
    def _serialize_components(self, components: dict[str, Component[Any]]) -> dict[str, Any]:
        return {
            name: {"kind": component.kind, **component.model_dump(mode="json")}
            for name, component in components.items()
        }


def load_config(
    source: ConfigSource | None = None, base: dict[str, Any] | None = None, /, **options: Any
) -> Config:
    """Merge a preset, `source` and `options`, in increasing order of precedence.

    `source` is the path of a TOML file, a mapping, or None for no overrides. `base` replaces the
    preset, unless it is None. `options` are top-level or `[data]` keys; an option that is None is
    ignored.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if data := {name: options.pop(name) for name in DataOptions.model_fields if name in options}:
        options["data"] = data
    if source is None or isinstance(source, Mapping):
        location, overrides = "config", source or {}
    elif isinstance(source, str | os.PathLike):
        location, overrides = str(source), read_toml(Path(source))
    else:
        raise ShortlistError(f"config is {source!r:.60}: give a TOML file's path or a mapping")
    overrides = merge_tables(overrides, options)
    try:
        defaults = base or _read_preset(overrides.setdefault("preset", "default"))
        tables = merge_tables(defaults, overrides)
        config = validate_settings(Config, tables)
        if base is None:  # a fitted model's config lacks the components that did not apply
            _check_component_names(config, tables)
        return config
    except ShortlistError as error:
        raise ShortlistError(f"{location}: {error}") from error


def create_component[T: Settings](component_class: type[T], table: object, section: str) -> T:
    """Instantiate `component_class` from the config `table`. `section` prefixes any error."""
    if missing := ", ".join(sorted(component_class.__abstractmethods__)):
        raise ShortlistError(f"{section}: {component_class.__name__} must define {missing}")
    return validate_settings(component_class, table, section)


def _check_component_names(config: Config, tables: dict[str, Any]) -> None:
    """Check only the component name in each pattern, since the columns depend on the log."""

    def check_patterns(key: str, patterns: Names, known: dict[str, Any]) -> None:
        for pattern in patterns:
            if not fnmatch.filter(known, name := pattern.partition(".")[0]):
                suggestion = format_suggestion(name, known)
                raise ShortlistError(f"{key}: no component is named {name!r}: {suggestion}")

    components = {**tables["sources"], **tables.get("features", {})}
    check_patterns("ranker.columns", config.ranker.columns, components)
    for name, variant in config.variants.items():
        check_patterns(f"variants.{name}", variant.ranker_without, components)
        check_patterns(f"variants.{name}", variant.pool_without, tables["sources"])


def _build_components(section: str, base_class: Any, tables: object) -> dict[str, Any]:
    if not isinstance(tables, Mapping) or not all(
        isinstance(table, Mapping) for table in tables.values()
    ):
        raise ShortlistError(f"write each of the {section} as a table, [{section}.NAME]")
    components, kinds = {}, base_class.get_classes_by_kind()
    for name, table in tables.items():
        key, settings = f"{section}.{name}", dict(table)
        kind, is_enabled = str(settings.pop("kind", name)), settings.pop("enabled", True)
        if not re.fullmatch(r"[\w-]+", name):
            raise ShortlistError(f"{key}: a name may only have letters, digits and dashes")
        if not isinstance(is_enabled, bool):
            raise ShortlistError(f"{key}.enabled is {is_enabled!r}: expected true or false")
        if kind not in kinds:
            raise ShortlistError(
                f"{key}: no kind {kind!r}: {format_suggestion(kind, kinds)} "
                "(a plugin's kind needs --plugin FILE, or `shortlist.load_plugin`)"
            )
        component = create_component(kinds[kind], settings, key)
        if is_enabled:
            components[name] = component
    return components


def _read_preset(name: object) -> dict[str, Any]:
    if not isinstance(name, str) or name not in PRESET_PATHS:
        raise ShortlistError(f"no preset {name!r}: choose from {', '.join(PRESET_PATHS)}")
    table = read_toml(PRESET_PATHS[name])
    return merge_tables(_read_preset(table["preset"]), table) if "preset" in table else table
