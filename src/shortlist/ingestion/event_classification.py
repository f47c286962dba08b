"""Assigns feedback classes to the events of a table, and counts each class for the report."""

from math import isclose

import numpy as np
import polars as pl

from shortlist.data.feedback import (
    NON_POSITIVE_CATEGORIES,
    TypeClasses,
    categorize_type,
    classify_types,
    compute_scale_midpoint,
    find_unrated_marker,
    normalize_type_name,
)
from shortlist.data.log import Log
from shortlist.errors import ShortlistError
from shortlist.ingestion.event_cleaning import CleanEvents
from shortlist.ingestion.options import DataOptions
from shortlist.ingestion.read_plan import RatingRule, ReadPlan
from shortlist.ingestion.report import IngestionReport
from shortlist.kernels.arrays import Bools, Floats

# The default target types need this many users, or a tenth of all users if that is fewer.
MIN_TARGET_USER_COUNT = 30
MAX_SCALE_CHANGE = 0.25  # a larger relative change of the highest rating discards a planned rule


def classify_events(
    events: CleanEvents, options: DataOptions, plan: ReadPlan, report: IngestionReport
) -> tuple[CleanEvents, TypeClasses, float | None, float | None]:
    """Classify the types and ratings of `events`, and drop impressions while keeping their ids.

    `options` take precedence over `plan`. Counts and remarks are added to `report`. Return the
    events with these decisions in their plan, the type classes, and the task's `negative_below`
    and `unrated_marker`.
    """
    event_types = sorted({*events.type_names, *plan.event_types})
    try:
        classes = _classify_event_types(events, options, plan)
    except ShortlistError as error:
        raise ShortlistError(f"{report.table}: {error}") from None
    report.note_plan_change("the set of target types", plan.target_types, classes.targets)
    for name in classes.impressions:
        assert events.types is not None
        is_impression = events.types.expand_mask(events.types.texts == name)
        report.impression_types[name] = int(is_impression.sum())
        events = _drop_impressions(events, is_impression, repr(name), report)
    if events.has_zero_outcome is not None and events.has_zero_outcome.any():
        column = report.columns["outcome"]
        if events.has_zero_outcome.all():
            raise ShortlistError(
                f"{report.table}: column {column!r} is 0 in every row, so no event is a target: "
                "give --column outcome= if it means something else"
            )
        events = _drop_impressions(events, events.has_zero_outcome, f"with {column!r} 0", report)

    rule = marker = negative_below = None
    if (ratings := events.measures.get("rating")) is not None:
        rule = infer_rating_rule(ratings, options.min_rating is None, plan.ratings)
        if plan.ratings:
            report.note_plan_change("the rating midpoint", plan.ratings.midpoint, rule.midpoint)
        if options.min_rating is None and (marker := rule.unrated_marker) is not None:
            report.remarks.append(f"a rating of {marker:g} is treated as no rating")
            ratings = np.where(ratings == marker, np.float32(np.nan), ratings)
            events = events._replace(measures=events.measures | {"rating": ratings})
        negative_below = rule.midpoint if options.negative_below is None else options.negative_below
        if negative_below is None:
            report.remarks.append(
                "the ratings appear to be counts, not a scale, so none is a negative: set "
                "data.negative_below if low ones are"
            )
        elif options.min_rating is not None:
            negative_below = min(negative_below, options.min_rating)
    elif options.min_rating is not None:
        raise ShortlistError(
            f"{report.table}: a minimum rating needs a 'rating' column: name it with "
            "--column rating=NAME, or give no minimum"
        )
    ignored_types = set(map(normalize_type_name, options.ignored_types))
    decisions = {
        "event_types": event_types,
        "target_types": classes.targets,
        "impression_types": sorted(set(classes.impressions) - ignored_types),
        "ratings": rule,
    }
    events = events._replace(plan=events.plan.model_copy(update=decisions))
    return events, classes, negative_below, marker


def infer_rating_rule(
    ratings: Floats, may_be_unrated: bool = False, planned: RatingRule | None = None
) -> RatingRule:
    """Return the `planned` rule if `ratings` are on its scale, and otherwise infer a rule.

    A marker for "not rated" is inferred only if `may_be_unrated`. `planned` is None if no earlier
    read had ratings.
    """
    values = pl.Series(ratings, nan_to_null=True)
    lowest, highest = (values.quantile(quantile) or 0.0 for quantile in (0, 0.99))
    if (
        planned
        and np.sign(lowest) == np.sign(planned.lowest)
        and isclose(highest, planned.highest, rel_tol=MAX_SCALE_CHANGE)
    ):
        return planned
    marker = find_unrated_marker(ratings) if may_be_unrated else None
    midpoint = compute_scale_midpoint(ratings if marker is None else ratings[ratings != marker])
    return RatingRule(lowest=lowest, highest=highest, midpoint=midpoint, unrated_marker=marker)


def count_feedback(log: Log, report: IngestionReport) -> None:
    """Add the event counts of `log` to `report.feedback`, by class, type and rating range.

    Raise an error if no event is a target.
    """
    schema, events, task = log.schema, log.events, log.schema.task
    if not log.wanted.any():
        problem = "every event of a target type is negative, or canceled by a later negative"
        if task.min_rating is not None:
            problem = f"no event of a target type is rated {task.min_rating:g} or more"
        raise ShortlistError(
            f"{report.table}: {problem}: change --target, --min-rating or data.ignored_types"
        )
    if not (schema.event_types or "rating" in schema.measures or report.feedback):
        return
    is_low = events.rating < task.rating_threshold
    is_positive = ~is_low & ~log.is_canceled
    is_target = is_positive & (events.rating >= task.min_rating) if task.min_rating else is_positive
    groups = [  # (feedback class if the event has a target type, label suffix, event mask)
        ("target", "", is_target),
        ("positive", f" not rated {task.min_rating or 0:g} or more", is_positive & ~is_target),
        ("negative", " cancelled by a negative", log.is_canceled & ~is_low),
        ("negative", f" rated below {task.rating_threshold:g}", is_low),
    ]
    for group_class, suffix, is_member in groups:
        for type_idx, count in enumerate(np.bincount(events.type_idx[is_member]).tolist()):
            if not count:
                continue
            name = schema.event_types[type_idx] if schema.event_types else None
            label = "events" if name is None else repr(name)
            if name in schema.negative_types:
                report.feedback["negative"][label] += count
            elif group_class == "negative" or name in (None, *schema.target_types):
                report.feedback[group_class][label + suffix] += count
            else:
                report.feedback["positive"][label] += count


def _classify_event_types(events: CleanEvents, options: DataOptions, plan: ReadPlan) -> TypeClasses:
    type_names = events.type_names
    # An event type from an earlier read may be absent from this export.
    absent = set(plan.event_types) - set(type_names)
    targets, negatives, ignored = (
        [name for name in map(normalize_type_name, names) if name not in absent]
        for names in (options.target, options.negative, options.ignored_types)
    )
    ignored += [name for name in plan.impression_types if name in type_names]
    if not options.target:
        targets = [
            name
            for name in plan.target_types
            if name in type_names
            and name not in negatives + ignored
            and categorize_type(name) not in NON_POSITIVE_CATEGORIES
        ]
    elif not targets:
        targets = [*map(normalize_type_name, options.target)]  # `classify_types` reports these

    def is_common(names: list[str]) -> bool:
        assert events.types is not None
        is_selected = events.types.expand_mask(events.types.texts.is_in(names))
        if names == [""]:  # the blank type is common only if at least half the rows have it
            return bool(is_selected.mean() >= 0.5)
        user_count = np.count_nonzero(np.bincount(events.users.codes[is_selected]))
        return bool(user_count >= min(MIN_TARGET_USER_COUNT, len(events.users.texts) / 10))

    return classify_types(type_names, targets, negatives, ignored, is_common)


def _drop_impressions(
    events: CleanEvents, is_impression: Bools, label: str, report: IngestionReport
) -> CleanEvents:
    report.feedback["impression"][label] = row_count = int(is_impression.sum())
    report.dropped_rows["of impressions"] += row_count
    return events.filter_rows(~is_impression, keep_ids=True)
