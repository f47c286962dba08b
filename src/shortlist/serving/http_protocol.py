"""Extends uvicorn's HTTP protocol with a timeout for request headers."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_TIMEOUT_SECONDS = 10
# Exceeds the usual 60 s idle timeout, so that a load balancer never reuses a closing connection.
KEEP_ALIVE_SECONDS = 75


class HeaderTimeoutProtocol(HttpToolsProtocol):
    """Keeps a header timer or a keep-alive timer running whenever no request is in progress."""

    _header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_header_timer()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self.timeout_keep_alive_task is None and (
            self.cycle is None or self.cycle.response_complete
        ):
            self._start_header_timer()

    def on_headers_complete(self) -> None:
        self._cancel_header_timer()
        self._unset_keepalive_if_required()
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        super().on_message_complete()
        # The rest of a rejected request's body has arrived, and canceled the keep-alive timer.
        if self.cycle.response_complete:
            self._cancel_header_timer()
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_header_timer()
        super().connection_lost(exc)

    def _start_header_timer(self) -> None:
        """Start the timer unless it is running, so that slow input cannot extend the timeout."""
        if self._header_timer is None:
            self._header_timer = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self.transport.close)

    def _cancel_header_timer(self) -> None:
        if self._header_timer is not None:
            self._header_timer.cancel()
            self._header_timer = None
