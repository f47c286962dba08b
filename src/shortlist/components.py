"""The base classes of Shortlist's components: `Source` and `Feature`.

An instance holds only settings. `fit` returns a state made of arrays, plain values, lists, named
tuples and dataclasses, which is saved and loaded according to `fit`'s return annotation.
A subclass that sets `kind` can be named in the config. `plugins/contract.py` checks the contract.
"""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field

from shortlist.data.log import Log
from shortlist.data.queries import Queries
from shortlist.data.schema import Schema
from shortlist.errors import ShortlistError
from shortlist.kernels.arrays import Bools, Candidates, Floats, Ints
from shortlist.kernels.item_filter import ItemFilter
from shortlist.settings import Settings

type SearchGrid = dict[str, list[Any]]

_CLASSES_BY_KIND: dict[str, type[Component[Any]]] = {}


class MemoryEstimate(NamedTuple):
    """A source's memory use in bytes, excluding a few arrays with an entry per event."""

    state: float = 0
    working: float = 0  # needed only during the fit


class Component[State](Settings):
    """The base class of sources and features: a `kind`, and the life cycle of a fitted state."""

    kind: ClassVar[str]

    @classmethod
    def get_classes_by_kind(cls) -> dict[str, type[Self]]:
        """Return the registered subclasses of this class, by kind."""
        return {kind: child for kind, child in _CLASSES_BY_KIND.items() if issubclass(child, cls)}

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        if "kind" not in vars(cls):
            return
        existing = _CLASSES_BY_KIND.get(cls.kind, cls)
        if existing is not cls and (existing.is_built_in() or cls.is_built_in()):
            raise ShortlistError(f"the kind {cls.kind!r} is built in: choose another `kind`")
        # A redefinition replaces the class, because a notebook may run its cell again.
        is_redefined = existing.__name__ == cls.__name__ or existing.__module__ == cls.__module__
        if not is_redefined or issubclass(existing, Source) != issubclass(cls, Source):
            raise ShortlistError(
                f"{existing.__name__} and {cls.__name__} are both of the kind {cls.kind!r}"
            )
        _CLASSES_BY_KIND[cls.kind] = cls

    @classmethod
    def is_built_in(cls) -> bool:
        """Return whether this class is part of Shortlist, and not of a plugin."""
        return cls.__module__.startswith("shortlist.")

    def check_installed(self) -> None:
        """Raise if `fit` needs a package that is not installed. Runs before any slow step."""

    def applies(self, schema: Schema) -> bool:
        """Return False if `schema` lacks a required input. The model then omits this component."""
        return True

    @abstractmethod
    def fit(self, log: Log) -> State:
        """Return the state learned from `log`, which has the positive events before the cutoff."""

    @abstractmethod
    def restock(self, state: State, old: Schema, new: Schema) -> State:
        """Return `state` updated from schema `old` to `new`, without a refit.

        Item attributes may have changed, and items without events may have been appended.
        """

    def without_users(self, state: State, log: Log, user_idx: Ints) -> State:
        """Return a state without any data of the users `user_idx`, leaving `state` unchanged.

        `log` has the remaining events, without `amounts`. Other users keep their indexes.
        Aggregates over many users may remain, so a state without per-user data needs no override.
        """
        return state


class Source[State](Component[State]):
    """Retrieves candidates, and scores every candidate, including those of other sources."""

    # The weight of this source's score for a one-item history in `Recommender.similar`.
    similarity_weight: ClassVar[float] = 0

    # Whether a fit is expensive and changes little with new events, so label windows may reuse it.
    is_warm_startable: ClassVar[bool] = False

    # The settings that `fit` does not read. Tuning tries their values without a refit.
    query_settings: ClassVar[tuple[str, ...]] = ()

    top: int = Field(50, ge=0, le=2000, description="Candidates to retrieve; 0 means only score.")
    clip_rank: bool = Field(
        False, description="Whether the candidates that it did not retrieve get the rank `top`."
    )
    trials: int = Field(3, ge=0, le=100, description="Alternative settings that tuning may try.")
    frozen: bool = Field(
        False, description="Whether it keeps its fit from before the oldest label window."
    )

    def is_reused_across_windows(self) -> bool:
        """Return whether a label window reuses, or warm-starts from, an earlier window's fit."""
        return self.is_warm_startable or self.frozen

    def estimate_memory(self, log: Log) -> MemoryEstimate:
        """Estimate the memory for a fit on `log`."""
        return MemoryEstimate()

    def ladders(self, schema: Schema) -> SearchGrid:
        """Return the values that tuning may try for each setting, for `schema`.

        Each list is ordered, and includes the setting's current value.
        """
        return {}

    def make_tuning_proxy(self) -> Self:
        """Return a cheaper version for tuning, whose best settings also suit this source."""
        return self

    def extra_columns(self, schema: Schema) -> list[str]:
        """Return the names of the scores that follow the main score, for `schema`."""
        return []

    def refit(self, log: Log, earlier_state: State) -> State:
        """Fit on `log`, optionally starting from `earlier_state`, a fit on older events."""
        return self.fit(log)

    @abstractmethod
    def retrieve(self, state: State, queries: Queries, allowed: Bools, k: int) -> Ints:
        """Return `k` distinct items from `state` for each of `queries`, best first.

        Only items that `allowed`, of shape (query_count, item_count), marks may be returned. A row
        with fewer than `k` items is padded with -1.
        """

    @abstractmethod
    def score(self, state: State, queries: Queries, candidates: Candidates, out: Floats) -> None:
        """Write to `out` the scores from `state` of the `candidates` of `queries`.

        `out` has shape (1 + extra_column_count, candidate_count). Higher is better.
        """

    def retrieve_filtered(
        self, state: State, queries: Queries, item_filter: ItemFilter, k: int
    ) -> Ints:
        """Call `retrieve` with `item_filter` as a dense matrix, and validate the result.

        `state`, `queries` and `k` are passed to `retrieve` unchanged.
        """
        allowed = item_filter.to_dense()
        items, method = self.retrieve(state, queries, allowed, k), f"{type(self).__name__}.retrieve"
        shape, item_count = (len(queries), k), allowed.shape[1]
        if not isinstance(items, np.ndarray) or items.dtype != np.int32 or items.shape != shape:
            raise ShortlistError(f"{method} must return an int32 array of shape {shape}")
        is_invalid = (items < -1) | (items >= item_count)
        expected = f"-1 or a value in [0, {item_count})"
        if not is_invalid.any():
            is_invalid = (items >= 0) & ~np.take_along_axis(allowed, items, 1)
            expected = "an item that `allowed` marks"
        for query, rank in np.argwhere(is_invalid)[:1]:
            raise ShortlistError(
                f"{method} returned item index {items[query, rank]} for query {query}; "
                f"expected {expected}"
            )
        return items

    def score_main(
        self, state: State, queries: Queries, candidates: Candidates, out: Floats
    ) -> None:
        """Write only the main score to `out`, which has one row. Otherwise like `score`."""
        if extra_count := len(self.extra_columns(queries.schema)):
            all_scores = np.empty((1 + extra_count, out.shape[1]), np.float32)
            self.score(state, queries, candidates, all_scores)
            out[0] = all_scores[0]
        else:
            self.score(state, queries, candidates, out)


class FilteredSource[State](Source[State]):
    """A source that reads an `ItemFilter` directly, and so needs no dense `allowed` matrix."""

    @abstractmethod
    def retrieve_filtered(
        self, state: State, queries: Queries, item_filter: ItemFilter, k: int
    ) -> Ints: ...

    def retrieve(self, state: State, queries: Queries, allowed: Bools, k: int) -> Ints:
        return self.retrieve_filtered(state, queries, ItemFilter.from_dense(allowed), k)


class Feature[State](Component[State]):
    """Computes named columns for candidates, from the data known at each query's time."""

    @abstractmethod
    def columns(self, schema: Schema) -> list[str]:
        """Return the names of the columns that `fill` writes, for `schema`."""

    def increasing_columns(self, schema: Schema) -> list[str]:
        """Return the columns for `schema` that `ranker.monotone` constrains to be increasing."""
        return []

    @abstractmethod
    def fill(self, state: State, queries: Queries, candidates: Candidates, out: Floats) -> None:
        """Write to `out` the features from `state` of the `candidates` of `queries`.

        `out` has shape (column_count, candidate_count). NaN means missing.
        """


def make_geometric_grid(value: float, factor: float) -> list[float]:
    """Return the tuning grid of `value` times each power of `factor` from -6 to 6."""
    return [value * factor**step for step in range(-6, 7)]
