"""A fit samples its training queries to stay within the memory limit. All data is synthetic."""

import pytest

import shortlist
from shortlist import ShortlistError
from shortlist.datasets.synthetic_hm import generate_hm_log
from shortlist.ingestion.reader import read_log
from shortlist.pipeline.config import load_config
from shortlist.training import memory
from tests.support.logs import FAST_FIT_OPTIONS


@pytest.fixture(scope="module")
def tables():
    return generate_hm_log(0.002, item_count=1500)


def test_training_queries_are_sampled_only_if_memory_is_insufficient(tables, monkeypatch):
    log, config = read_log(*tables).log, load_config(preset="fast", horizon="7d")
    assert memory.apply_memory_limit(log, config) is config
    limit = 0.8 * memory.estimate_peak_memory(log, config)
    monkeypatch.setattr(memory, "get_memory_limit", lambda: limit)
    limited_config = memory.apply_memory_limit(log, config)
    assert limited_config.training.most_queries < config.training.most_queries
    assert memory.estimate_peak_memory(log, config) <= limit


def test_a_fit_that_exceeds_the_memory_limit_is_refused(tables, monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 2**28)
    with pytest.raises(ShortlistError, match=r"needs about .* GiB, and this machine has 0\.2 GiB"):
        shortlist.fit(*tables, **FAST_FIT_OPTIONS)
