"""Muon (Jordan et al., 2024): momentum with an orthogonalized update, for matrices only.

PyTorch's implementation always uses bfloat16, which is very slow on a CPU that emulates it.
"""

import torch
from torch import Tensor

MOMENTUM, ITERATION_COUNT = 0.95, 4
# The coefficients of a polynomial that moves singular values towards 1.
LINEAR, CUBIC, QUINTIC = 3.4445, -4.775, 2.0315


class Muon(torch.optim.Optimizer):
    """Updates `matrices` at `learning_rate`, and orthogonalizes in `dtype`.

    Each matrix must be a row or a column of equally sized square blocks, which form one batch.
    """

    def __init__(self, matrices: list[Tensor], learning_rate: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": learning_rate})
        self._dtype = dtype
        self._momentum = torch.zeros_like(torch.cat([*map(_view_blocks, matrices)]))

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update the matrices from their gradients."""
        [group] = self.param_groups
        gradients = torch.cat([_view_blocks(matrix.grad) for matrix in group["params"]])
        self._momentum.lerp_(gradients, 1 - MOMENTUM)
        updates = orthogonalize(gradients.lerp_(self._momentum, MOMENTUM).to(self._dtype))
        blocks = [*map(_view_blocks, group["params"])]
        for block, update in zip(blocks, torch.split(updates, [*map(len, blocks)]), strict=True):
            block.sub_(update, alpha=group["lr"])


def orthogonalize(blocks: Tensor) -> Tensor:
    """Approximately orthogonalize a batch of square `blocks`, by Newton-Schulz iteration."""
    blocks = blocks / (blocks.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(ITERATION_COUNT):
        gram = blocks @ blocks.mT
        factor = torch.baddbmm(gram, gram, gram, beta=CUBIC, alpha=QUINTIC)
        blocks = torch.baddbmm(blocks, factor, blocks, beta=LINEAR)
    return blocks


def _view_blocks(matrix: Tensor) -> Tensor:
    block_size = min(matrix.shape)
    return (matrix if matrix.shape[1] == block_size else matrix.T).view(-1, block_size, block_size)
