"""Detects side table columns that summarize the log, and so leak the labels of a label window."""

from functools import cached_property

import numpy as np
import polars as pl

from shortlist.data.log import Log
from shortlist.data.schema import Attribute
from shortlist.ingestion.read_plan import SideRole
from shortlist.kernels.arrays import Doubles, Ints, Longs, row_of_each
from shortlist.parsing.timestamps import SECONDS_PER_DAY

MIN_LEAKING_CORRELATION = 0.9
MIN_COMPARED_ROWS, MAX_COMPARED_ROWS = 20, 20_000
MAX_TIER_COUNT = 12
MAX_TAG_COUNT = 12
RECENT_SHARES = np.array([0.02, 0.05, 0.1, 0.25, 0.5])

_LOCALIZED_DATE = r"^(\w+\W+\w+\W+\d{4})"
_LOCALIZED_DATE_FORMATS = ("%d %m %Y", "%m %d %Y", "%d %B %Y", "%B %d %Y")


class _Variable:
    """A numeric value per row, with cached ranks for repeated comparisons on the same rows."""

    def __init__(self, numbers: Doubles) -> None:
        self.numbers, self.is_known = numbers, np.isfinite(numbers)
        self._cache: tuple[Longs, Doubles, Doubles] | None = None

    @cached_property
    def ranks(self) -> Doubles:
        return _compute_ranks(self.numbers)

    def compute_centered_ranks(self, rows: Longs) -> tuple[Doubles, Doubles]:
        """Return the ranks of `rows` minus their mean, in row order and in ascending order."""
        if self._cache is None or not np.array_equal(self._cache[0], rows):
            ranks = _compute_ranks(self.numbers[rows]) - (len(rows) + 1) / 2
            self._cache = rows, ranks, np.sort(ranks)
        return self._cache[1:]


class LeakageDetector:
    """Compares item or user attributes, depending on `role`, with statistics of `log`."""

    def __init__(self, log: Log, role: SideRole) -> None:
        self._log, self._role = log, role
        self._row_count = len(log.schema.items if role == "item" else log.schema.users)

    def detect_leakage(self, attribute: Attribute, text: pl.Series) -> str:
        """Return the reason why `attribute` leaks labels, or "" if no leakage is detected.

        `text` is the attribute's unparsed column.
        """
        numbers, is_date = attribute.numbers, attribute.kind == "date"
        for dates in _extract_dates(text) if numbers is None else [numbers] * is_date:
            is_late = is_date and not self.precedes_events(dates)
            if is_late or self._tracks_last_event(_Variable(dates)):
                return "it changes during the log"
        if is_date:
            return ""
        columns = _extract_numbers(attribute, text) if numbers is None else [numbers]
        variables = [*map(_Variable, columns)]
        if any(map(self._tracks_last_event, variables + _rank_tiers(attribute, self._last_times))):
            return "it correlates with the time of the last event"
        for name, statistic in self._statistics.items():
            for variable in variables + _rank_tiers(attribute, statistic):
                if _compute_correlation(variable, statistic) >= MIN_LEAKING_CORRELATION:
                    return f"it correlates with {name}"
        return ""

    def precedes_events(self, dates: Doubles) -> bool:
        """Return whether `dates` precede first events, as release, sign-up and birth dates do."""
        first, last = self._first_times.numbers, self._last_times.numbers
        tolerance = min(SECONDS_PER_DAY, self._log.schema.task.period / 2)
        # Only rows whose first and last event times differ can show which one a date matches.
        is_compared = ~np.isnan(dates) & (last > first + tolerance)
        late_count = (is_compared & (dates > first + tolerance)).sum()
        return bool(not self._log.schema.has_times or late_count <= 0.1 * is_compared.sum())

    def _tracks_last_event(self, variable: _Variable) -> bool:
        """Return whether `variable` correlates strongly with the last event times.

        The correlation must exceed that with the first event times, which excludes the release
        dates of short-lived items.
        """
        correlation = _compute_correlation(variable, self._last_times)
        return correlation >= MIN_LEAKING_CORRELATION and (
            correlation > _compute_correlation(variable, self._first_times)
        )

    @cached_property
    def _event_rows(self) -> Ints:
        """Each event's item or user index."""
        return self._log.events.item_idx if self._role == "item" else self._log.user_idx

    @cached_property
    def _first_times(self) -> _Variable:
        return self._reduce_times(np.minimum, np.inf)

    @cached_property
    def _last_times(self) -> _Variable:
        return self._reduce_times(np.maximum, -np.inf)

    def _reduce_times(self, reduction: np.ufunc, initial: float) -> _Variable:
        times = np.full(self._row_count, initial)
        reduction.at(times, self._event_rows, self._log.events.time)
        return _Variable(times)

    @cached_property
    def _statistics(self) -> dict[str, _Variable]:
        log, events, rows = self._log, self._log.events, self._event_rows

        def sum_by_row(weights: np.ndarray) -> Doubles:
            if weights.dtype == np.bool_:
                return np.bincount(rows[weights], minlength=self._row_count).astype(np.float64)
            return np.bincount(rows, weights, self._row_count)

        quantity = np.nan_to_num(log.amounts.get("quantity", np.ones(1, np.float32)), nan=1)
        totals = {"the number of events": sum_by_row(np.ones(log.n_events, np.bool_))}
        totals["the number of distinct pairs"] = sum_by_row(log.is_last_occurrence)
        if "quantity" in log.amounts:
            totals["the total quantity"] = sum_by_row(quantity)
        if "price" in log.amounts:
            totals["the revenue"] = sum_by_row(quantity * np.nan_to_num(log.amounts["price"]))
        for type_idx, name in enumerate(log.schema.event_types):
            totals[f"the number of {name} events"] = sum_by_row(events.type_idx == type_idx)
        starts = np.quantile(events.time[:: 1 + log.n_events // 2_000_000], 1 - RECENT_SHARES)
        for share, start in zip(RECENT_SHARES, starts, strict=True):
            name = f"the count in the newest {share:.0%} of events"
            totals[name] = sum_by_row(events.time >= start)
        if "rating" in log.schema.measures:
            counts = sum_by_row(~np.isnan(events.rating))
            counts[counts == 0] = np.nan
            totals["the mean rating"] = sum_by_row(np.nan_to_num(events.rating)) / counts
        return {name: _Variable(numbers) for name, numbers in totals.items()}


def _extract_dates(text: pl.Series) -> list[Doubles]:
    """Parse `text` in each matching localized date format, if most values are dates."""
    if 2 * text.str.contains(_LOCALIZED_DATE).sum() <= text.count():
        return []
    text = text.str.extract(_LOCALIZED_DATE).str.replace_all(r"\W+", " ")
    parsed = (text.str.to_date(pattern, strict=False) for pattern in _LOCALIZED_DATE_FORMATS)
    return [
        (dates.dt.epoch("s") * 1.0).to_numpy() for dates in parsed if dates.count() == text.count()
    ]


def _extract_numbers(attribute: Attribute, text: pl.Series) -> list[Doubles]:
    """Return embedded counts, as in "1,200 sold", and an indicator for each frequent tag."""
    columns = []
    if 4 * text.str.contains("[0-9]").sum() > text.count():
        digits = text.str.extract(r"[0-9][0-9,]*(?:\.[0-9]+)?", 0).str.replace_all(",", "")
        columns.append(digits.cast(pl.Float64).to_numpy())
    if attribute.kind != "category":
        rows, labels = row_of_each(attribute.tokens.offsets), attribute.tokens.columns
        for label in np.argsort(-np.bincount(labels), kind="stable")[:MAX_TAG_COUNT]:
            columns.append(has_tag := np.zeros(len(text)))
            has_tag[rows[labels == label]] = 1
    return columns


def _rank_tiers(attribute: Attribute, statistic: _Variable) -> list[_Variable]:
    """Encode each category as its rows' mean rank in `statistic`, to detect popularity tiers."""
    labels = attribute.tokens.columns
    # Many small categories would fit any statistic by chance.
    max_label_count = min(MAX_TIER_COUNT, len(labels) // 10)
    if attribute.kind != "category" or len(attribute.labels) > max_label_count:
        return []
    has_label = np.diff(attribute.tokens.offsets) > 0
    mean_ranks = np.bincount(labels, statistic.ranks[has_label]) / np.bincount(labels)
    numbers = np.full(len(has_label), np.nan)
    numbers[has_label] = mean_ranks[labels]
    return [_Variable(numbers)]


def _compute_correlation(variable: _Variable, statistic: _Variable) -> float:
    """Return the absolute rank correlation, relative to the maximum that the ties allow."""
    rows = np.flatnonzero(variable.is_known & statistic.is_known)
    if len(rows) < MIN_COMPARED_ROWS:
        return 0.0
    rows = rows[:: 1 + len(rows) // MAX_COMPARED_ROWS].copy()
    left, left_sorted = variable.compute_centered_ranks(rows)
    right, right_sorted = statistic.compute_centered_ranks(rows)
    covariance = _dot(left, right)
    max_covariance = _dot(left_sorted if covariance > 0 else -left_sorted[::-1], right_sorted)
    norm = np.sqrt(_dot(left, left) * _dot(right, right))
    return abs(covariance) / max_covariance if max_covariance > 0.3 * norm else 0.0


def _dot(left: Doubles, right: Doubles) -> float:
    """Return the dot product without BLAS, whose thread startup takes longer than this sum."""
    return float(np.einsum("i,i", left, right))


def _compute_ranks(values: Doubles) -> Doubles:
    return pl.Series(values).rank().cast(pl.Float64).to_numpy()
