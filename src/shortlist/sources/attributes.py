"""Content-based retrieval by item attributes."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from shortlist.components import SearchGrid
from shortlist.data.log import Log
from shortlist.data.schema import Schema
from shortlist.data.tokens import build_item_tokens, from_scipy, normalize_l2, to_scipy
from shortlist.kernels.arrays import Bools, Candidates, CsrMatrix, Floats, Ints, padded, row_of_each
from shortlist.kernels.profiles import fill_token_similarity, multiply_sparse
from shortlist.kernels.top_k import prune_rows
from shortlist.kernels.workspace import get_workspace
from shortlist.sources.item_to_item import RecencyWeightedSource


class TokenIndex(NamedTuple):
    """An inverted index of tokens. A token is one value of one attribute."""

    tokens: CsrMatrix  # (item_count, token_count), with L2-normalized rows
    postings: CsrMatrix  # (token_count, item_count): each token's top items by weight times prior
    prior: Floats
    token_group: Ints  # all zero, because the tokens of all attributes add to one score


class AttributeSimilarity(RecencyWeightedSource[TokenIndex]):
    """Finds items whose attributes resemble those in the history, even items with no events. The
    score is a cosine similarity times a popularity prior, which ranks items without events lower.
    """

    kind = "attributes"
    similarity_weight = 2  # balances the only content-based source against collaborative ones
    is_product_exact = False

    popularity_power: float = Field(
        0.15, ge=0, le=2, description="Exponent of the popularity prior; 0 ignores popularity."
    )
    holders: int = Field(
        60, ge=1, le=5000, description="Top items that are indexed for each attribute value."
    )
    query_tokens: int = Field(
        40, ge=1, le=5000, description="Top attribute values of a history that retrieval looks up."
    )

    def applies(self, schema: Schema) -> bool:
        return bool(schema.item_attributes)

    def ladders(self, schema: Schema) -> SearchGrid:
        return {"decay": sorted({0.3, 0.6, 0.8, 0.93, 0.98, self.decay})}

    def fit(self, log: Log) -> TokenIndex:
        half_life = 4 if log.schema.task.horizon.is_global_time_split else np.inf
        counts = log.compute_decayed_counts(half_life) + 0.1
        prior = (counts / counts.max()) ** self.popularity_power
        return self._build_index(log.schema, prior.astype(np.float32), log.is_known_item)

    def restock(self, state: TokenIndex, old: Schema, new: Schema) -> TokenIndex:
        prior = padded(state.prior, len(new.items), float(state.prior.min()))
        return self._build_index(new, prior, np.ones(len(prior), np.bool_))

    def _build_index(self, schema: Schema, prior: Floats, is_known: Bools) -> TokenIndex:
        tokens, token_attributes = build_item_tokens(schema.item_attributes, is_known)
        entry_items = row_of_each(tokens.offsets)
        tokens = normalize_l2(tokens, entry_items)
        weighted = tokens._replace(values=tokens.values * (prior * is_known)[entry_items])
        postings = from_scipy(to_scipy(weighted, len(token_attributes)).T.tocsr())
        return TokenIndex(tokens, prune_rows(postings, self.holders), prior, 0 * token_attributes)

    def multiply_profiles(self, state: TokenIndex, profiles: CsrMatrix) -> CsrMatrix:
        """Approximate the product from the top tokens of `profiles` and each token's top items."""
        tokens = multiply_sparse(profiles, state.tokens, get_workspace(len(state.token_group)))
        top_tokens = prune_rows(tokens, self.query_tokens)
        return multiply_sparse(top_tokens, state.postings, get_workspace(len(state.prior)))

    def score_profiles(
        self, state: TokenIndex, profiles: CsrMatrix, candidates: Candidates, out: Floats
    ) -> None:
        tokens, _, prior, groups = state
        workspace = get_workspace(len(groups))
        fill_token_similarity(profiles, tokens, groups, workspace, candidates, out[None])
        out *= prior.take(candidates.item_idx)
