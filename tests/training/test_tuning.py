"""Hill climbing along a search grid, within a budget of trials."""

import numpy as np
import pytest

from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.reader import read_log
from shortlist.sources import Trending
from shortlist.splitting.label_windows import WindowSettings, create_label_windows
from shortlist.training.tuning import climb_grid, tune_source
from tests.support.logs import make_events


@pytest.mark.parametrize(
    ("scores", "exhaustive", "expected_best", "expected_trials"),
    [
        pytest.param([9, 9, 1, 2, 1, 9], False, 3, [3, 4], id="up"),
        pytest.param([1, 2, 1, 0, 9, 9], False, 1, [3, 1, 0], id="down"),
        pytest.param([9, 1, 1, 1, 9, 9], False, 2, [3, 1], id="plateau"),
        pytest.param([0, 0, 1, 0, 2, 0], True, 4, [3, 4, 5], id="exhaustive"),
    ],
)
def test_climb_grid_moves_up_or_else_down(scores, exhaustive, expected_best, expected_trials):
    trials = []

    def is_improvement(value, best):
        trials.append(value)
        return scores[value] > scores[best]

    assert climb_grid(range(6), 2, is_improvement, exhaustive) == expected_best
    assert trials == expected_trials


def test_tuning_shortens_the_half_life_within_its_budget():
    fitted_half_lives = []

    class RecordingTrending(Trending):
        def fit(self, log):
            fitted_half_lives.append(self.half_life)
            return super().fit(log)

    # Each ten-day period has its own items, and fewer events than the previous period.
    rng = np.random.default_rng(0)
    days = np.concatenate([10 * (index + rng.random(4000 // (index + 1))) for index in range(6)])
    rows = [(f"u{index}", f"i{day // 10}-{index % 30}", day) for index, day in enumerate(days)]
    log = read_log(make_events(rows), options=DataOptions(horizon="2d")).log
    window = create_label_windows(log, WindowSettings())[0]
    best = tune_source(
        RecordingTrending(half_life=9, trials=4), log.truncate(window.history_ends), window
    )
    assert len(fitted_half_lives) <= 5
    assert best.source.half_life < 9
