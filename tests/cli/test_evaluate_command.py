"""`shortlist evaluate`."""

import json
from pathlib import Path

import pytest

from tests.support.logs import make_random_log


@pytest.mark.slow
def test_exported_targets_score_perfectly_on_a_tiny_log(run_cli):
    make_random_log(9, 12, 60).write_csv("log.csv")
    run_cli("evaluate log.csv --out split --export-split --horizon 1")
    output = run_cli(
        "evaluate log.csv --out out --horizon 1 --preset fast --lists split/targets.parquet"
    )
    assert "too small to train a ranker" in " ".join(output.out.split())
    results = json.loads(Path("out/results.json").read_text())
    assert results["systems"]["targets.parquet"]["metrics"]["ndcg@10"] == 1
    for name in ("popular", "item-knn", "ease", "two-stage"):
        assert 0 <= results["systems"][name]["metrics"]["ndcg@10"] <= 1
    assert {"config", "seeds", "versions", "fingerprint"} <= set(results)
    assert Path("out/report.html").stat().st_size > 10_000
    output = run_cli("evaluate log.csv --out out --lists out/two-stage.parquet", 1)
    assert "also an input" in output.err
