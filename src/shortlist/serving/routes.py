"""The HTTP routes. Ranking runs on the event loop, and writes and rebuilds run in threads.

A route's `name` is part of its OpenAPI operation id, so it must not change.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import isnan
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.exceptions import HTTPException

from shortlist.data.feedback import normalize_type_name
from shortlist.data.schema import Schema
from shortlist.errors import ShortlistError
from shortlist.parsing.timestamps import parse_timestamp
from shortlist.recommender.history import encode_event_type
from shortlist.serving import schemas
from shortlist.serving.access import ADMIN_PREFIX
from shortlist.serving.browsing import browse_model
from shortlist.serving.catalog_changes import apply_posted_changes
from shortlist.serving.deletion import delete_users
from shortlist.serving.metrics import Metrics
from shortlist.serving.model_manager import ModelManager
from shortlist.serving.recommendation_handler import RecommendationHandler
from shortlist.state.protocols import Event

MAX_TIMESTAMP_SECONDS = 253_402_214_400  # 9999-12-31


def create_public_router(manager: ModelManager, handler: RecommendationHandler) -> APIRouter:
    """Create the routes that require the API key. They use `manager` and `handler`."""
    router, experiment = APIRouter(prefix="/v1"), manager.settings.experiment
    outcome_types = set(map(normalize_type_name, experiment.metric.events if experiment else ()))

    @router.post("/recommend", response_model=schemas.ListReply)
    async def recommend(request: schemas.RecommendRequest, http_request: Request) -> Response:
        """Recommend items for a user, a history, or both."""
        return await handler.recommend(request, http_request.scope["start_time"])

    @router.post("/similar", name="similar", response_model=schemas.ListReply)
    async def find_similar(request: schemas.SimilarRequest) -> Response:
        """Find the items that are most similar to one item."""
        return await handler.find_similar(request)

    @router.post("/events", name="events")
    def store_events(request: schemas.EventsRequest) -> schemas.EventsReply:
        """Store all of the events or none. They are on disk before the reply is sent."""
        model = manager.sync_model()
        schema = model.pipeline.schema
        events = [convert_posted_event(event, schema, outcome_types) for event in request.events]
        stored_count = manager.state.store.add_events(events)
        handler.metrics.stored_events.inc(stored_count)
        item_ids = dict.fromkeys(event.item_id for event in events)
        return schemas.EventsReply(
            model=model.name,
            stored=stored_count,
            duplicates=len(events) - stored_count,
            unknown_items=[item_id for item_id in item_ids if item_id not in schema.items],
        )

    @router.get("/browse")
    def browse(
        q: Annotated[str, Query(max_length=200)] = "",
        item_id: Annotated[list[str] | None, Query(max_length=1000)] = None,
    ) -> schemas.BrowseReply:
        """List some users, and the named items or the most popular items that match `q`."""
        return browse_model(manager.sync_model(), q, item_id)

    return router


def create_admin_router(manager: ModelManager, metrics: Metrics) -> APIRouter:
    """Create the routes that require the admin key. They use `manager` and `metrics`."""
    router = APIRouter(prefix=ADMIN_PREFIX, tags=["admin"])
    # Waiting deletions must not occupy the threads that store events.
    deletion_executor = ThreadPoolExecutor(1)

    def switch_release(change_release: Callable[[], None]) -> schemas.Reply:
        try:
            change_release()
            manager.poll_release()
        except (ShortlistError, OSError) as error:
            metrics.failed_reloads.inc()
            message = f"{error}; still serving {manager.get_model().name}"
            raise HTTPException(409, message) from error
        return schemas.Reply(model=manager.get_model().name)

    @router.post("/reload")
    def reload() -> schemas.Reply:
        """Switch to the model that is now in the directory that the server was started with."""
        return switch_release(manager.registry.publish)

    @router.post("/rollback")
    def rollback() -> schemas.Reply:
        """Switch back to the previously served model."""
        return switch_release(manager.registry.roll_back)

    @router.post("/catalog", name="catalog")
    def change_catalog(request: schemas.CatalogRequest) -> schemas.Reply:
        """Add items, or change their availability or columns."""
        catalog = manager.sync_model().pipeline.catalog
        changes = catalog.create_change_table([item.model_dump() for item in request.items])
        rows = catalog.validate_changes(changes)
        apply_posted_changes(manager.state.store, rows, reset=request.reset)
        return schemas.Reply(model=manager.sync_model().name)

    async def run_deletion(user_ids: list[str]) -> schemas.DeletionReply:
        if manager.experiment_runner:
            await asyncio.to_thread(manager.experiment_runner.flush)
        event_count, exposure_count = await asyncio.wrap_future(
            deletion_executor.submit(delete_users, manager.state, user_ids)
        )
        return schemas.DeletionReply(
            model=manager.get_model().name, deleted=event_count, deleted_exposures=exposure_count
        )

    @router.post("/delete-user")
    async def delete_user(request: schemas.UserRequest) -> schemas.DeletionReply:
        """Erase a user from the posted events, the exposure log and every model copy."""
        return await run_deletion([request.user_id])

    @router.post("/delete-users")
    async def delete_user_batch(request: schemas.UsersRequest) -> schemas.DeletionReply:
        """Erase many users, with one rewrite of each model copy."""
        return await run_deletion(request.user_ids)

    return router


def convert_posted_event(
    event: schemas.PostedEvent, schema: Schema, outcome_types: set[str]
) -> Event:
    """Validate `event` and convert it for storage.

    The event's type must be valid in `schema` or be in `outcome_types`. If `schema` has event
    types, an untyped event gets the default type.
    """
    event_type = normalize_type_name(event.type or "") or None
    if event_type is None and schema.event_types:
        event_type = schema.event_types[schema.default_type_idx]
    elif event_type is not None and event_type not in outcome_types:
        encode_event_type(event_type, schema)  # raises for a type that a typed log lacks
    unix_time = parse_timestamp(event.timestamp)
    if unix_time < 0 or unix_time > MAX_TIMESTAMP_SECONDS:
        raise ShortlistError(f"timestamp is {event.timestamp!r}: expected a year from 1970 to 9999")
    timestamp = None if isnan(unix_time) else unix_time
    return Event(**vars(event))._replace(type=event_type, timestamp=timestamp)
