"""Serves recommendation requests. For speed, replies are plain dicts in `ListReply`'s shape."""

import time
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

from shortlist.errors import ShortlistError
from shortlist.experiments.design import OUTSIDE_ARM
from shortlist.recommender.history import HistoryEvent, parse_history
from shortlist.recommender.model import Recommendations, Recommender
from shortlist.recommender.request import Request
from shortlist.recommender.scenarios import CALLER_LIST
from shortlist.serving.live_events import select_events_not_in_model
from shortlist.serving.metrics import Metrics
from shortlist.serving.model_manager import ModelManager
from shortlist.serving.schemas import JSON_MEDIA_TYPE, RecommendRequest, SimilarRequest
from shortlist.serving.settings import MAIN_SLOT


class RecommendationHandler:
    """Serves the models of `manager`, and records each list in this worker's `metrics`."""

    def __init__(self, manager: ModelManager) -> None:
        self.manager, self.metrics = manager, Metrics(manager.get_model)
        self._store, self._scenarios = manager.state.store, manager.settings.arm_scenarios

    async def recommend(self, request: RecommendRequest, start_time: float) -> Response:
        """Serve `request`, which arrived at `start_time`, a `time.perf_counter` value."""
        runner, user_id = self.manager.experiment_runner, request.user_id
        arm, serving_arm = OUTSIDE_ARM, None
        if runner and request.in_test:
            # Require `own_list` in every arm: rejections in only one arm would bias the experiment.
            if request.own_list is None and (MAIN_SLOT, CALLER_LIST) in self._scenarios.values():
                raise ShortlistError(
                    "own_list is missing, and an arm of the running experiment serves it: send "
                    "own_list, or in_test: false"
                )
            if user_id:  # a blank id would put all anonymous users into one arm, as one user
                arm = runner.assign_arm(user_id)
            serving_arm = runner.experiment.control if arm == OUTSIDE_ARM else arm
        slot, scenario = self._scenarios[serving_arm]
        revisions, events = self._store.read_request_state(user_id)
        model = await self.manager.wait_for_model(revisions, slot)
        history: list[str | HistoryEvent] = []
        if user_id and events:
            history += select_events_not_in_model(model, user_id, events)
        if request.history:
            entries = [item if isinstance(item, str) else vars(item) for item in request.history]
            history += parse_history(entries, model.pipeline.schema)
        items = model.execute(
            Request(user_id, request.k, request, history, request.own_list or ()), scenario
        )
        if scenario == CALLER_LIST:  # no model ranked this list, so clear the model's metadata
            items.model, items.fallback, items.unknown_items = "caller", False, []
            items.seconds = {}
        if runner and user_id and arm != OUTSIDE_ARM:
            is_buffered = runner.buffer_exposure(
                {
                    "time": time.time(),
                    "user_id": user_id,
                    "arm": arm,
                    "model": items.model,
                    "items": [item.item_id for item in items],
                    "milliseconds": 1e3 * (time.perf_counter() - start_time),
                }
            )
            self.metrics.record_exposure(arm, is_buffered)
        return self._build_response(model, items, arm)

    async def find_similar(self, request: SimilarRequest) -> Response:
        """Serve `request` from the main model, outside any experiment."""
        model = await self.manager.wait_for_model(self._store.read_request_state().revisions)
        items = model.find_similar(request.item_id, Request(None, request.k, request))
        return self._build_response(model, items, OUTSIDE_ARM)

    def _build_response(self, model: Recommender, items: Recommendations, arm: str) -> Response:
        self.metrics.record_list(items)
        vocabulary, titles = model.pipeline.schema.items, model.pipeline.catalog.titles
        rows = []
        for item_id, score, explanation in items:
            row: dict[str, Any] = {"item_id": item_id, "score": score}
            if (item_idx := vocabulary.get_index(item_id)) >= 0 and titles[item_idx] is not None:
                row["title"] = titles[item_idx]
            if explanation:
                row["why"] = explanation._asdict()
            rows.append(row)
        reply = {
            "model": items.model,
            "items": rows,
            "fallback": items.fallback,
            "unknown_items": items.unknown_items,
            "milliseconds": {
                step: int(1e6 * seconds) / 1e3 for step, seconds in items.seconds.items()
            },
        }
        if self.manager.experiment_runner:
            reply["arm"] = arm
        return Response(to_json(reply, inf_nan_mode="null"), media_type=JSON_MEDIA_TYPE)
