"""The options for reading one table, and the notes that the readers collect."""

from collections import Counter
from dataclasses import dataclass, field

ROWS_PER_BATCH = 500_000


@dataclass
class ReadRequest:
    """The options for reading one table. Readers update `skipped_counts` and `warnings`."""

    role: str  # such as "events" or "items"
    encoding: str | None = None  # None means the layout's encoding, which is usually UTF-8
    header: tuple[str, ...] = ()  # column names, for a file with no header row
    id_columns: tuple[str, ...] = ()  # user-specified id column names, for header detection
    skipped_counts: Counter[str] = field(default_factory=Counter)  # skipped rows, by reason
    warnings: set[str] = field(default_factory=set)

    def format_notes(self, table_name: str) -> list[str]:
        """Return a note for each skip reason and each warning, prefixed with `table_name`."""
        counts = self.skipped_counts.items()
        notes = [f"skipped {reason}: {count:,}" for reason, count in counts if count]
        return [f"{table_name}: {note}" for note in notes + sorted(self.warnings)]
