"""EASE (Steck, 2019), and a sequential form that predicts later events from earlier ones.

Both solve B = (XᵀX + ridge)⁻¹XᵀY from sums over pairs of events, exactly or sparsely.
"""

from abc import abstractmethod
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from shortlist.components import MemoryEstimate, SearchGrid, make_geometric_grid
from shortlist.data.log import Log
from shortlist.data.queries import MAX_PROFILE_EVENTS, HistoryView, Queries
from shortlist.data.schema import Schema
from shortlist.kernels.arrays import (
    Candidates,
    CsrMatrix,
    Doubles,
    Floats,
    Ints,
    pad_offsets,
    padded,
    stack_rows,
    take_rows,
)
from shortlist.kernels.cooccurrence import PairWeights, Sequences, index_sequences
from shortlist.kernels.profiles import MIN_PROFILE_WEIGHT
from shortlist.kernels.ridge import (
    RidgeWeights,
    add_transpose,
    compute_residuals,
    gather_ridge_scores,
    multiply_ridge,
    quantize_rows,
    score_by_ridge,
)
from shortlist.kernels.top_k import prune_rows
from shortlist.kernels.workspace import get_workspace
from shortlist.runtime.resources import get_memory_limit
from shortlist.sources.item_to_item import DECAY_DESCRIPTION, ItemToItemSource
from shortlist.sources.pair_sums import compute_pair_sums, compute_top_pairs, make_uniform_weights

MAX_ANCHOR_ITEMS = 256
BYTES_PER_DENSE_WEIGHT = 14  # three float32 matrices and the int16 result
BYTES_PER_TAIL_ITEM = 20 * MAX_ANCHOR_ITEMS
MAX_MEMORY_SHARE = 0.15
MIN_TAIL_EVENTS = 1.5  # the count decays with time under a global temporal split
MAX_TUNING_ITEMS = 2000


class Regression(NamedTuple):
    """An item-item ridge regression. Items are numbered in descending order of popularity."""

    sequences: Sequences
    gram: PairWeights  # gives XᵀX
    cross: PairWeights | None  # gives XᵀY; None if Y is X
    ridge: Doubles  # per item
    has_zero_diagonal: bool


def solve_dense(regression: Regression) -> Floats:
    """Return the exact weights of `regression`."""
    from scipy.linalg import lapack

    sequences, gram, cross, ridge, has_zero_diagonal = regression
    # XᵀX is symmetric, so it is faster to sum the forward pairs and add the transpose.
    forward = np.append(gram.forward[0] / 2, gram.forward[1:])
    matrix = compute_pair_sums(sequences, gram._replace(forward=forward, backward=forward[:0]))
    add_transpose(matrix)
    inverse: Floats = lapack.spotri(_factorize_cholesky(matrix, ridge), overwrite_c=True)[0].T
    # LAPACK fills only one triangle.
    np.fill_diagonal(inverse, np.diag(inverse) / 2)
    add_transpose(inverse)
    if cross is None:
        inverse /= -np.diag(inverse)
        np.fill_diagonal(inverse, 0)
        return inverse
    weights = inverse @ compute_pair_sums(sequences, cross)
    if has_zero_diagonal:
        inverse *= np.diag(weights) / np.diag(inverse)
        weights -= inverse
    return weights


def solve_sparse(regression: Regression, dense_count: int, k: int) -> CsrMatrix:
    """Return the `k` highest weights per row of `regression`, outside the dense block.

    The dense block holds the pairs among the first `dense_count` items. The most popular items
    (the anchors) are regressed out exactly, and the residual XᵀX is treated as diagonal. That is
    nearly true of rare items, whose pair sums are small compared with the ridge penalty.
    """
    from scipy.linalg import solve_triangular

    sequences, gram, cross, ridge, _ = regression
    anchor_count = min(MAX_ANCHOR_ITEMS, dense_count)
    anchor_gram = compute_pair_sums(sequences, gram, anchor_count)
    factor = _factorize_cholesky(anchor_gram[:, :anchor_count].copy(), ridge[:anchor_count])

    def whiten_rows(rows: Floats) -> Floats:
        solution = solve_triangular(factor, rows, trans="T", check_finite=False)
        return np.ascontiguousarray(solution.T, np.float32)

    left = whiten_rows(anchor_gram)
    right = whiten_rows(compute_pair_sums(sequences, cross, anchor_count)) if cross else left
    gram_diagonal = np.bincount(sequences.items, gram.event_factors, len(ridge))
    residual_diagonal = np.maximum(gram_diagonal - np.einsum("ij,ij->i", left, left), 0) + ridge
    # The anchors explain most of a popular item's pairs, so preselection down-weights such items.
    scale = (1 / np.sqrt(gram_diagonal + ridge)).astype(np.float32)

    def solve_block(sums: CsrMatrix, rows: Ints) -> CsrMatrix:
        block = prune_rows(compute_residuals(sums, rows, scale, left, right), k)
        divisors = np.repeat(residual_diagonal[rows], np.diff(block.offsets))
        return block._replace(values=(block.values / divisors).astype(np.float32))

    rows = np.arange(len(ridge), dtype=np.int32)
    parts = (rows[:dense_count], scale * (rows >= dense_count)), (rows[dense_count:], scale)
    return stack_rows(
        [compute_top_pairs(sequences, cross or gram, *part, 2 * k, solve_block) for part in parts]
    )


def _factorize_cholesky(gram: Floats, ridge: Doubles) -> Floats:
    """Return the upper Cholesky factor of `gram + diag(ridge)`, overwriting `gram`."""
    from scipy.linalg import lapack

    # In float32, a small penalty added to a large count is lost, which can make `gram` singular.
    np.fill_diagonal(gram, np.diag(gram) + np.maximum(ridge, 1e-3 * np.diag(gram)))
    factor, status = lapack.spotrf(gram.T, overwrite_a=True, clean=True)
    if status:
        raise np.linalg.LinAlgError("the item-item matrix is not positive definite")
    return np.asarray(factor, np.float32)


class RidgeSource(ItemToItemSource[RidgeWeights]):
    """A ridge regression: dense among the `max_items` most popular items, and sparse elsewhere."""

    is_warm_startable = True
    # Scales the sparse weights, to compensate for the negative weights that they omit.
    tail_damping: ClassVar[float]

    ridge: float = Field(500.0, gt=0, description="L2 penalty on the item-item weights.")
    max_items: int = Field(
        4000, ge=1, le=40_000, description="Most popular items that get exact, dense weights."
    )
    tail_weights: int = Field(
        48, ge=0, le=1000, description="Sparse weights per item outside the dense block."
    )
    bits: Literal[8, 16] = Field(16, description="Size of a quantized dense weight, in bits.")

    @abstractmethod
    def build_regression(self, log: Log, item_map: Ints, dense_count: int) -> Regression:
        """Define the regression on `log`, among the items that `item_map` does not map to -1.

        `item_map` numbers the items by popularity. The first `dense_count` form the dense block.
        """

    def ladders(self, schema: Schema) -> SearchGrid:
        return {"ridge": make_geometric_grid(self.ridge, 3)}

    def make_tuning_proxy(self) -> Self:
        changes = {"max_items": min(self.max_items, MAX_TUNING_ITEMS), "tail_weights": 0}
        return self.model_copy(update=changes)

    def _plan_item_counts(self, log: Log) -> tuple[int, int]:
        """Return the dense item count and the total item count that fit in the memory budget."""
        budget_bytes = MAX_MEMORY_SHARE * get_memory_limit()
        item_count = int((log.counts > 0).sum())
        dense_count = min(self.max_items, int((budget_bytes / BYTES_PER_DENSE_WEIGHT) ** 0.5))
        total_count = int(budget_bytes / BYTES_PER_TAIL_ITEM) if self.tail_weights else 0
        return min(dense_count, item_count), min(total_count, item_count)

    def estimate_memory(self, log: Log) -> MemoryEstimate:
        dense_count, total_count = self._plan_item_counts(log)
        return MemoryEstimate(
            self.bits / 8 * dense_count**2 + 8 * self.tail_weights * total_count,
            max(BYTES_PER_DENSE_WEIGHT * dense_count**2, BYTES_PER_TAIL_ITEM * total_count),
        )

    def fit(self, log: Log) -> RidgeWeights:
        half_life = 8 if log.schema.task.horizon.is_global_time_split else np.inf
        counts = log.compute_decayed_counts(half_life)
        order = np.argsort(-counts - 1e-9 * log.counts, kind="stable").astype(np.int32)
        dense_count, total_count = self._plan_item_counts(log)
        dense_index = _build_item_map(order[:dense_count], log.n_items)
        dense = quantize_rows(
            solve_dense(self.build_regression(log, dense_index, dense_count)),
            np.int8 if self.bits == 8 else np.int16,
        )
        items = order[: min(total_count, np.count_nonzero(counts >= MIN_TAIL_EVENTS))]
        tail = CsrMatrix(np.zeros(log.n_items + 1, np.int64), items[:0], np.zeros(0, np.float32))
        if len(items) > dense_count:
            item_map = _build_item_map(items, log.n_items)
            regression = self.build_regression(log, item_map, dense_count)
            offsets, columns, values = solve_sparse(regression, dense_count, self.tail_weights)
            tail = take_rows(
                CsrMatrix(offsets, items[columns], values * self.tail_damping), item_map
            )
        return RidgeWeights(order[:dense_count], dense_index, *dense, tail)

    def restock(self, state: RidgeWeights, old: Schema, new: Schema) -> RidgeWeights:
        tail = state.tail._replace(offsets=pad_offsets(state.tail.offsets, len(new.items)))
        return state._replace(dense_index=padded(state.dense_index, len(new.items), -1), tail=tail)

    def multiply_profiles(self, state: RidgeWeights, profiles: CsrMatrix) -> CsrMatrix:
        return multiply_ridge(profiles, state, get_workspace(len(state.dense_index)))

    def score_profiles(
        self, state: RidgeWeights, profiles: CsrMatrix, candidates: Candidates, out: Floats
    ) -> None:
        score_by_ridge(profiles, state, candidates, out)

    def gather_scores(
        self, state: RidgeWeights, queries: Queries, candidates: Candidates, out: Floats
    ) -> None:
        gather_ridge_scores(self.get_sparse_scores(state, queries), state, candidates, out)


class Ease(RidgeSource):
    """Finds items that go with the whole history, by EASE: a linear model that predicts each item
    of a history from all the others.
    """

    kind = "ease"
    tail_damping = 0.6

    # The number of pairs per history is quadratic in this limit.
    most_events: int = Field(
        MAX_PROFILE_EVENTS, ge=1, le=100_000, description="Newest distinct items used per history."
    )

    def get_main_view(self) -> HistoryView:
        return HistoryView(distinct=True, max_events=self.most_events)

    def build_regression(self, log: Log, item_map: Ints, dense_count: int) -> Regression:
        is_included = log.is_last_occurrence & (item_map >= 0)[log.events.item_idx]
        offsets = log.events.offsets
        for user in np.flatnonzero(np.diff(offsets) > self.most_events):
            row = is_included[offsets[user] : offsets[user + 1]]
            row[np.flatnonzero(row)[: -self.most_events]] = False
        sequences = index_sequences(log.events, item_map, is_included)
        gram = make_uniform_weights(sequences, self.most_events - 1)
        return Regression(sequences, gram, None, np.full(item_map.max() + 1, self.ridge), True)


class SequentialEase(RidgeSource):
    """Finds items that follow the recent history, by a linear model that predicts the later items
    at each step of each history from the items so far.
    """

    kind = "sequential-ease"
    tail_damping = 0.9

    decay: float = Field(0.88, gt=0, le=0.99, description=DECAY_DESCRIPTION)
    lookahead: float = Field(
        0.8, ge=0, le=0.99, description="Factor on a predicted event's weight for each step ahead."
    )
    targets_only: bool = Field(True, description="Whether only target events are predicted.")

    def get_main_view(self) -> HistoryView:
        return HistoryView(self.decay)

    def build_regression(self, log: Log, item_map: Ints, dense_count: int) -> Regression:
        sequences = index_sequences(log.events, item_map)
        # Fewer lags could leave XᵀX indefinite.
        max_rate = max(self.decay, self.lookahead)
        lag_count = int(np.log(min(MIN_PROFILE_WEIGHT, (1 - max_rate) / 4)) / np.log(max_rate)) + 2
        input_weights, target_weights = (
            (rate ** np.arange(lag_count)).astype(np.float32)
            for rate in (self.decay, self.lookahead)
        )
        # A pair adds to XᵀX at each remaining step of its history, which is a geometric series.
        step_counts = np.arange(sequences.following_counts.max() + 1)
        series = (1 - self.decay ** (2 * step_counts)) / (1 - self.decay**2)
        event_factors = np.empty(len(sequences.items), np.float32)
        event_factors[sequences.occurrences] = series.astype(np.float32)[sequences.following_counts]
        is_target = log.wanted[(item_map >= 0)[log.events.item_idx]] | (not self.targets_only)
        cross = np.append(0, np.convolve(input_weights, target_weights)[:lag_count])
        popularity = np.diff(sequences.occurrence_offsets)
        return Regression(
            sequences,
            PairWeights(input_weights, input_weights[1:], event_factors, True),
            PairWeights(cross.astype(np.float32), input_weights[:0], is_target.astype(np.float32)),
            self.ridge * np.sqrt(popularity / popularity[:dense_count].mean()),
            not log.schema.task.repeats,
        )


def _build_item_map(items: Ints, item_count: int) -> Ints:
    item_map = np.full(item_count, -1, np.int32)
    item_map[items] = np.arange(len(items))
    return item_map
