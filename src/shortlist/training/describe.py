"""Describes a log and its prediction task in text."""

import numpy as np

from shortlist.data.log import Log
from shortlist.data.schema import Schema
from shortlist.ingestion.options import compute_repeat_share


def describe_log(log: Log, notes: list[str]) -> list[str]:
    """Return lines with the size and the attributes of `log`, followed by `notes`."""
    line = "{events:,} events by {users:,} users on {items:,} items".format_map(count_entities(log))
    if log.schema.has_times:
        line += ", {:.10} to {:.10}".format(*format_time_range(log))
    line += f"; {compute_repeat_share(log.events):.1%} are repeats"
    return [line, *describe_attributes(log.schema), *notes]


def count_entities(log: Log) -> dict[str, int]:
    """Count the events of `log`, and the users and items that have at least one event."""
    user_count, item_count = map(np.count_nonzero, (np.diff(log.events.offsets), log.counts))
    return {"events": log.n_events, "users": int(user_count), "items": int(item_count)}


def format_time_range(log: Log) -> list[str]:
    """Return the first event time and the cutoff of `log` in ISO 8601."""
    return [f"{np.datetime64(int(time), 's')}Z" for time in (log.events.time.min(), log.cutoff)]


def describe_attributes(schema: Schema) -> list[str]:
    """Return a line for the item attributes of `schema` and one for its user attributes."""
    return [
        f"{role} attributes: {', '.join(f'{column.name} ({column.kind})' for column in columns)}"
        for role, columns in (("item", schema.item_attributes), ("user", schema.user_attributes))
        if columns
    ]


def describe_task(schema: Schema) -> str:
    """Return the horizon, the repeat rule and the targets of `schema`, on one line."""
    task = schema.task
    line = {
        "events": f"each user's next {task.horizon} (leave-last-N, which overstates live gains)",
        "period": f"the next {task.horizon} (global temporal split)",
        "share": f"the period with the last {task.horizon} of the log (global temporal split)",
    }[task.horizon.kind]
    line += "; repeats are allowed" if task.repeats else "; seen items are excluded"
    if schema.event_types:
        line += f"; targets are {', '.join(schema.target_types)} events"
    if task.min_rating is not None:
        line += f"; targets are rated {task.min_rating:g} or more"
    elif task.negative_below is not None:
        line += f"; a rating below {task.negative_below:g} is a negative"
    return line
