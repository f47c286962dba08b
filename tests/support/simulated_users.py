"""Simulated users who call a real server over several days, with a known lift in each arm."""

import json
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np

from tests.support.servers import run_server

# Longer than 24 hours, so that the day of a session does not depend on the machine's speed.
SIMULATED_DAY_SECONDS = 25 * 3600
LIST_LENGTH = 5
EVENTS_PER_REQUEST = 5000
TRUE_LIFTS = {"control": 0, "one-source": 0.3, "many-source": 0.69}  # 30% in both contrasts
CALLER_LIST = [f"item-{index}" for index in range(LIST_LENGTH)]


@contextmanager
def start_user_simulator(model_directory, directory, user_count):
    """Start a server for `model_directory`, and yield a simulator of `user_count` users.

    `directory` contains the experiment file row.toml, and receives the server's state.
    """
    clock_offset = np.memmap(directory / "clock", np.float64, "w+", shape=1)
    entry = [Path(__file__).with_name("shifted_clock.py"), directory / "clock"]
    options = ["--experiment", directory / "row.toml"]
    with (
        run_server(model_directory, directory / "state", *options, entry=entry) as server,
        closing(HTTPConnection("127.0.0.1", server.base_url.port)) as connection,
    ):
        yield UserSimulator(server, connection, clock_offset, user_count)


class UserSimulator:
    """Requests lists for `user_count` users, and posts their plays to `server`.

    The list requests use the HTTP connection `connection`. `clock_offset` is a shared array whose
    only element is the offset of the server's clock in seconds.
    """

    def __init__(self, server, connection, clock_offset, user_count):
        self._server, self._connection, self._clock_offset = server, connection, clock_offset
        self._rng, self._first_days, self._day = np.random.default_rng(0), {}, 0
        self._play_rates = np.minimum(self._rng.gamma(3, 0.06, user_count), 0.5)
        self._headers = {"Content-Type": "application/json"} | server.authorization
        self.exposure_count = 0
        # Alternative outcomes, never posted: three times the lift for two days, then no lift.
        self.novelty_plays = []

    def simulate_days(self, day_count):
        """Post pre-experiment plays, and then run `day_count` days of sessions."""
        user_count = len(self._play_rates)
        user_indexes = np.repeat(np.arange(user_count), self._rng.poisson(40 * self._play_rates))
        yesterday = {"timestamp": time.time() - SIMULATED_DAY_SECONDS}
        self._post_events([_make_play(index, "unlisted") | yesterday for index in user_indexes])
        for _ in range(day_count):
            active_users = np.flatnonzero(self._rng.random(user_count) < 0.4)
            self._post_events([play for index in active_users for play in self._run_session(index)])
            self._day += 1
            self._clock_offset[0] = self._day * SIMULATED_DAY_SECONDS

    def request_list(self, user_id, **controls):
        """Request a list for `user_id` with the extra fields `controls`, and return the JSON."""
        body = json.dumps(
            {"user_id": user_id, "k": LIST_LENGTH, "own_list": CALLER_LIST} | controls
        )
        self._connection.request("POST", "/v1/recommend", body, self._headers)
        response = json.load(self._connection.getresponse())
        self.exposure_count += "arm" in response
        return response

    def disconnect(self):
        """Close the connection before the server's idle timeout. The next request reopens it."""
        self._connection.close()

    def _run_session(self, user_index):
        """Request one list, and return the user's play events."""
        response = self.request_list(f"user-{user_index}")
        days_enrolled = self._day - self._first_days.setdefault(user_index, self._day)
        item_ids = np.array([item["item_id"] for item in response["items"]])
        lift = TRUE_LIFTS[response["arm"]]
        draws = self._rng.random(LIST_LENGTH) / self._play_rates[user_index]
        self.novelty_plays += [
            _make_play(user_index, item_id) | {"timestamp": time.time() + self._clock_offset[0]}
            for item_id in item_ids[draws < 1 + 3 * lift * (days_enrolled < 2)]
        ]
        played_ids = [*item_ids[draws < 1 + lift], "unlisted"]
        return [_make_play(user_index, item_id) for item_id in played_ids]

    def _post_events(self, events):
        for start in range(0, len(events), EVENTS_PER_REQUEST):
            body = {"events": events[start : start + EVENTS_PER_REQUEST]}
            self._server.post("/v1/events", json=body).raise_for_status()
        self.disconnect()


def _make_play(user_index, item_id):
    return {"user_id": f"user-{user_index}", "item_id": str(item_id), "type": "play"}
