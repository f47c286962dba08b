"""Checks that import PyTorch. `test_training.py` runs them in a process without LightGBM."""

import json
import sys
import traceback
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from numpy.testing import assert_allclose, assert_array_equal

from shortlist.data.queries import Queries, take_histories
from shortlist.data.synthetic import generate_detailed_shop
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.neural import muon, sequential, two_tower
from shortlist.neural.training_loop import initialize_torch
from shortlist.sources import SequentialTower, TwoTower

LOG = read_log(*generate_detailed_shop(), DataOptions(horizon="3", target="buy")).log.fitting_view
USERS = np.arange(40, dtype=np.int32)
WINDOW = 12


def make_queries(users, are_known=True):
    histories = take_histories(LOG.events, users)
    return Queries(LOG.schema, users if are_known else 0 * users - 1, histories, LOG.cutoff)


def build_job(source, log=LOG):
    settings, data = source.build_job(log)
    return settings | data


@cache
def train_sequential_tower():
    source = SequentialTower(window=WINDOW, epochs=2)
    job = build_job(source)
    return source, sequential.train_model(job).cpu(), job


@torch.no_grad()
def run_forward(model, items, codes, users):
    context = (torch.from_numpy(values.astype(np.int64))[None] for values in (codes, users))
    return model(model.encode_items(items)[None], *context)[0].numpy()


def check_sequential_inference_equals_pytorch():
    source, model, job = train_sequential_tower()
    state = source.build_state(sequential.export_weights(model), LOG)
    actual = source.encode_users(state, make_queries(USERS))
    lengths = np.diff(LOG.events.offsets)[USERS]
    assert lengths.min() < WINDOW < lengths.max()
    for user in USERS:
        window = slice(max(LOG.events.offsets[user + 1] - WINDOW, 0), LOG.events.offsets[user + 1])
        inputs = (job[name][window] for name in ("item_idx", "codes", "user_idx"))
        assert_allclose(actual[user], run_forward(model, *inputs)[-1], atol=2e-5)


def check_attention_masks_later_events_and_other_users():
    _, model, job = train_sequential_tower()
    items, codes, positions = job["item_idx"][:WINDOW], job["codes"][:WINDOW], np.arange(WINDOW)
    users = positions // 6
    original = run_forward(model, items, codes, users)
    for position in positions:
        is_changed = positions == position
        changed_items = np.where(is_changed, (items + 1) % LOG.n_items, items)
        changed = run_forward(model, changed_items, codes + is_changed[:, None] * [1, 0, 0], users)
        can_attend = (positions >= position) & (users == users[position])
        assert_array_equal((original != changed).any(axis=1), can_attend)


def check_sequential_targets_are_later_events_of_the_same_user():
    for horizon in ("3", "14d"):
        log = read_log(*generate_detailed_shop(), DataOptions(horizon=horizon, target="buy")).log
        events, rng = np.arange(log.n_events), np.random.default_rng(0)
        targets, weights = sequential.select_targets(events, build_job(SequentialTower(), log), rng)
        is_valid = (targets > events) & (log.user_idx[targets] == log.user_idx)
        assert (is_valid & log.events.consumed[targets])[weights > 0].all()
        assert 0.3 < (weights > 0).mean() < 0.6


def check_only_items_consumed_so_far_are_masked():
    job, rng = build_job(SequentialTower()), np.random.default_rng(0)
    starts = np.array([[-5], [3], [500], [490], [LOG.n_events - 9]])
    events = (starts + np.arange(40)).clip(0, LOG.n_events - 1).ravel()
    items = rng.choice(job["item_idx"], 90)
    seen_mask = sequential.compute_seen_mask(events, items, job)
    for event, actual in zip(events, seen_mask, strict=True):
        history = slice(LOG.events.offsets[LOG.user_idx[event]], event + 1)
        consumed_items = job["item_idx"][history][job["is_target"][history]]
        assert_array_equal(actual, np.isin(items, consumed_items))


def check_log_partition_has_the_values_and_gradients_of_logsumexp():
    users, items = (torch.randn(row_count, 4, requires_grad=True) for row_count in (5, 7))
    bias = torch.randn(7)
    actual = sequential.LogPartition.apply(users, items, bias)
    expected = (users @ items.T + bias).logsumexp(-1)
    assert_allclose(actual.detach(), expected.detach(), rtol=1e-4, atol=1e-4)
    actual_gradients, expected_gradients = (
        torch.cat(torch.autograd.grad((values**2).sum(), [users, items]))
        for values in (actual, expected)
    )
    assert_allclose(actual_gradients, expected_gradients, rtol=1e-4, atol=1e-4)


def check_a_muon_update_is_nearly_orthogonal():
    blocks = torch.eye(8) * torch.linspace(0.1, 1, 8) @ torch.linalg.qr(torch.randn(3, 8, 8))[0]
    assert_allclose(torch.linalg.svdvals(muon.orthogonalize(blocks)), 1, atol=0.35)


def check_two_tower_inference_equals_pytorch():
    for uses_user_id in (True, False):
        source = TwoTower(history=WINDOW, epochs=3, batch=256, user_id=uses_user_id)
        model = two_tower.train_model(build_job(source)).cpu()
        state = source.build_state(two_tower.export_weights(model), LOG)
        users = np.unique(LOG.user_idx[LOG.events.consumed])[:40]
        histories = np.full((len(users), WINDOW), -1)
        for history, user in zip(histories, users, strict=True):
            items = LOG.events.item_idx[LOG.user_idx == user][-WINDOW:]
            history[: len(items)] = items
        with torch.no_grad():
            expected = model.encode_users(users, np.ones(len(users), bool), histories)
        actual = source.encode_users(state, make_queries(users)) * source.temperature
        assert_allclose(actual, expected, atol=2e-5)
        assert_allclose(np.linalg.norm(state.items.vectors, axis=1), 1, atol=1e-5)
        assert np.isfinite(source.encode_users(state, make_queries(users, are_known=False))).all()


def check_a_two_tower_history_has_only_earlier_events_of_the_same_user():
    events = np.arange(LOG.n_events)
    job = build_job(TwoTower(history=5)) | {"item_idx": events}
    for event, history in enumerate(two_tower.get_preceding_items(events, job)):
        first_event = LOG.events.offsets[LOG.user_idx[event]]
        assert sorted(history[history >= 0]) == list(range(max(first_event, event - 5), event))


def check_the_in_batch_loss_equals_an_explicit_masked_softmax():
    items = torch.tensor([0, 2, 2, 1, 0, 2])
    logits = torch.from_numpy(np.random.default_rng(0).normal(size=(6, 3)))
    is_duplicate = (items[:, None] == items) & ~torch.eye(6, dtype=torch.bool)
    masked_logits = logits[:, items].masked_fill(is_duplicate, -torch.inf)
    expected = torch.nn.functional.cross_entropy(masked_logits, torch.arange(6))
    copy_counts = items.bincount().double()
    actual = two_tower.compute_in_batch_loss(logits + copy_counts.log(), items, copy_counts)
    assert_allclose(actual, expected)


def check_an_unsupported_gpu_falls_back_to_the_cpu():
    error = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    with patch("torch.cuda.is_available", lambda: True), patch("torch.ones", side_effect=error):
        assert initialize_torch(0) == torch.device("cpu")


def check_lightgbm_was_not_imported():
    assert "lightgbm" not in sys.modules


def capture_traceback(check):
    try:
        check()
    except Exception:
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    checks = {name: value for name, value in globals().items() if name.startswith("check_")}
    tracebacks = {name: capture_traceback(check) for name, check in checks.items()}
    Path(sys.argv[1]).write_text(json.dumps(tracebacks))
