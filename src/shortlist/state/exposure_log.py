"""The SQLite backend for the lists that experiments have served.

New exposures are appended as JSON chunks, which cost a worker one short write. They are later
compacted into Parquet chunks, which are small and fast to read. Both kinds are rows of one SQLite
file, so compaction and deletion are atomic.
"""

import io
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl
import structlog
from pydantic_core import to_json

from shortlist.experiments.design import Experiment
from shortlist.parsing.ids import normalize_id
from shortlist.state.migrations import EXPOSURE_LOG_MIGRATIONS
from shortlist.state.protocols import Exposure, ExposureStore, StoreError
from shortlist.state.sqlite import Database

EXPOSURE_LOG_FILE = "exposures.sqlite"
FORMAT_VERSION = len(EXPOSURE_LOG_MIGRATIONS)
ITEMS_PER_BATCH = 4_000_000

EXPOSURE_SCHEMA = pl.Schema(Exposure.__annotations__ | {"milliseconds": pl.Float32})

_PARQUET_ERRORS = pl.exceptions.PolarsError, OSError

logger = structlog.get_logger()


class SqliteExposureLog(ExposureStore):
    """The exposure file in `directory`. With `create`, a missing file is created."""

    def __init__(self, directory: Path, *, create: bool = False) -> None:
        self.path = directory / EXPOSURE_LOG_FILE
        sql_functions = convert_json_chunk, normalize_chunk_ids
        self._database = Database(self.path, EXPOSURE_LOG_MIGRATIONS, sql_functions, create)

    def register_experiment(self, experiment: Experiment) -> None:
        with self._database.transaction() as connection:
            experiment.check_same_design(self.read_experiments().get(experiment.name, experiment))
            row = experiment.name, experiment.model_dump_json()
            connection.execute("REPLACE INTO tests VALUES (?, ?)", row)

    def read_experiments(self) -> dict[str, Experiment]:
        rows = self._database.fetch_rows(
            """SELECT name, plan FROM tests WHERE EXISTS (SELECT 1 FROM packed WHERE test = name)
            OR EXISTS (SELECT 1 FROM fresh WHERE test = name) ORDER BY rowid"""
        )
        return {name: Experiment.model_validate_json(plan) for name, plan in rows}

    def append_exposures(self, experiment_name: str, exposures: Sequence[Exposure]) -> int:
        with self._database.transaction() as connection:
            # A deletion time in the future means that the clock has been set back.
            query = "SELECT time FROM last_deletion WHERE time BETWEEN ? AND ?"
            for (deleted_at,) in connection.execute(query, (exposures[0]["time"], time.time())):
                newer = [exposure for exposure in exposures if exposure["time"] > deleted_at]
                logger.warning("lists dropped after a deletion", count=len(exposures) - len(newer))
                exposures = newer
            if chunk := to_json(exposures)[1:-1]:
                connection.execute("INSERT INTO fresh VALUES (?, ?)", (experiment_name, chunk))
        return len(chunk)

    def compact(self) -> None:
        with self._database.transaction() as connection:
            connection.execute(
                """INSERT INTO packed SELECT NULL, test,
                convert_json_chunk(CAST(group_concat(lists) AS BLOB)) FROM fresh GROUP BY test"""
            )
            connection.execute("DELETE FROM fresh")

    def add_parquet_chunk(self, experiment_name: str, exposures: pl.DataFrame) -> None:
        """Store `exposures` under `experiment_name` as one Parquet chunk."""
        row = experiment_name, encode_parquet(exposures)
        self._database.write_rows("INSERT INTO packed VALUES (NULL, ?, ?)", [row])

    def read_batches(self, experiment_name: str) -> Iterator[pl.DataFrame]:
        query = """SELECT lists FROM packed WHERE test = :name
            UNION ALL SELECT convert_json_chunk(CAST(group_concat(lists) AS BLOB))
            FROM fresh WHERE test = :name GROUP BY test"""
        frames, item_count = [], 0
        with self._database.transaction(read_only=True) as connection:
            for (chunk,) in connection.execute(query, {"name": experiment_name}):
                frames.append(frame := self._decode_chunk(chunk))
                item_count += frame.height + int(frame["items"].list.len().sum())
                if item_count >= ITEMS_PER_BATCH:
                    yield pl.concat(frames)
                    frames, item_count = [], 0
        if item_count:
            yield pl.concat(frames)

    def delete_users(self, user_ids: Sequence[str], deleted_at: float) -> int:
        with self._database.transaction() as connection:
            connection.execute("REPLACE INTO last_deletion VALUES (1, ?)", [deleted_at])
            self.compact()
        is_deleted = pl.col("user_id").is_in(pl.Series(user_ids, dtype=pl.String).implode())
        deleted_count = 0
        # One transaction for each chunk, so that workers can append between the rewrites.
        for (row_id,) in self._database.fetch_rows("SELECT seq FROM packed"):
            [(chunk,)] = self._database.fetch_rows("SELECT lists FROM packed WHERE seq = ?", row_id)
            if row_count := self._decode_chunk(chunk, ["user_id"]).filter(is_deleted).height:
                row = encode_parquet(self._decode_chunk(chunk).remove(is_deleted)), row_id
                self._database.write_rows("UPDATE packed SET lists = ? WHERE seq = ?", [row])
                deleted_count += row_count
        return deleted_count

    def purge_deleted_rows(self, *, wait: bool = True) -> None:
        self._database.truncate_journal(wait=wait)

    def _decode_chunk(self, chunk: bytes, columns: list[str] | None = None) -> pl.DataFrame:
        try:
            return pl.read_parquet(chunk, columns=columns)
        except _PARQUET_ERRORS as error:
            reason = "has a corrupted chunk: restore it from a backup"
            raise StoreError(self.path, reason) from error


def encode_parquet(frame: pl.DataFrame) -> bytes:
    """Serialize `frame` as Parquet."""
    frame.write_parquet(buffer := io.BytesIO(), statistics=False)
    return buffer.getvalue()


def convert_json_chunk(chunk: bytes) -> bytes:
    """Convert the JSON `chunk` to a Parquet chunk."""
    return encode_parquet(pl.read_json(b"[%b]" % chunk, schema=EXPOSURE_SCHEMA))


def normalize_chunk_ids(chunk: bytes) -> bytes:
    """Normalize the ids in the Parquet `chunk`.

    A corrupted chunk is returned unchanged, so that a later read reports it.
    """
    try:
        frame = pl.read_parquet(chunk)
    except _PARQUET_ERRORS:
        return chunk
    ids = pl.concat([frame["user_id"], frame["items"].explode(empty_as_null=False)]).unique()
    replacements = {text: normalize_id(text) for text in ids if normalize_id(text) != text}
    if not replacements:
        return chunk
    items = pl.col("items").list.eval(pl.element().replace(replacements))
    return encode_parquet(frame.with_columns(pl.col("user_id").replace(replacements), items))
