"""Starts the workers, once the address, the store and the models have been checked."""

import logging
import os
import shutil
import socket
import sys
from functools import partial
from urllib.parse import quote

import structlog
import uvicorn
from starlette.types import ASGIApp
from structlog.stdlib import ProcessorFormatter

from shortlist.errors import ShortlistError
from shortlist.persistence.model_directory import read_model_checksum
from shortlist.runtime.plugin_loader import load_plugin
from shortlist.serving.access import load_or_generate_key
from shortlist.serving.deletion import resume_deletions
from shortlist.serving.http_protocol import KEEP_ALIVE_SECONDS, HeaderTimeoutProtocol
from shortlist.serving.model_manager import ModelManager
from shortlist.serving.model_registry import ModelRegistry
from shortlist.serving.settings import SETTINGS_VARIABLE, ServerSettings
from shortlist.state.directory import StateDirectory
from shortlist.state.protocols import StateKey, StoreError

SHUTDOWN_TIMEOUT_SECONDS = 15

logger = structlog.get_logger()


def run_server(settings: ServerSettings) -> None:
    """Serve with `settings` until the process is terminated."""
    _check_address(settings.host, settings.port)
    _configure_logging()
    manager: ModelManager | None
    manager = prepare_server(settings)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    logger.info("starting", url=f"http://{host}:{settings.port}", state=str(settings.state))
    if settings.api_key is None and (key := manager.settings.api_key):
        # The key is not logged: logs go to standard error, and browsers do not send URL fragments.
        host = "localhost" if settings.host in ("", "0.0.0.0", "::") else host
        print(f"Playground: http://{host}:{settings.port}/#key={quote(key)}", flush=True)
    # Empty the metrics directory at startup, so that no counts of a killed server remain.
    metrics_directory = settings.state / f"metrics-{settings.port}"
    shutil.rmtree(metrics_directory, ignore_errors=True)
    metrics_directory.mkdir()
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(metrics_directory)
    if settings.workers > 1:
        worker_settings = manager.settings.model_copy(update={"parent_pid": os.getpid()})
        os.environ[SETTINGS_VARIABLE] = worker_settings.model_dump_json()
        manager = None  # each worker creates its own manager
    uvicorn.run(
        partial(create_worker_app, manager) if manager else f"{__name__}:create_worker_app",
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        ws="none",
        http=HeaderTimeoutProtocol,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        timeout_worker_healthcheck=120,
    )


def prepare_server(settings: ServerSettings) -> ModelManager:
    """Check the state directory, publish the models of `settings` and return their manager.

    This also compiles the kernels, once for all workers.
    """
    state = StateDirectory(settings.state, create=True)
    if not state.has_store():
        for directory in settings.model_directories.values():
            read_model_checksum(directory)  # a mistyped path must not create a state directory
    state.store.check_integrity()
    if settings.catalog is None:
        state.store.set_value(StateKey.CATALOG_FILE_ROWS, b"")
    ModelRegistry(settings, state).publish(at_startup=True)
    try:
        # A killed server may have left deleted rows. This call also migrates the exposure log.
        state.purge_deleted_rows(wait=False)
        resume_deletions(state)
    except StoreError as error:  # requests do not need these steps, and workers retry deletions
        logger.error("store failed", reason=str(error))
    if settings.api_key is None and not settings.no_auth:
        settings = settings.model_copy(update={"api_key": load_or_generate_key(settings.state)})
    manager = ModelManager(settings)
    manager.poll_catalog_file()
    manager.sync_model()
    return manager


def create_worker_app(manager: ModelManager | None = None) -> ASGIApp:
    """Create the application for `manager`.

    If `manager` is None, create one from the settings that the parent process exported.
    """
    # Imported here because prometheus_client reads PROMETHEUS_MULTIPROC_DIR on import.
    from shortlist.serving.app import create_app

    if manager is None:
        _configure_logging()
        settings = ServerSettings.model_validate_json(os.environ[SETTINGS_VARIABLE])
        for path in settings.plugins:
            load_plugin(path)
        manager = ModelManager(settings)
    return create_app(manager)


def _configure_logging() -> None:
    """Log JSON lines to standard error, including standard library logs such as uvicorn's."""
    processors: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    factory = structlog.WriteLoggerFactory(sys.stderr)
    structlog.configure(processors, logger_factory=factory, cache_logger_on_first_use=True)
    handler, drop_metadata = logging.StreamHandler(), ProcessorFormatter.remove_processors_meta
    handler.setFormatter(ProcessorFormatter(processors=[drop_metadata, *processors]))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def _check_address(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise ShortlistError(
            f"cannot listen on {host} port {port} ({error.strerror}): choose another --host or "
            "--port"
        ) from error
