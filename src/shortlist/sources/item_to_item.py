"""The base classes of the sources that compute sparse scores from a history."""

from abc import abstractmethod
from typing import ClassVar

from pydantic import Field

from shortlist.components import FilteredSource
from shortlist.data.queries import VIEWS, HistoryView, Queries, ViewName, select_usable_views
from shortlist.data.schema import Schema
from shortlist.kernels.arrays import Candidates, CsrMatrix, Floats, Ints
from shortlist.kernels.item_filter import ItemFilter
from shortlist.kernels.profiles import gather_sparse_scores
from shortlist.kernels.top_k import select_top_sparse

DECAY_DESCRIPTION = "Factor on a history event's weight for each later event; 1 means no decay."


class SparseSource[State](FilteredSource[State]):
    """Retrieves and scores from one sparse (query_count, item_count) matrix."""

    @abstractmethod
    def get_sparse_scores(self, state: State, queries: Queries) -> CsrMatrix:
        """Return the score matrix for `queries` from the fitted `state`, memoized in `queries`."""

    def retrieve_filtered(
        self, state: State, queries: Queries, item_filter: ItemFilter, k: int
    ) -> Ints:
        return select_top_sparse(self.get_sparse_scores(state, queries), item_filter, k)

    def gather_scores(
        self, state: State, queries: Queries, candidates: Candidates, out: Floats
    ) -> None:
        """Write to the vector `out` the score of each of `candidates`.

        The scores are read from `get_sparse_scores(state, queries)`.
        """
        gather_sparse_scores(self.get_sparse_scores(state, queries), candidates, out)


class ItemToItemSource[State](SparseSource[State]):
    """Multiplies a profile by an item-item matrix: for its main view, and for each of `views`."""

    similarity_weight = 1
    is_product_exact: ClassVar[bool] = True  # False if `multiply_profiles` approximates

    views: tuple[ViewName, ...] = Field(
        (), description="Further weightings of the history, each of which adds a score column."
    )

    @abstractmethod
    def get_main_view(self) -> HistoryView:
        """Return the weighting of the history for retrieval and for the main score."""

    @abstractmethod
    def multiply_profiles(self, state: State, profiles: CsrMatrix) -> CsrMatrix:
        """Return the product of `profiles` with the item-item matrix in `state`."""

    @abstractmethod
    def score_profiles(
        self, state: State, profiles: CsrMatrix, candidates: Candidates, out: Floats
    ) -> None:
        """Write to `out` the product of `profiles` with `state`, for `candidates` only."""

    def get_sparse_scores(self, state: State, queries: Queries) -> CsrMatrix:
        return queries.memoize(
            id(state),
            lambda: self.multiply_profiles(state, queries.get_profiles(self.get_main_view())),
        )

    def extra_columns(self, schema: Schema) -> list[str]:
        return [*select_usable_views(self.views, schema)]

    def score_main(
        self, state: State, queries: Queries, candidates: Candidates, out: Floats
    ) -> None:
        if self.top and self.is_product_exact:  # retrieval has already computed the product
            self.gather_scores(state, queries, candidates, out[0])
        else:
            profiles = queries.get_profiles(self.get_main_view())
            self.score_profiles(state, profiles, candidates, out[0])

    def score(self, state: State, queries: Queries, candidates: Candidates, out: Floats) -> None:
        self.score_main(state, queries, candidates, out)
        for column, name in enumerate(select_usable_views(self.views, queries.schema), 1):
            self.score_profiles(state, queries.get_profiles(VIEWS[name]), candidates, out[column])


class RecencyWeightedSource[State](ItemToItemSource[State]):
    """Weights the history by `decay` at query time, so that its fit does not depend on `decay`."""

    query_settings = ("decay",)

    decay: float = Field(0.8, ge=0, le=1, description=DECAY_DESCRIPTION)

    def get_main_view(self) -> HistoryView:
        return HistoryView(self.decay)
