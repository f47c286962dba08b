"""The summary of a fit, which a model stores and prints."""

from dataclasses import dataclass

from shortlist.formatting import format_count
from shortlist.metrics.uncertainty import MIN_USER_COUNT

TWO_STAGE = "two-stage"


@dataclass(frozen=True)
class Validation:
    """Metrics on the held-out users of the newest label window."""

    user_count: int
    ndcg: dict[str, float]  # NDCG@10 of "two-stage", "popular" and each source alone
    recall: dict[str, float]  # of each source's own candidates
    pool_recall: float
    pool_size: float  # the mean number of candidates per user
    selected_ndcg: float
    standard_error: float  # of `selected_ndcg`


@dataclass(frozen=True)
class Summary:
    """What was read (`ingestion`), what is predicted (`task`), and which ranker was selected."""

    ingestion: list[str]
    task: str
    validation: Validation | None
    selection: str

    def __str__(self) -> str:
        lines = ["Read      " + "\n          ".join(self.ingestion), f"Horizon   {self.task}"]
        if validation := self.validation:
            width = max(map(len, validation.ndcg))
            recalls = validation.recall | {TWO_STAGE: validation.pool_recall}
            lines.append(f"\n  {'Validation':<{width}}  NDCG@10   Recall")
            for name, ndcg in sorted(validation.ndcg.items(), key=lambda entry: -entry[1]):
                recall = f"  {recalls[name]:7.1%}" if name in recalls else ""
                lines.append(f"  {name:<{width}}   {ndcg:.4f}{recall}")
            users = format_count(validation.user_count, "held-out user")
            if validation.user_count < MIN_USER_COUNT:
                users += ", which is too few to compare systems"
            lines.append(
                f"  On {users}. Recall is of each row's own candidates; the candidate pool has "
                f"{validation.pool_size:.0f} items per user.\n"
            )
        return "\n".join([*lines, f"Selected  {self.selection}"])
