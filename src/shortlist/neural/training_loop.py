"""The layers and the optimization loop that both towers use."""

from collections.abc import Iterable, Sequence
from math import inf

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shortlist.kernels.arrays import CsrMatrix, take_rows
from shortlist.neural.launcher import Arrays, Job, report_progress
from shortlist.neural.muon import Muon

INITIAL_STD = 0.05
MASKED_LOGIT = -1e4
WARMUP_STEPS = STEPS_PER_REPORT = 20


def initialize_torch(seed: int) -> torch.device:
    """Seed PyTorch with `seed`, and return the device to train on."""
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)  # tiny probabilities would otherwise slow a CPU severalfold
    if torch.cuda.is_available():
        try:  # `is_available` is also true of a GPU for which this PyTorch build has no kernels
            probe = torch.ones(2, 2, device="cuda")
            (probe @ probe).sum().item()
            return torch.device("cuda")
        except RuntimeError as error:
            reason = str(error).strip().partition("\n")[0]
            report_progress(f"training on the CPU, because the GPU failed: {reason}")
    return torch.device("cpu")


def select_matmul_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest type for matrix products on `device`. Emulated bfloat16 is slow."""
    capabilities = torch.cpu.get_capabilities()
    is_native = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    return torch.bfloat16 if device.type == "cpu" and is_native else torch.float32


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Return `array` as a contiguous tensor on `device`."""
    # An unpickled array may be read-only, for which PyTorch warns.
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(device)


def to_arrays(tensors: dict[str, Tensor]) -> Arrays:
    """Return `tensors` as contiguous NumPy arrays."""
    return {name: np.ascontiguousarray(value.numpy(force=True)) for name, value in tensors.items()}


def create_embedding(
    row_count: int, width: int, min_sparse_rows: float = inf, std: float = INITIAL_STD
) -> nn.Embedding:
    """Return a (`row_count`, `width`) table, initialized with standard deviation `std`.

    With at least `min_sparse_rows` rows, a training step updates only the rows that it used.
    """
    table = nn.Embedding(max(row_count, 1), width, sparse=row_count >= min_sparse_rows)
    nn.init.normal_(table.weight, std=std)
    return table


class TokenBags(nn.Module):
    """Weighted sums of token embeddings, for `bags`, which has a column per token.

    `width` and `min_sparse_rows` are as in `create_embedding`.
    """

    def __init__(self, bags: CsrMatrix, width: int, min_sparse_rows: float = inf) -> None:
        super().__init__()
        self._bags = bags
        self.table = create_embedding(int(bags.columns.max(initial=0)) + 1, width, min_sparse_rows)

    def forward(self, rows: np.ndarray) -> Tensor:
        """Return the sum for each of the `rows` of `bags`."""
        offsets, columns, values = take_rows(self._bags, rows)
        device = self.table.weight.device
        tokens, inverse = np.unique(columns, return_inverse=True)
        return functional.embedding_bag(
            to_tensor(inverse, device),
            self.table(to_tensor(tokens, device)),
            to_tensor(offsets[:-1], device),
            mode="sum",
            per_sample_weights=to_tensor(values, device),
        )


def optimize_model(
    model: nn.Module,
    losses: Iterable[Tensor],
    step_count: int,
    job: Job,
    *,
    use_schedule: bool,
    muon_matrices: Sequence[Tensor] = (),
) -> None:
    """Update `model` on the first `step_count` `losses`, at the learning rate in `job`.

    Muon updates `muon_matrices`, and Adam all other parameters. If `use_schedule` is true, the
    learning rate warms up and then decays linearly to zero.
    """
    base_lr = job["learning_rate"]
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    sparse = [table.weight for table in tables if table.sparse]
    assigned = {*sparse, *muon_matrices}
    dense = [parameter for parameter in model.parameters() if parameter not in assigned]
    optimizers: list[torch.optim.Optimizer] = [
        torch.optim.Adam(dense, base_lr, weight_decay=job.get("weight_decay", 0), fused=True)
    ]
    if sparse:
        optimizers.append(torch.optim.SparseAdam(sparse, base_lr))
    if muon_matrices:
        optimizers.append(Muon([*muon_matrices], 2 * base_lr, select_matmul_dtype(dense[0].device)))
    model.train()
    torch.set_float32_matmul_precision("medium")  # bfloat16 products, if the hardware has them
    for step, loss in zip(range(step_count), losses, strict=False):
        loss.backward()  # type: ignore[no-untyped-call]
        progress = step / step_count
        for optimizer in optimizers:
            if use_schedule:
                factor = min((step + 1) / WARMUP_STEPS, 1 - progress)
                optimizer.param_groups[0]["lr"] = factor * optimizer.defaults["lr"]
            optimizer.step()
            optimizer.zero_grad()
        if step % STEPS_PER_REPORT == 0:
            report_progress(f"{job['name']}: {progress:.0%} trained, loss {loss.item():.3f}")
    torch.set_float32_matmul_precision("highest")
    model.eval()
