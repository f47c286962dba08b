"""Attribute values as one sparse matrix. A token is one value of one attribute."""

from typing import TYPE_CHECKING

import numpy as np

from shortlist.data.schema import Attribute
from shortlist.kernels.arrays import Bools, CsrMatrix, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def build_attribute_bags(attributes: list[Attribute], row_count: int) -> CsrMatrix:
    """Return the token weights of `attributes`, of shape (`row_count`, token_count).

    In each row, the weights of one attribute's tokens sum to 1.
    """
    from scipy.sparse import csr_array, hstack

    blocks: list[csr_array[np.float32]] = [csr_array(np.zeros((row_count, 0), np.float32))]
    for attribute in attributes:
        lengths = np.diff(attribute.tokens.offsets)
        weights = (1 / np.repeat(lengths, lengths)).astype(np.float32)
        blocks.append(to_scipy(attribute.tokens._replace(values=weights), len(attribute.labels)))
    return from_scipy(hstack(blocks, format="csr"))


def build_item_tokens(attributes: list[Attribute], is_known: Bools) -> tuple[CsrMatrix, Ints]:
    """Return the items' tokens of `attributes` with IDF weights, and each token's attribute index.

    Only the items that `is_known` marks count towards a token's frequency.
    """
    label_counts = [len(attribute.labels) for attribute in attributes]
    offsets, tokens, _ = build_attribute_bags(attributes, len(is_known))
    frequencies = np.bincount(tokens, np.repeat(is_known, np.diff(offsets)))
    idf = np.log((is_known.sum() + 2) / (frequencies + 1)).astype(np.float32)
    token_attributes = np.repeat(np.arange(len(attributes), dtype=np.int32), label_counts)
    return CsrMatrix(offsets, tokens, idf[tokens]), token_attributes


def normalize_l2(tokens: CsrMatrix, entry_groups: np.ndarray) -> CsrMatrix:
    """Scale the entries of `tokens` to unit L2 norm within each group in `entry_groups`."""
    norms = np.sqrt(np.bincount(entry_groups, tokens.values**2))
    return tokens._replace(values=(tokens.values / norms[entry_groups]).astype(np.float32))


def to_scipy(matrix: CsrMatrix, column_count: int) -> csr_array[np.float32]:
    """Convert `matrix` to a SciPy array with `column_count` columns."""
    from scipy.sparse import csr_array

    offsets, columns, values = matrix
    return csr_array((values, columns, offsets), shape=(len(offsets) - 1, column_count))


def from_scipy(matrix: csr_array[np.float32]) -> CsrMatrix:
    """Convert the SciPy array `matrix` to a `CsrMatrix`."""
    return CsrMatrix(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)
