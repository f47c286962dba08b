"""Middleware for access control, request limits, load shedding, error replies and logging."""

import asyncio
from time import perf_counter

import structlog
from fastapi.exceptions import RequestValidationError
from pydantic_core import ValidationError, from_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shortlist.errors import ShortlistError
from shortlist.serving.access import check_access
from shortlist.serving.body_limits import check_body_limits
from shortlist.serving.recommendation_handler import RecommendationHandler
from shortlist.serving.schemas import JSON_MEDIA_TYPE, RecommendRequest
from shortlist.state.protocols import StoreError

RECOMMEND_PATH = "/v1/recommend"
MAX_BODY_BYTES = 4 * 2**20
BODY_TIMEOUT_SECONDS = 10
HANDLED_ERRORS = (HTTPException, ShortlistError)

_RETRY_HEADERS = {"Retry-After": "1"}

logger = structlog.get_logger()


class RequestMiddleware:
    """Enforces the server's settings in front of `app`, and logs and counts each request.

    A valid request for recommendations goes directly to `handler`, because FastAPI's routing
    would be a large part of the request's latency.
    """

    def __init__(self, app: ASGIApp, handler: RecommendationHandler) -> None:
        self._app, self._settings, self._handler = app, handler.manager.settings, handler
        self._pending_count = 0
        check_body_limits(b"{}")  # loads the JSON scan kernel before the first request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        scope["start_time"], path, status = perf_counter(), scope["path"], 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            headers = {
                name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
            }
            check_access(path, headers, self._settings)
            body = await _read_body(Request(scope, receive), headers)
            await self._dispatch(scope, body, receive, send_and_record_status)
        except HANDLED_ERRORS as error:
            await build_error_response(error)(scope, receive, send_and_record_status)
        except ClientDisconnect:
            status = 499
        finally:
            route = path if path == RECOMMEND_PATH else getattr(scope.get("route"), "path", "other")
            duration = perf_counter() - scope["start_time"]
            self._handler.metrics.record_request(route, status, duration)
            if route not in ("/healthz", "/metrics"):
                logger.info("request", route=route, status=status, ms=round(1e3 * duration, 2))

    async def _dispatch(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        if self._pending_count >= self._settings.max_pending and scope["path"] != "/healthz":
            message = f"overloaded: the limit is {self._settings.max_pending} pending requests"
            raise HTTPException(503, message, _RETRY_HEADERS)
        unread_messages: list[Message] = [{"type": "http.request", "body": body}]

        async def replay_body() -> Message:
            return unread_messages.pop() if unread_messages else await receive()

        self._pending_count += 1
        try:
            # Ranking runs on the event loop, so yield once to let concurrent arrivals be counted.
            await asyncio.sleep(0)
            responder = await self._select_responder(scope, body)
            await responder(scope, replay_body, send)
        finally:
            self._pending_count -= 1

    async def _select_responder(self, scope: Scope, body: bytes) -> ASGIApp:
        if scope["path"] != RECOMMEND_PATH or scope["method"] != "POST":
            return self._app
        try:
            request = RecommendRequest.model_validate(from_json(body))
        except ValidationError as error:
            return build_error_response(error)
        except ValueError:  # FastAPI reports malformed JSON
            return self._app
        return await self._handler.recommend(request, scope["start_time"])


def build_error_response(error: Exception) -> JSONResponse:
    """Convert `error`, a validation error or one of `HANDLED_ERRORS`, to a `Problem` reply."""
    status, message, headers = 422, "", None
    match error:
        case StoreError():
            logger.error("store failed", reason=str(error))
            status, message, headers = 503, f"{error.path.name}: {error.reason}", _RETRY_HEADERS
        case HTTPException():
            status, message, headers = error.status_code, error.detail, dict(error.headers or {})
        case ValidationError() | RequestValidationError():
            details = error.errors()[0]
            # FastAPI's locations start with the part of the request, such as "body".
            location = details["loc"][isinstance(error, RequestValidationError) :]
            field = ".".join(str(part)[:60] for part in location) or "body"
            message = f"{field}: {details['msg']}"
            if details["type"] == "json_invalid":
                status, message = 400, f"the body is not JSON: {details['ctx']['error']}"
        case _:
            message = str(error)
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)


async def _read_body(request: Request, headers: dict[str, str]) -> bytes:
    buffer = bytearray()
    _check_body_size(int(headers.get("content-length", 0)))
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                buffer += chunk
                _check_body_size(len(buffer))
    except TimeoutError:
        message = f"the body was not received within {BODY_TIMEOUT_SECONDS} seconds"
        raise HTTPException(408, message) from None
    if body := bytes(buffer):
        if headers.get("content-type", "").partition(";")[0].strip().lower() != JSON_MEDIA_TYPE:
            raise HTTPException(415, "send the header `Content-Type: application/json`")
        check_body_limits(body)
    return body


def _check_body_size(byte_count: int) -> None:
    if byte_count > MAX_BODY_BYTES:
        raise HTTPException(413, f"the body exceeds the limit of {MAX_BODY_BYTES:,} bytes")
