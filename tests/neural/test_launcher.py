"""The worker process that runs PyTorch and FAISS jobs."""

import pytest
from numpy.testing import assert_array_equal

from shortlist import ShortlistError
from shortlist.ingestion.reader import read_log
from shortlist.neural import launcher
from shortlist.sources import SequentialTower
from tests.support.logs import make_markov_log

pytestmark = pytest.mark.slow


def test_a_failing_worker_is_reported():
    with pytest.raises(ShortlistError, match="hnsw process failed with status 1: KeyError"):
        launcher.run_job("hnsw", {}, {})


def test_a_reused_worker_starts_once_and_trains_deterministically(monkeypatch):
    log, tower = read_log(make_markov_log()[0].head(2000)).log, SequentialTower(width=8, epochs=1)
    workers, start_worker = [], launcher._start_worker

    def record_worker(job_name):
        workers.append(start_worker(job_name))
        return workers[-1]

    monkeypatch.setattr(launcher, "_start_worker", record_worker)
    with launcher.reuse_workers():
        first_vectors, second_vectors = (tower.fit(log).items.vectors for _ in range(2))
    assert_array_equal(first_vectors, second_vectors)
    assert first_vectors.flags.writeable  # Numba compiles again for a read-only array
    assert len(workers) == 1
    assert workers[0].returncode is not None
