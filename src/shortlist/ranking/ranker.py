"""The stored ranker: gradient-boosted trees with optional MLPs, or one source's score."""

from dataclasses import dataclass, field, replace

import numpy as np

from shortlist.kernels.arrays import Floats, Ints
from shortlist.kernels.gbdt import TreeEnsemble, score_trees
from shortlist.kernels.mlp import MlpEnsemble, score_mlps


@dataclass(frozen=True)
class Ranker:
    """Scores candidates. Without `trees`, it ranks by its single input column."""

    columns: list[str]  # all columns of the pipeline that the ranker was trained for
    input_columns: list[str]  # in LightGBM's order
    pool_without: list[str] = field(default_factory=list)  # see `Scenario.demoted_sources`
    trees: TreeEnsemble | None = None
    lightgbm_text: bytes | None = None
    mlps: MlpEnsemble | None = None  # their score is added to that of the trees

    @property
    def input_indexes(self) -> Ints:
        """The index in `columns` of each input column."""
        return np.fromiter(map(self.columns.index, self.input_columns), np.int32)

    @property
    def tree_count(self) -> int:
        """The number of trees, or 0 for a single source."""
        return 0 if self.trees is None else len(self.trees.tree_offsets) - 1

    def truncate_trees(self, count: int) -> Ranker:
        """Return a copy with only the first `count` trees."""
        assert self.trees is not None
        trees = self.trees._replace(tree_offsets=self.trees.tree_offsets[: count + 1])
        return replace(self, trees=trees, lightgbm_text=None)

    def list_read_columns(self) -> list[str]:
        """Return the columns that `score` reads."""
        rows = set(self.trees.input_feature if self.trees else ())
        rows.update(self.mlps.encoding.features if self.mlps else ())
        return [self.columns[row] for row in sorted(rows)]

    def score(self, features: Floats) -> Floats:
        """Score `features`, of shape (columns, candidates), with a trained ranker."""
        assert self.trees is not None
        scores = score_trees(self.trees, features)
        if self.mlps is not None:
            scores += score_mlps(self.mlps, features)
        return scores
