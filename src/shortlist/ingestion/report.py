"""The report of how the input tables were interpreted."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from shortlist.formatting import format_count
from shortlist.ingestion.read_plan import ExclusionCause

_FEEDBACK_HEADINGS = {
    "target": "targets",
    "positive": "weaker positives",
    "impression": "impressions",
    "negative": "negatives",
}


class Join(NamedTuple):
    """The match between a side table's ids and the log's. The field names are JSON keys."""

    table: str
    role: str  # "items" or "users"
    key: str  # the table's id column
    rows: int  # distinct ids in the table
    in_log: int  # distinct ids in the log
    joined: int  # ids in both

    @property
    def coverage(self) -> str:
        """The percentage of the log's ids that match, rounded down so that 100% is exact."""
        return f"{1000 * self.joined // self.in_log / 10}%"


@dataclass
class IngestionReport:
    """The findings of one read of the event table that is named `table`."""

    table: str
    layout: str = ""
    columns: dict[str, str] = field(default_factory=dict)  # by role
    unused_columns: list[str] = field(default_factory=list)
    time_description: str | None = None
    rows: int = 0  # the log's event count plus the total of `dropped_rows`
    dropped_rows: Counter[str] = field(default_factory=Counter)  # dropped row counts, by reason
    joins: list[Join] = field(default_factory=list)
    refused_columns: list[str] = field(default_factory=list)  # excluded columns, with reasons
    # The cause of each exclusion, by role and column name. Uninformative columns are omitted.
    exclusions: dict[str, dict[str, ExclusionCause]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    remarks: list[str] = field(default_factory=list)
    impression_types: dict[str, int] = field(default_factory=dict)  # row counts, by event type
    # Event counts, by class and label.
    feedback: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def exclude_column(self, role: str, name: str, cause: ExclusionCause, reason: str) -> None:
        """Record that the `role` column `name` is excluded from the attributes.

        `cause` is stored in the read plan, and `reason` is the text for the report.
        """
        self.exclusions[role][name] = cause
        self.refused_columns.append(f"{role} column {name!r}: {reason}")

    def note_plan_change(self, subject: str, planned: object, actual: object) -> None:
        """Add a remark if the `actual` decision on `subject` differs from a `planned` one."""
        if planned and planned != actual:
            self.remarks.append(
                f"{subject} changed from {planned!r} in the earlier model's read plan to {actual!r}"
            )

    def format_columns(self) -> str:
        """Return the column of each role, on one line."""
        return ", ".join(f"{role} {name!r}" for role, name in self.columns.items())

    def format_dropped_rows(self) -> list[str]:
        """Return a line with the number of dropped rows for each reason."""
        return [
            f"{format_count(count, 'row')} {reason}" for reason, count in self.dropped_rows.items()
        ]

    def format_feedback(self) -> list[str]:
        """Return a line for each feedback class that has events."""
        return [
            f"{heading}: {', '.join(f'{count:,} {label}' for label, count in counts.items())}"
            for feedback_class, heading in _FEEDBACK_HEADINGS.items()
            if (counts := self.feedback.get(feedback_class))
        ]

    def format_notes(self) -> list[str]:
        """Return the short form of the report, which a model's summary shows."""
        times = f"; times are {self.time_description}" if self.time_description else ""
        return [
            f"columns: {self.format_columns()}{times}",
            *(f"dropped {line}" for line in self.format_dropped_rows()),
            *self.format_feedback(),
            *self.remarks,
            *(
                f"{join.table} covers {join.coverage} of the log's {join.role}"
                for join in self.joins
                if join.joined < join.in_log
            ),
            *(f"excluded the {line}" for line in self.refused_columns),
        ]
