"""A component's state is loaded as the types that it was saved with."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, NewType, TypedDict

import numpy as np
import pytest
from numpy.typing import NDArray

from shortlist import ShortlistError
from shortlist.persistence.deserialization import rebuild_state
from shortlist.persistence.model_directory import read_model_directory, write_model_directory

if TYPE_CHECKING:
    from shortlist.data.log import Log


class Point(NamedTuple):
    x: int


@dataclass
class Count:
    x: int


@dataclass
class WeightedCount(Count):
    weight: float


@dataclass
class Box[Content]:
    content: Content


class Pair[First, Second](NamedTuple):
    first: First
    second: Second


@dataclass
class PointBox(Box[Point]):
    label: str


class Table(TypedDict):
    point: Point


class Mode(StrEnum):
    FAST = "fast"


type PointAlias = Point
type NestedAlias = PointAlias | None
type ByName[Value] = dict[str, Value]
type Tree = Point | list[Tree]
PointId = NewType("PointId", Point)

CASES = [
    (PointAlias, Point(1)),
    (NestedAlias, Point(1)),
    (NestedAlias, None),
    (ByName[Box[Point]], {"a": Box(Point(1))}),
    (Tree, [Point(1), [[Point(2)], []]]),
    (Point | Count, Point(1)),
    (Point | Count, Count(1)),
    (Point | dict[str, int], {"y": 1}),
    (dict[str, int] | Point, Point(1)),
    (NDArray[np.float32] | Point, Point(1)),
    (Point | int, 3),
    (Literal["none"] | Point, Point(1)),
    (list[Point] | list[Count], [Count(1)]),
    (tuple[int, int] | list[Point], [Point(1), Point(2)]),
    (list[str | Point], ["a"] * 600 + [Point(1)]),
    (Box[Box[Point]], Box(Box(Point(1)))),
    (Pair[Point, Pair[Count, Point]], Pair(Point(1), Pair(Count(2), Point(3)))),
    (PointBox, PointBox(Point(1), "a")),
    (Count, WeightedCount(1, 0.5)),
    (Annotated[Point, "a note"], Point(1)),
    (PointId, Point(1)),
    (Sequence[Point], [Point(1)]),
    (Mapping[str, Point], {"a": Point(1)}),
    (Table, {"point": Point(1)}),
    (tuple, (1, "a")),
    (tuple[Point, ...], (Point(1), Point(2))),
    (Counter[str], Counter("aab")),
    (dict[Mode, Mode], {Mode.FAST: Mode.FAST}),
    (np.float32, np.float32(0.1)),
]


def save_and_load(component, state, directory):
    write_model_directory(directory, {"state": state})
    return rebuild_state(component, read_model_directory(directory)["state"])


@pytest.mark.parametrize(("hint", "state"), CASES)
def test_a_state_round_trips(hint, state, tmp_path):
    class Component:
        def fit(self, log) -> hint: ...

    assert repr(save_and_load(Component(), state, tmp_path)) == repr(state)


def test_a_state_type_may_come_from_a_generic_base_class(tmp_path):
    class Base[State]:
        def fit(self, log) -> State: ...

    class Component(Base[Point]):
        pass

    assert save_and_load(Component(), Point(1), tmp_path) == Point(1)


def test_a_parameter_type_may_be_imported_only_for_type_checking(tmp_path):
    class Component:
        def fit(self, log: Log) -> Point: ...

    assert save_and_load(Component(), Point(1), tmp_path) == Point(1)


def test_a_union_from_an_earlier_format_is_resolved_by_field_names():
    class Component:
        def fit(self, log) -> Count | Box[int]: ...

    assert rebuild_state(Component(), {"content": 1}) == Box(1)


@pytest.mark.parametrize("key", ["$file", "$class"])
def test_a_reserved_key_is_refused_when_saving(key, tmp_path):
    with pytest.raises(ShortlistError, match="is reserved"):
        write_model_directory(tmp_path, {"state": {key: "a"}})
