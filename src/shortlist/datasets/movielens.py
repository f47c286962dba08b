"""Downloads and parses the MovieLens-1M archive (GroupLens; Harper and Konstan, 2015)."""

import hashlib
import io
import re
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import urlopen
from zipfile import ZipFile

import polars as pl

from shortlist.errors import ShortlistError
from shortlist.runtime.progress import enable_progress, log_progress, log_progress_throttled

URL = "https://files.grouplens.org/datasets/movielens/ml-1m.zip"
MD5 = "c4d9eecfca2ab87c1945afe126590906"
_MAX_ARCHIVE_BYTES = 20_000_000
_TIMEOUT_SECONDS = 30
_BYTES_PER_READ = 1 << 16


def download_movielens(url: str | None) -> tuple[str, dict[str, pl.DataFrame]]:
    """Download the archive from `url`, or from GroupLens if `url` is None.

    Return the terms of use, and the tables "events", "items" and "users" by name.
    """
    with enable_progress(), ZipFile(_download_archive(url or URL)) as zip_file:
        readme, ratings, movies, user_text = (
            zip_file.read(f"ml-1m/{name}").decode("latin-1")
            for name in ("README", "ratings.dat", "movies.dat", "users.dat")
        )
    terms = re.search(r"^USAGE LICENSE.*?(?=^ACKNOWLEDGEMENTS|\Z)", readme, re.M | re.S)
    events = _parse_table(ratings, "user_id", "item_id", "rating", "timestamp").with_columns(
        pl.col("rating").cast(pl.Int8),
        (pl.col("timestamp").cast(pl.Int64) * 1000).cast(pl.Datetime("ms")),
    )
    items = _parse_table(movies, "item_id", "title", "genres").with_columns(
        year=pl.col("title").str.extract(r"\((\d{4})\)\s*$").cast(pl.Int32)
    )
    users = _parse_table(user_text, "user_id", "gender", "age", "occupation", "zip")
    tables = {"events": events, "items": items, "users": users.cast({"age": pl.Int32})}
    return (terms[0] if terms else readme).strip(), tables


def _download_archive(url: str) -> io.BytesIO:
    """Download `url` into memory, so that a failed transfer leaves no partial file.

    A transfer that exceeds `_MAX_ARCHIVE_BYTES` is stopped, and fails the checksum test.
    """
    log_progress(f"downloading {url}")
    content = bytearray()
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            while len(content) <= _MAX_ARCHIVE_BYTES and (chunk := response.read(_BYTES_PER_READ)):
                content += chunk
                log_progress_throttled(f"{len(content) / 1e6:.1f} MB")
    except HTTPError as error:
        raise ShortlistError(f"{url}: HTTP status {error.code}: give a mirror's --url") from error
    except (OSError, HTTPException, ValueError) as error:
        raise ShortlistError(
            f"{url}: cannot be downloaded ({getattr(error, 'reason', error)}): check the "
            "connection, or copy the archive to this machine and give --url file:PATH"
        ) from error
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != MD5:
        raise ShortlistError(
            f"{url}: the {len(content):,} bytes received do not have the MD5 {MD5}: the "
            "transfer was interrupted or this is a different file, so try again"
        )
    return io.BytesIO(content)


def _parse_table(text: str, *columns: str) -> pl.DataFrame:
    lines = pl.Series(text.strip().split("\n")).str.strip_suffix("\r")
    return lines.str.splitn("::", len(columns)).struct.rename_fields(columns).struct.unnest()
