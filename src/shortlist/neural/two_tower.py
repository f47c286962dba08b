"""Trains the two-tower model with an in-batch softmax loss."""

from collections.abc import Iterator
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shortlist.kernels.arrays import compute_offsets
from shortlist.neural.launcher import Arrays, Job
from shortlist.neural.training_loop import (
    MASKED_LOGIT,
    TokenBags,
    create_embedding,
    initialize_torch,
    optimize_model,
    to_arrays,
    to_tensor,
)

COLUMN_MULTIPLE = 64
ID_DROPOUT_RATE = 0.1  # examples without the user's id train the row for unknown users


class TwoTowerModel(nn.Module):
    """A user MLP and an item MLP, sized by the settings and data in `job`."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        width, hidden = job["width"], job["hidden"]
        self.item_ids = create_embedding(len(job["counts"]), width)
        self.item_ids.weight.data[torch.from_numpy(job["counts"] == 0)] = 0
        # The last row is for unknown users. All rows start at zero.
        user_row_count = len(job["offsets"]) if job["user_id"] else 1
        self.user_ids = create_embedding(user_row_count, width, std=0)
        self.item_tokens = TokenBags(job["tokens"], width)
        self.user_tokens = TokenBags(job["user_tokens"], width)
        self.user, self.item = (
            nn.Sequential(
                nn.Linear(input_count * width, hidden),
                nn.ReLU(),
                nn.Dropout(job["dropout"]),
                nn.Linear(hidden, width),
            )
            for input_count in (3, 2)
        )

    def encode_items(self, items: np.ndarray) -> Tensor:
        """Return a unit vector for each of `items`."""
        id_vectors = self.item_ids(to_tensor(items, self.item_ids.weight.device))
        return functional.normalize(self.item(torch.cat([id_vectors, self.item_tokens(items)], 1)))

    def encode_users(self, users: np.ndarray, has_id: np.ndarray, histories: np.ndarray) -> Tensor:
        """Return a unit vector for each of `users`, whose `histories` are padded with -1.

        A user whose entry in `has_id` is False gets the id embedding of an unknown user.
        """
        device, unknown_row = self.item_ids.weight.device, len(self.user_ids.weight) - 1
        rows = np.where(has_id, np.minimum(users, unknown_row), unknown_row)
        id_vectors, is_event = self.user_ids(to_tensor(rows, device)), histories >= 0
        starts = to_tensor(compute_offsets(is_event.sum(1))[:-1], device)
        items = to_tensor(histories[is_event].astype(np.int64), device)
        mean_items = functional.embedding_bag(items, self.item_ids.weight, starts, mode="mean")
        inputs = torch.cat([id_vectors, self.user_tokens(users), mean_items], 1)
        return functional.normalize(self.user(inputs))


def get_preceding_items(events: np.ndarray, job: Job) -> np.ndarray:
    """Return the items of the `job["history"]` events before each of `events`, newest first.

    Only the same user's events are included, and rows are padded with -1.
    """
    earlier = events[:, None] - np.arange(1, job["history"] + 1)
    is_same_user = earlier >= job["offsets"][job["user_idx"][events], None]
    return np.where(is_same_user, job["item_idx"][earlier.clip(min=0)], -1)


def compute_in_batch_loss(logits: Tensor, targets: Tensor, copy_counts: Tensor) -> Tensor:
    """Return the softmax loss over a batch's `targets`, masking duplicates of a row's own target.

    `logits` has one column per distinct item. Each column includes the logarithm of the item's
    entry in `copy_counts`, so that it represents all copies of the item in the batch. Masking then
    only removes the duplicates from the denominator.
    """
    losses = functional.cross_entropy(logits, targets, reduction="none")
    own_counts = copy_counts[targets]
    return (losses + torch.log(own_counts - (own_counts - 1) * torch.exp(-losses))).mean()


def _iterate_losses(model: TwoTowerModel, job: Job, batch_count: int) -> Iterator[Tensor]:
    rng, device = np.random.default_rng(job["seed"]), model.item_ids.weight.device
    examples = np.flatnonzero(job["is_target"])
    frequencies = np.bincount(job["item_idx"][examples]) / len(examples)
    while True:
        for events in np.array_split(rng.permutation(examples), batch_count):
            users = model.encode_users(
                job["user_idx"][events],
                rng.random(len(events)) >= ID_DROPOUT_RATE,
                get_preceding_items(events, job),
            )
            items, targets, copy_counts = np.unique(
                job["item_idx"][events], return_inverse=True, return_counts=True
            )
            bias = np.log(copy_counts) - job["log_q"] * np.log(frequencies[items])
            # Masked columns pad the batch, because PyTorch is faster with few distinct shapes.
            padding = 0, -len(items) % COLUMN_MULTIPLE
            bias = np.pad(bias, padding, constant_values=MASKED_LOGIT).astype(np.float32)
            logits = functional.linear(
                users / job["temperature"],
                model.encode_items(np.pad(items, padding)),
                to_tensor(bias, device),
            )
            copies = to_tensor(copy_counts, device).float()
            yield compute_in_batch_loss(logits, to_tensor(targets, device), copies)


def train_model(job: Job) -> TwoTowerModel:
    """Train on the `job` from `TwoTower.build_job`."""
    device = initialize_torch(job["seed"])
    model = TwoTowerModel(job).to(device)
    batch_count = ceil(job["is_target"].sum() / job["batch"])
    step_count = ceil(job["epochs"] * batch_count)
    losses = _iterate_losses(model, job, batch_count)
    optimize_model(model, losses, step_count, job, use_schedule=False)
    return model


@torch.no_grad()
def export_weights(model: TwoTowerModel) -> Arrays:
    """Return the parameters of `model`, and all item vectors as `vectors`."""
    vectors = model.encode_items(np.arange(len(model.item_ids.weight)))
    return to_arrays(dict(model.named_parameters(), vectors=vectors))


def run(job: Job) -> Arrays:
    """Train on `job`, and return the weights. This is the worker's entry point."""
    return export_weights(train_model(job))
