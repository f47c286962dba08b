"""Maps the columns of an event table to roles, and raises an error for an ambiguous mapping."""

import shlex

import polars as pl

from shortlist.data.columns import is_date_name
from shortlist.ingestion.options import ColumnNames
from shortlist.ingestion.read_plan import ReadPlan, match_name
from shortlist.io.layouts import COLUMN_ALIASES, find_known_columns
from shortlist.io.tables import Table
from shortlist.parsing.blanks import is_blank, is_scalar_dtype
from shortlist.parsing.booleans import parse_booleans
from shortlist.parsing.dates import count_dates
from shortlist.parsing.ids import normalize_ids
from shortlist.parsing.numbers import cast_to_numbers

TIME_OF_DAY = "time of day"  # the role of a column that complements a date column
FALSE_OUTCOME = "-1"  # in addition to the false boolean values
# The maximum ratio of an item column's change rate to the rate that is expected by chance. Renaming
# every item halfway through a log gives a ratio of up to 0.5.
MAX_CHANGE_RATIO = 0.6

# The roles for which a nested column is skipped instead of raising an error.
_AUXILIARY_ROLES = ("order", "cancelled", "status", "title", "outcome")
_TIME_OF_DAY_PATTERN = r"^(1899-12-3\d )?\s*\d\d?:\d\d"  # a spreadsheet time has a date in 1899


def map_event_columns(sample: Table, explicit: ColumnNames, plan: ReadPlan) -> dict[str, str]:
    """Return the column of each role in `sample`, the first rows of an event table.

    The precedence is the `explicit` names, the `plan`, the layout, and then the well-known names.
    """
    names = {role: name for role in COLUMN_ALIASES if (name := getattr(explicit, role)) is not None}
    columns = {role: resolve_column(sample, name) for role, name in names.items() if name}
    for role, planned_name in plan.columns.items():
        name = match_name(planned_name, sample.frame.columns)
        if name and role not in names and name not in columns.values():
            columns[role] = name
    if "time" in names or "time" not in columns:
        columns.pop(TIME_OF_DAY, None)
    inferred_roles = [role for role in COLUMN_ALIASES if role not in names | columns]
    unused_names = [match_name(name, sample.frame.columns) for name in plan.unused_columns]
    for role in inferred_roles:
        # A column that the plan did not use may only replace a missing planned column.
        skipped = [*columns.values(), *(() if role in plan.columns else unused_names)]
        columns |= _infer_role(sample, role, skipped, columns.get("type"))
    for role in ("user", "item"):
        if role not in columns:
            raise sample.make_error(
                f"no '{role}_id' column among {sample.column_preview}: name it with "
                f"--column {role}=NAME, or pass --header if the file has none"
            )
    if columns["user"] == columns["item"]:
        raise sample.make_error(f"{columns['user']!r} cannot be both the user and the item column")
    if "time" not in names | columns:
        _check_for_unmapped_times(sample, columns)
    if "title" in inferred_roles and "title" in columns:
        titles = sample.frame[columns["title"]]
        if titles.dtype != pl.String or not is_item_dependent(sample, columns, titles):
            del columns["title"]
    for role, name in columns.items():
        if role != TIME_OF_DAY:
            sample.get_scalar_column(name)  # raises an error for a nested column
    return columns


def resolve_column(table: Table, name: str) -> str:
    """Return the exact name of the column `name` in `table`, or raise an error if it is absent."""
    if name in table.frame.columns:
        return name
    if (values := table.find_column(name)) is None:
        raise table.make_error(f"no column {name!r:.60} among {table.column_preview}")
    return values.name


def is_item_dependent(sample: Table, columns: dict[str, str], texts: pl.Series) -> bool:
    """Return whether `texts`, a column of `sample`, is determined by the item.

    The value must differ between consecutive users of an item far less often than by chance. This
    excludes columns such as a review's title or a buyer's department. `columns` maps roles to
    column names.
    """
    series = {role: sample.frame[columns[role]] for role in ("user", "item")} | {"text": texts}
    if not all(is_scalar_dtype(values.dtype) for values in series.values()):
        return False
    rows = pl.DataFrame(
        {name: normalize_ids(values[:50_000].cast(pl.String)) for name, values in series.items()}
    )
    rows = rows.filter(~is_blank(rows["text"]))
    rows, text = rows.unique(["user", "item"], keep="first", maintain_order=True), pl.col("text")
    change_rate = rows.select((text != text.shift().over("item")).mean()).item() or 0
    shares = rows["text"].unique_counts().to_numpy() / rows.height
    return bool(change_rate <= MAX_CHANGE_RATIO * (1 - (shares**2).sum()))


def _infer_role(
    sample: Table, role: str, skipped: list[str | None], type_column: str | None
) -> dict[str, str]:
    """Return {`role`: column name}, or an empty dict if no column of `sample` matches.

    Columns in `skipped` are not matched by well-known name. `type_column` is the event type column,
    or None. For the time role, the result may also have a `TIME_OF_DAY` entry.
    """
    name = sample.layout.columns.get(role)
    if name and (column := sample.find_column(name)) is not None:
        return {role: column.name}
    names = [
        values.name
        for values in sample.frame
        if values.name not in skipped
        and (role not in _AUXILIARY_ROLES or is_scalar_dtype(values.dtype))
        and (role != "outcome" or _is_outcome(sample, values, type_column))
    ]
    matches, columns = find_known_columns(role, names), {}
    for name in matches if role == "time" and len(matches) > 1 else ():
        if _is_time_of_day(sample.frame[name]):
            columns[TIME_OF_DAY] = name
            matches.remove(name)
            break
    if len(matches) > 1:
        raise sample.make_error(
            f"{matches[0]!r} and {matches[1]!r} could each be the {role} column: select one, as in "
            f"--column {shlex.quote(f'{role}={matches[0]}')}"
        )
    return columns | {role: matches[0]} if matches else {}


def _sample_text(values: pl.Series) -> pl.Series:
    text = values.head(1000).cast(pl.String)
    return text.filter(~is_blank(text))


def _is_outcome(sample: Table, values: pl.Series, type_column: str | None) -> bool:
    """Return whether `values` is a Boolean outcome column, whose false rows are impressions.

    A flag that `type_column` determines, such as `is_purchase`, is not an outcome.
    """
    if not find_known_columns("outcome", [values.name]):
        return False
    outcomes = parse_booleans(values, FALSE_OUTCOME)
    if not 0 < outcomes.count() == (~is_blank(values)).sum():
        return False
    if type_column is None:
        return True
    types = sample.get_scalar_column(type_column)
    pairs = pl.DataFrame({"type": types, "outcome": outcomes}).drop_nulls()
    return pairs.n_unique() > pairs["type"].n_unique()


def _is_time_of_day(values: pl.Series) -> bool:
    if values.dtype != pl.String:
        return values.dtype == pl.Time
    return len(text := _sample_text(values)) > 0 and text.str.contains(_TIME_OF_DAY_PATTERN).all()


def _check_for_unmapped_times(sample: Table, columns: dict[str, str]) -> None:
    """Raise an error if a column of `sample` that is not in `columns` contains dates.

    Otherwise, row order would silently be used as time order.
    """
    for values in sample.frame:
        if values.name in columns.values() or not is_scalar_dtype(values.dtype):
            continue
        if not (text := _sample_text(values)).str.contains(r"\d").any():
            continue
        epoch_count = (cast_to_numbers(text) > 1e7).sum() if is_date_name(values.name) else 0
        if 2 * max(count_dates(text), epoch_count) > len(text):
            raise sample.make_error(
                f"no time column is recognized, and {values.name!r} contains dates: pass --column "
                f"{shlex.quote(f'time={values.name}')}, or --column time= to use row order"
            )
