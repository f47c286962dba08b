"""The controls of a recommendation request, validated alike in Python, the CLI and HTTP."""

from collections.abc import Sized
from typing import Annotated

from pydantic import BeforeValidator, Field, StrictBool, StringConstraints

from shortlist.parsing.ids import normalize_id
from shortlist.settings import Settings

MAX_ID_LIST_LENGTH = 100_000
MAX_CONDITION_COUNT = 32
MAX_CONDITION_VALUES = 1000


def format_length_error(length: int, limit: int) -> str:
    """Return the error message for a collection of `length` entries that exceeds `limit`."""
    return f"has {length} entries, and the limit is {limit}"


def _check_length(value: object, limit: int) -> object:
    if isinstance(value, Sized) and not isinstance(value, str) and len(value) > limit:
        raise ValueError(format_length_error(len(value), limit))
    return value


def _limit_length(limit: int) -> BeforeValidator:
    """Check the length first, since Pydantic applies `max_length` after validating the entries."""
    return BeforeValidator(lambda value: _check_length(value, limit))


Text = Annotated[str, StringConstraints(max_length=2000)]
Id = Annotated[Text, BeforeValidator(normalize_id, json_schema_input_type=Text | int)]
IdList = Annotated[
    list[Id],
    Field(max_length=MAX_ID_LIST_LENGTH, fail_fast=True),
    _limit_length(MAX_ID_LIST_LENGTH),
]
Value = Text | StrictBool | int | float
ValueList = Annotated[list[Value], Field(max_length=MAX_CONDITION_VALUES, fail_fast=True)]
Values = Annotated[Value | ValueList, _limit_length(MAX_CONDITION_VALUES)]


class Condition(Settings):
    """A test of one column. Every given operator must hold."""

    any_of: Values | None = None
    none_of: Values | None = None
    gt: Value | None = None
    gte: Value | None = None
    lt: Value | None = None
    lte: Value | None = None


def _wrap_condition(value: object) -> object:
    if value is None:
        raise ValueError("give a value, a list of values or a condition")
    _check_length(value, MAX_CONDITION_VALUES)
    return value if isinstance(value, dict | Condition) else {"any_of": value}


Where = Annotated[
    Condition, BeforeValidator(_wrap_condition, json_schema_input_type=Values | Condition)
]
Conditions = Annotated[
    dict[Text, Where],
    Field(max_length=MAX_CONDITION_COUNT, fail_fast=True),
    _limit_length(MAX_CONDITION_COUNT),
]
Caps = Annotated[
    dict[Text, Annotated[int, Field(ge=1, le=10**6)]],
    Field(max_length=MAX_CONDITION_COUNT),
    _limit_length(MAX_CONDITION_COUNT),
]


class Controls(Settings):
    """Filters and post-processing for one recommendation request."""

    exclude: IdList | None = Field(None, description="Item ids to exclude.")
    only: IdList | None = Field(None, description="The only item ids to consider.")
    where: Conditions | None = Field(None, description="Conditions on columns of the item table.")
    diversity: float = Field(0, ge=0, le=1, description="MMR weight: 0 orders by score alone.")
    cap: Caps | None = Field(None, description="By column: the maximum items per value.")
    explain: StrictBool = Field(False, description="Whether to explain each item.")
