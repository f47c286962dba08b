"""`shortlist.check`: reports how the tables are read and what a fit needs, without fitting."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np

from shortlist.data.fingerprint import compute_fingerprint
from shortlist.data.log import Log
from shortlist.ingestion.options import compute_repeat_share
from shortlist.ingestion.reader import read_log
from shortlist.ingestion.report import IngestionReport
from shortlist.io.tables import TableSource
from shortlist.pipeline.config import ConfigSource, load_config
from shortlist.runtime.progress import enable_progress
from shortlist.runtime.resources import get_memory_limit, limit_threads
from shortlist.training.describe import (
    count_entities,
    describe_attributes,
    describe_task,
    format_time_range,
)
from shortlist.training.memory import estimate_peak_memory


@dataclass(frozen=True, repr=False)
class Check:
    """The result of `check`, which prints as a report.

    It holds the `log`, its ingestion `report`, and `memory_bytes`, the estimated peak memory of a
    fit.
    """

    log: Log
    report: IngestionReport
    memory_bytes: int

    def as_dict(self) -> dict[str, Any]:
        """Return the report as JSON values."""
        log, report, schema = self.log, self.report, self.log.schema
        start, end = format_time_range(log) if schema.has_times else (None, None)
        counts = np.bincount(log.events.type_idx).tolist()
        type_counts = dict(zip(schema.event_types, counts, strict=False))
        return {
            "table": report.table,
            "layout": report.layout or None,
            "columns": report.columns,
            "unused_columns": report.unused_columns,
            "times": {"spelling": report.time_description, "first": start, "last": end},
            "rows": report.rows,
            "left_out": dict(report.dropped_rows),
            **count_entities(log),
            "event_types": type_counts | report.impression_types,
            "feedback": {name: dict(counts) for name, counts in report.feedback.items()},
            "repeat_share": compute_repeat_share(log.events),
            "joins": [join._asdict() for join in report.joins],
            "item_attributes": {column.name: column.kind for column in schema.item_attributes},
            "user_attributes": {column.name: column.kind for column in schema.user_attributes},
            "refused_columns": report.refused_columns,
            "remarks": report.remarks,
            "horizon": str(schema.task.horizon),
            "repeats": schema.task.repeats,
            "memory_bytes": self.memory_bytes,
            "fingerprint": compute_fingerprint(log),
        }

    def __repr__(self) -> str:
        log, report, times = self.log, self.report, "none"
        layout = report.layout and f", in the layout of {report.layout}"
        unused_columns = ", ".join(map(repr, report.unused_columns))
        if log.schema.has_times:
            times = "{}, from {} to {}".format(report.time_description, *format_time_range(log))
        counts = "{events:,} by {users:,} users on {items:,} items".format_map(count_entities(log))
        sections = {
            "Table": [f"{report.table}: {report.rows:,} rows{layout}"],
            "Columns": [report.format_columns(), unused_columns and f"not used: {unused_columns}"],
            "Times": [times],
            "Dropped": report.format_dropped_rows() or ["no rows"],
            "Events": [f"{counts}; {compute_repeat_share(log.events):.1%} are repeats"],
            "Feedback": report.format_feedback(),
            "Joins": [
                f"{join.table}, by {join.key!r}: {join.coverage} of the log's {join.role}, "
                f"and {join.rows - join.joined:,} with no events"
                for join in report.joins
            ],
            "Used": describe_attributes(log.schema),
            "Excluded": report.refused_columns,
            "Notes": report.remarks,
            "Horizon": [describe_task(log.schema)],
            "Memory": [
                f"about {self.memory_bytes / 2**30:.1f} GiB for a fit, of "
                f"{get_memory_limit() / 2**30:.1f} GiB available"
            ],
        }
        return "\n".join(
            f"{title:<10}" + textwrap.indent("\n".join(filter(None, lines)), " " * 10).lstrip()
            for title, lines in sections.items()
            if lines
        )


def check(
    events: TableSource,
    items: TableSource | None = None,
    users: TableSource | None = None,
    *,
    config: ConfigSource | None = None,
    progress: bool = True,
    **options: Any,
) -> Check:
    """Read the tables as `fit` would, and return a report.

    `events`, `items`, `users`, `config`, `progress` and `options` are those of `fit`.
    """
    settings = load_config(config, **options)
    with enable_progress(progress), limit_threads(settings.threads):
        result = read_log(events, items, users, settings.data)
        return Check(result.log, result.report, estimate_peak_memory(result.log, settings))
