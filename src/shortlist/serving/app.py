"""Assembles one worker's ASGI application and its background tasks."""

import asyncio
import hashlib
import os
import re
import signal
from base64 import b64encode
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version
from importlib.resources import files

import structlog
from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp

from shortlist.serving.deletion import resume_deletions
from shortlist.serving.middleware import HANDLED_ERRORS, RequestMiddleware, build_error_response
from shortlist.serving.model_manager import ModelManager
from shortlist.serving.recommendation_handler import RecommendationHandler
from shortlist.serving.routes import create_admin_router, create_public_router
from shortlist.serving.schemas import ERROR_DESCRIPTIONS, Problem, Reply

POLL_SECONDS = 0.25
DELETION_RETRY_SECONDS = 5

logger = structlog.get_logger()


def create_app(manager: ModelManager) -> ASGIApp:
    """Create the application that serves `manager`, whose models are loaded and warmed up."""
    handler, runner = RecommendationHandler(manager), manager.experiment_runner
    metrics = handler.metrics

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        logger.info("ready", model=manager.get_model().name)
        # These are separate tasks, so that a slow reload does not delay the exposure writes.
        coroutines = [
            _run_periodically(poll, "change refused", metrics.failed_reloads.inc)
            for poll in manager.get_poll_functions()
        ]
        coroutines += [_run_periodically(runner.flush, "lists not logged")] if runner else []
        coroutines += [
            _exit_with_parent(manager.settings.parent_pid),
            _run_periodically(
                lambda: resume_deletions(manager.state),
                "deletion failed",
                interval_seconds=DELETION_RETRY_SECONDS,
            ),
        ]
        tasks = [*map(asyncio.create_task, coroutines)]
        yield
        for task in tasks:
            task.cancel()
        if runner:
            runner.flush()
        logger.info("stopped")

    app = FastAPI(
        title="Shortlist",
        version=version("shortlist"),
        description="Send the API key as `Authorization: Bearer KEY`.",
        lifespan=lifespan,
        responses={
            status: {"model": Problem, "description": description}
            for status, description in ERROR_DESCRIPTIONS.items()
        },
        docs_url=None,  # these pages would load scripts from the internet
        redoc_url=None,
        redirect_slashes=False,
    )
    app.include_router(create_public_router(manager, handler))
    app.include_router(create_admin_router(manager, metrics))
    page = (files("shortlist.serving") / "playground.html").read_text("utf-8")

    @app.get("/healthz", name="healthz")
    async def check_health() -> Reply:
        manager.state.store.read_request_state()  # an unreadable store fails every request
        return Reply(model=manager.get_model().name)

    @app.get("/metrics", name="prometheus", response_class=PlainTextResponse)
    def export_metrics() -> Response:
        return Response(generate_latest(metrics), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def get_playground() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _build_security_policy(page)})

    for error_type in (*HANDLED_ERRORS, RequestValidationError):
        app.add_exception_handler(error_type, lambda _, error: build_error_response(error))
    return RequestMiddleware(app, handler)


async def _run_periodically(
    task: Callable[[], None],
    failure_event: str,
    count_failure: Callable[[], None] = lambda: None,
    interval_seconds: float = POLL_SECONDS,
) -> None:
    """Run `task` in a thread repeatedly, with a pause of `interval_seconds` between runs.

    A failure logs `failure_event` and calls `count_failure`, unless the previous run failed with
    the same message.
    """
    last_reason = None
    while True:
        try:
            await asyncio.to_thread(task)
            last_reason = None
        except Exception as error:
            if last_reason != str(error):
                last_reason = str(error)
                count_failure()
                logger.error(failure_event, reason=last_reason)
        await asyncio.sleep(interval_seconds)


async def _exit_with_parent(parent_pid: int | None) -> None:
    while parent_pid in (None, os.getppid()):
        await asyncio.sleep(POLL_SECONDS)
    signal.raise_signal(signal.SIGTERM)


def _build_security_policy(page: str) -> str:
    """Allow `page` to run its own script and call this server, and nothing else."""
    script = re.split("</?script>", page)[1]
    digest = b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "connect-src 'self'; img-src data:; frame-ancestors 'none'"
    )
