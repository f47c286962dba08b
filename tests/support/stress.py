"""Sends requests to a test server while it is killed or reloaded. The benchmarks also use it."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import httpx

from shortlist.state.directory import StateDirectory
from tests.support.servers import ADMIN_HEADERS, run_server, wait_until

CLIENT_COUNT = 4
MAX_REQUESTS_PER_CLIENT = 200_000


def count_events_lost_on_kill(model_directory, state_directory, load_seconds=0.3):
    """Post events for `load_seconds`, send SIGKILL, and return (acknowledged, lost) counts.

    The server serves `model_directory`, and stores the events in `state_directory`.
    """
    acknowledged_ids = []

    def post_events(server):
        with suppress(httpx.TransportError):
            for _ in range(MAX_REQUESTS_PER_CLIENT):
                event = {"user_id": uuid.uuid4().hex, "item_id": "1"}
                server.post("/v1/events", json={"events": [event]}).raise_for_status()
                acknowledged_ids.append(event["user_id"])

    with (
        ThreadPoolExecutor(CLIENT_COUNT) as pool,
        run_server(model_directory, state_directory) as server,
    ):
        futures = [pool.submit(post_events, server) for _ in range(CLIENT_COUNT)]
        wait_until(lambda: acknowledged_ids or any(future.done() for future in futures))
        time.sleep(load_seconds)
        server.kill()
        for future in futures:
            future.result()
    stored_ids = StateDirectory(state_directory).export_events()["user_id"]
    return len(acknowledged_ids), len(set(acknowledged_ids) - set(stored_ids))


def count_failures_during_reloads(server, model_directory, models):
    """Save each of `models` to `model_directory`, and reload `server` under load.

    Return the counts of requests and of failed requests.
    """
    successes, stop_event, user_ids = [], Event(), models[0].user_ids

    def send_requests():
        for index in range(MAX_REQUESTS_PER_CLIENT):
            if stop_event.is_set():
                return
            reply = server.post("/v1/recommend", json={"user_id": user_ids[index % len(user_ids)]})
            successes.append(reply.status_code == 200 and len(reply.json()["items"]) == 10)

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        futures = [pool.submit(send_requests) for _ in range(CLIENT_COUNT)]
        try:
            for model in models:
                model.save(model_directory)
                reply = server.post("/v1/admin/reload", headers=ADMIN_HEADERS)
                assert reply.json()["model"] == model.name
        finally:
            stop_event.set()
        for future in futures:
            future.result()
    return len(successes), successes.count(False)
