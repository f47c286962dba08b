"""API key authentication, and the same-origin check that replaces it with `--no-auth`."""

from collections.abc import Mapping
from pathlib import Path
from secrets import compare_digest, token_hex

from filelock import FileLock
from starlette.exceptions import HTTPException

from shortlist.errors import ShortlistError
from shortlist.io.writers import write_text
from shortlist.serving.settings import (
    ADMIN_KEY_VARIABLE,
    MIN_KEY_LENGTH,
    ServerSettings,
    is_loopback,
)

ADMIN_PREFIX = "/v1/admin"


def load_or_generate_key(state_directory: Path) -> str:
    """Return the API key stored in `state_directory`, and generate it first if it is missing.

    Only the owner of the key file can read it.
    """
    path = state_directory / "api-key"
    with FileLock(state_directory / "create.lock"):
        if not path.exists():
            write_text(token_hex(24), path, permissions=0o600)
    if path.stat().st_mode & 0o077:
        path.chmod(0o600)
    key = path.read_bytes().strip()
    if len(key) < MIN_KEY_LENGTH or not key.isascii():
        raise ShortlistError(
            f"{path}: contains no key of {MIN_KEY_LENGTH} or more ASCII characters: delete it to "
            "generate a new key"
        )
    return key.decode()


def check_access(path: str, headers: Mapping[str, str], settings: ServerSettings) -> None:
    """Raise 401 or 403 unless `settings` allow a request for `path` with these `headers`."""
    if path == "/healthz":
        return
    if path.startswith(ADMIN_PREFIX + "/"):
        if settings.admin_key is None:
            raise HTTPException(403, f"admin routes are disabled: set {ADMIN_KEY_VARIABLE}")
        _require_key(headers, "admin", settings.admin_key)
    elif settings.no_auth:
        _check_same_origin(path, headers)
    elif path not in ("/", "/openapi.json"):
        _require_key(headers, "API", settings.api_key, settings.admin_key)


def _require_key(headers: Mapping[str, str], key_name: str, *valid_keys: str | None) -> None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    sent_key = token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")
    if not any(compare_digest(sent_key.encode(), key.encode()) for key in valid_keys if key):
        message = f"send the {key_name} key as `Authorization: Bearer KEY`"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _check_same_origin(path: str, headers: Mapping[str, str]) -> None:
    """Raise 403 for a cross-origin request, or for a Host header that is not loopback.

    Any page in a local browser can send requests to loopback, directly or by DNS rebinding.
    """
    host = headers.get("host", "")
    hostname = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(hostname):
        raise HTTPException(403, "with --no-auth, the Host header must name a loopback address")
    is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    if headers.get("origin") not in (None, "http://" + host) or (is_cross_site and path != "/"):
        raise HTTPException(403, "with --no-auth, cross-origin requests are rejected")
