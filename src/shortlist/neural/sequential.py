"""Trains the sequential tower: one block of causal self-attention, with a loss at every event.

All histories are concatenated into one stream, which is cut into new windows in each epoch. A mask
separates the users, and positions enter only as lags, so no computation is spent on padding.
"""

from collections.abc import Iterator
from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shortlist.kernels.arrays import expand_ranges, row_of_each
from shortlist.neural.launcher import Arrays, Job
from shortlist.neural.training_loop import (
    INITIAL_STD,
    MASKED_LOGIT,
    TokenBags,
    create_embedding,
    initialize_torch,
    optimize_model,
    select_matmul_dtype,
    to_arrays,
    to_tensor,
)

NORM_EPSILON = 1e-6
IDS_ONLY_SHARE = 0.08  # the share of windows without times and ratings, as in an id-only history
Z_LOSS_WEIGHT = 0.003  # keeps the partition function near 1, so scores are comparable across users
MIN_LOG_PARTITION = -30.0  # a lower value means that the user has seen every negative
MAX_SEEN_EVENTS = 3000  # bounds the cost of masking for a very long history
MIN_SPARSE_ROWS = 8000
# Small batches learn more from each event, until the overhead of a step dominates.
MIN_BATCH_SIZE, DEFAULT_BATCH_SIZE, MIN_STEPS_PER_EPOCH, MAX_STEPS = 16, 32, 150, 5000


class SequentialModel(nn.Module):
    """One transformer block, sized by the settings and data in `job`."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        width, self.heads, self.dropout = job["width"], job["heads"], job["dropout"]
        self.ids = create_embedding(len(job["counts"]), width, MIN_SPARSE_ROWS)
        self.ids.weight.data[torch.from_numpy(job["counts"] == 0)] = 0
        self.tokens = TokenBags(job["tokens"], width, MIN_SPARSE_ROWS)
        self.context = create_embedding(job["code_count"], width, std=INITIAL_STD / 5)
        lags = torch.arange(job["window"])
        self.lag_bias = nn.Parameter(-torch.outer(4.0 ** -torch.arange(self.heads), lags.log1p()))
        self.query, self.key, self.value, self.attention_out, self.project = (
            nn.Linear(width, width, bias=False) for _ in range(5)
        )
        self.feedforward_in = nn.Linear(width, 2 * width)
        self.feedforward_out = nn.Linear(2 * width, width)

    def encode_items(self, items: np.ndarray) -> Tensor:
        """Return the id embedding plus the attribute embeddings of each of `items`."""
        vectors: Tensor = self.ids(to_tensor(items, self.lag_bias.device)) + self.tokens(items)
        return vectors

    def forward(self, vectors: Tensor, codes: Tensor, user_idx: Tensor) -> Tensor:
        """Return a user vector at each event of each window, from the user's events up to it.

        The item `vectors`, context `codes` and `user_idx` are indexed by window and then by event.
        """
        window_count, length, width = vectors.shape
        context = functional.embedding_bag(codes.flatten(0, 1), self.context.weight, mode="sum")
        state = _normalize(self._apply_dropout(vectors) + context.view_as(vectors).to(vectors))
        query, key, value = (
            layer(state).view(window_count, length, self.heads, -1).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        positions = torch.arange(length, device=user_idx.device)
        lags = positions[:, None] - positions
        is_masked = (lags < 0) | (user_idx[:, :, None] != user_idx[:, None])
        bias = functional.embedding(lags.clamp(min=0), self.lag_bias.T).permute(2, 0, 1)
        logits = (query * (width // self.heads) ** -0.5) @ key.mT
        logits = (logits + bias.to(logits)).masked_fill(is_masked[:, None], MASKED_LOGIT)
        attended = (logits.softmax(-1) @ value).transpose(1, 2).reshape_as(state)
        state = state + self.attention_out(attended)
        state = state + self.feedforward_out(self.feedforward_in(_normalize(state)).relu())
        user_vectors: Tensor = self.project(self._apply_dropout(_normalize(state)))
        return user_vectors

    def _apply_dropout(self, values: Tensor) -> Tensor:
        """Apply dropout with one mask per window, because a mask per event is slow on a CPU."""
        mask = functional.dropout(torch.ones_like(values[:, :1]), self.dropout, self.training)
        return values * mask


def _normalize(values: Tensor) -> Tensor:
    return functional.layer_norm(values, values.shape[-1:], eps=NORM_EPSILON)


class LogPartition(torch.autograd.Function):
    """`logsumexp(users @ items.T + bias)`, with far fewer passes over the logits than autograd."""

    @staticmethod
    def forward(context: Any, users: Tensor, items: Tensor, bias: Tensor) -> Tensor:
        logits = torch.addmm(bias, users, items.T)
        probabilities = logits.softmax(-1)
        context.save_for_backward(users, items, probabilities)
        return logits.amax(-1).float() - probabilities.amax(-1).float().log()

    @staticmethod
    def backward(context: Any, gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        users, items, probabilities = context.saved_tensors
        gradients = gradients.to(users)[:, None]
        return gradients * (probabilities @ items), probabilities.T @ (gradients * users), None


def select_targets(
    events: np.ndarray, job: Job, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indexes and weights of the target events to predict at each of `events`.

    Both arrays have shape (steps_ahead, event_count). If `job` has a global temporal split, `rng`
    samples the targets from each event's target span. Otherwise the targets are the first events of
    the span.
    """
    starts, counts = job["target_starts"][events], job["target_counts"][events]
    steps = np.arange(job["steps_ahead"])[:, None]
    weights = job["lookahead"] ** steps
    if job["is_global_time_split"]:
        steps = (rng.random((len(steps), len(events))) * counts).astype(int)
    targets = np.minimum(starts + steps, len(job["item_idx"]) - 1)
    return targets, (weights * (steps < counts) * job["is_target"][targets]).astype(np.float32)


def compute_seen_mask(events: np.ndarray, items: np.ndarray, job: Job) -> np.ndarray:
    """Mark, for each of `events` in `job`, the `items` that its user consumed up to that event."""
    users = job["user_idx"][events]
    # A run is a sequence of consecutive events of one user.
    starts_run = np.append(True, (np.diff(users) != 0) | (np.diff(events) != 1))
    ends = events[np.roll(starts_run, -1)] + 1
    starts = np.maximum(job["offsets"][users[starts_run]], ends - MAX_SEEN_EVENTS)
    offsets, earlier = expand_ranges(starts, ends)
    distinct_items, inverse = np.unique(items, return_inverse=True)
    item_columns = np.full(len(job["counts"]), -1)
    item_columns[distinct_items] = np.arange(len(distinct_items))
    columns = item_columns[job["item_idx"][earlier]]
    is_match = job["is_target"][earlier] & (columns >= 0)
    first_events = np.full((len(ends), len(distinct_items)), len(job["item_idx"]), np.int32)
    cells = row_of_each(offsets)[is_match], columns[is_match]
    np.minimum.at(first_events, cells, earlier[is_match].astype(np.int32))
    seen_from: np.ndarray = first_events.take(inverse, 1)[starts_run.cumsum() - 1]
    return seen_from <= events.astype(np.int32)[:, None]


def _iterate_losses(model: SequentialModel, job: Job, batch_size: int) -> Iterator[Tensor]:
    rng, device = np.random.default_rng(job["seed"]), model.lag_bias.device
    length, negative_count, item_idx = job["window"], job["negatives"], job["item_idx"]
    dtype, probabilities = select_matmul_dtype(device), job["counts"] ** 0.75
    probabilities /= probabilities.sum()
    cumulative = np.cumsum(probabilities)
    log_q = np.log(negative_count * probabilities + 1e-30).astype(np.float32)
    while True:
        starts = rng.permutation(np.arange(-rng.integers(length), len(item_idx), length))
        for batch in np.array_split(starts, ceil(len(starts) / batch_size)):
            positions = batch[:, None] + np.arange(length)
            windows = positions.clip(0, len(item_idx) - 1)
            users = np.where(windows == positions, job["user_idx"][windows], -1)
            events, codes = windows.ravel(), job["codes"][windows].astype(np.int64)
            codes[rng.random(len(batch)) < IDS_ONLY_SHARE, :, :2] = job["ids_only_codes"]
            targets, target_weights = select_targets(events, job, rng)
            weights = to_tensor(target_weights * (users.ravel() >= 0), device)
            # Systematic sampling estimates the partition function with far lower variance.
            quantiles = (np.arange(negative_count) + rng.random()) / negative_count
            negatives = np.searchsorted(cumulative, quantiles * cumulative[-1])

            items = negatives, item_idx[events], item_idx[targets.ravel()]
            distinct_items, inverse = np.unique(np.concatenate(items), return_inverse=True)
            vectors = model.encode_items(distinct_items).to(dtype)
            negative_vectors, input_vectors, target_vectors = torch.split(
                vectors.index_select(0, to_tensor(inverse, device)), [*map(len, items)]
            )
            with torch.autocast(device.type, enabled=dtype != torch.float32):
                context = to_tensor(codes, device), to_tensor(users, device)
                user_vectors = model(input_vectors.view(*users.shape, -1), *context).flatten(0, 1)
            bias = -to_tensor(log_q[negatives], device).to(dtype)
            if not job["repeats"]:  # an item that cannot be chosen again is not a negative
                is_seen = to_tensor(compute_seen_mask(events, negatives, job), device)
                bias = torch.where(is_seen, MASKED_LOGIT, bias)
            log_z = LogPartition.apply(user_vectors, negative_vectors, bias)
            log_z = log_z.clamp(min=MIN_LOG_PARTITION)
            scores = (user_vectors * target_vectors.view(*targets.shape, -1)).sum(-1).float()
            scores = scores - to_tensor(log_q[item_idx[targets]], device)
            losses = functional.softplus(log_z - scores) + Z_LOSS_WEIGHT * log_z**2
            yield (losses * weights).sum() / weights.sum().clamp(min=1)


def train_model(job: Job) -> SequentialModel:
    """Train on the `job` from `SequentialTower.build_job`."""
    device = initialize_torch(job["seed"])
    model = SequentialModel(job).to(device)
    if (vectors := job.get("initial_vectors")) is not None:
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                if name != "ids.weight":
                    parameter.copy_(to_tensor(job["initial_weights"][name], device))
            token_sums = model.tokens(np.arange(len(vectors)))
            model.ids.weight.copy_(to_tensor(vectors, device) - token_sums)
    window_count = len(job["item_idx"]) / job["window"]
    total_windows = job["epochs"] * window_count
    batch_size = np.clip(window_count / MIN_STEPS_PER_EPOCH, MIN_BATCH_SIZE, DEFAULT_BATCH_SIZE)
    batch_size = int(max(batch_size, total_windows / MAX_STEPS))
    matrices = [module.weight for module in model.modules() if isinstance(module, nn.Linear)]
    losses = _iterate_losses(model, job, batch_size)
    step_count = ceil(total_windows / batch_size)
    optimize_model(model, losses, step_count, job, use_schedule=True, muon_matrices=matrices)
    return model


@torch.no_grad()
def export_weights(model: SequentialModel) -> Arrays:
    """Return the parameters of `model`, with the item `vectors` instead of the id embeddings."""
    weights: dict[str, Tensor] = dict(model.named_parameters())
    weights["vectors"] = model.encode_items(np.arange(len(weights.pop("ids.weight"))))
    return to_arrays(weights)


def run(job: Job) -> Arrays:
    """Train on `job`, and return the weights. This is the worker's entry point."""
    return export_weights(train_model(job))
