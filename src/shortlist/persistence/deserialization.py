"""Converts stored values back to their annotated types, without importing any class."""

import dataclasses
from annotationlib import Format
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from functools import partial
from itertools import repeat
from types import NoneType, get_original_bases
from typing import (
    Annotated,
    Any,
    Final,
    Literal,
    NewType,
    TypeAliasType,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import numpy as np

type Bindings = dict[TypeVar, tuple[Any, Bindings]]  # each type argument, with its own scope
type Member = tuple[Any, tuple[Any, ...], Bindings]  # an origin, its arguments and their scope

_NO_BINDINGS: Bindings = {}
_get_hints = partial(get_type_hints, format=Format.FORWARDREF)


class Record(dict[str, Any]):
    """The fields of a stored dataclass or named tuple. `class_name` selects a union's member."""

    def __init__(self, fields: Mapping[str, Any], class_name: str) -> None:
        super().__init__(fields)
        self.class_name = class_name


def rebuild(value: Any, hint: Any, bindings: Bindings = _NO_BINDINGS) -> Any:
    """Convert the deserialized `value` to the type `hint`, or else return it unchanged.

    `bindings` resolves the type variables in `hint`.
    """
    if not isinstance(value, dict | list | str | int | float):
        return value
    members = list(_expand_hint(hint, bindings))
    if len(members) > 1:
        members = [member for member in members if _matches_hint(value, *member)] or members
    origin, arguments, bindings = members[0] if members else (Any, (), bindings)
    if not isinstance(origin, type):
        return value
    if isinstance(value, dict):
        return _rebuild_mapping(value, origin, arguments, bindings)
    if isinstance(value, list):
        if arguments == (str,) and origin is list:  # ids, of which there may be millions
            return value
        hints = _get_element_hints(origin, arguments, len(value))
        elements = map(rebuild, value, hints, repeat(bindings))
        return tuple(elements) if origin is tuple else list(elements)
    is_scalar_class = issubclass(origin, Enum) or origin in np.sctypeDict.values()
    return origin(value) if is_scalar_class else value


def rebuild_state(component: Any, stored: object) -> Any:
    """Convert `stored` to the type that the `fit` method of `component` is annotated to return.

    The annotation may use the type variables of a base class.
    """
    hint = _get_hints(component.fit).get("return")
    return rebuild(stored, hint, _bind_class(type(component), (), _NO_BINDINGS))


def _rebuild_mapping(
    value: dict[str, Any], origin: type, arguments: tuple[Any, ...], bindings: Bindings
) -> Any:
    if _is_record_class(origin) or is_typeddict(origin):
        record_class = _find_record_class(value, origin) or origin
        hints = _get_hints(record_class)
        bindings = _bind_class(origin, arguments, bindings)
        return record_class(
            **{key: rebuild(child, hints.get(key), bindings) for key, child in value.items()}
        )
    key_hint, value_hint = (*arguments, Any, Any)[:2]
    items = {
        rebuild(key, key_hint, bindings): rebuild(child, value_hint, bindings)
        for key, child in value.items()
    }
    return origin(items) if origin in (Counter, OrderedDict) else items


def _expand_hint(hint: Any, bindings: Bindings) -> Iterator[Member]:
    """Yield the union members of `hint`, with aliases, type variables and qualifiers resolved."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin is Union:
        for member in arguments:
            yield from _expand_hint(member, bindings)
    elif isinstance(origin, TypeAliasType):
        scope = _bind_parameters(origin.__type_params__, arguments, bindings)
        yield from _expand_hint(origin.__value__, scope)
    elif isinstance(hint, TypeVar):
        default = hint.__default__ if hint.has_default() else hint.__bound__ or Any
        yield from _expand_hint(*bindings.get(hint, (default, _NO_BINDINGS)))
    elif isinstance(hint, NewType):
        yield from _expand_hint(hint.__supertype__, bindings)
    elif origin in (Annotated, Final) and arguments:
        yield from _expand_hint(arguments[0], bindings)
    elif hint is not NoneType:
        yield origin, arguments, bindings


def _bind_parameters(
    parameters: Iterable[Any], arguments: Iterable[Any], bindings: Bindings
) -> Bindings:
    return {name: (hint, bindings) for name, hint in zip(parameters, arguments, strict=False)}


def _bind_class(cls: type, arguments: Iterable[Any], bindings: Bindings) -> Bindings:
    """Return the bindings of the type variables of `cls` and of its base classes."""
    own_bindings = _bind_parameters(getattr(cls, "__parameters__", ()), arguments, bindings)
    inherited: Bindings = {}
    for base in get_original_bases(cls):
        if isinstance(origin := get_origin(base) or base, type):
            inherited |= _bind_class(origin, get_args(base), own_bindings)
    return inherited | own_bindings


def _matches_hint(value: Any, origin: Any, arguments: tuple[Any, ...], bindings: Bindings) -> bool:
    def matches_any(element: Any, element_hint: Any) -> bool:
        members = _expand_hint(element_hint, bindings)
        return element is None or any(_matches_hint(element, *member) for member in members)

    if origin is Literal:
        return value in arguments
    if origin is Any or not isinstance(origin, type):
        return True
    if isinstance(value, Record):
        return _find_record_class(value, origin) is not None
    if is_typeddict(origin) or _is_record_class(origin):  # no stored class name: match by keys
        return isinstance(value, dict) and bool(value) and value.keys() <= _get_hints(origin).keys()
    if isinstance(value, dict):
        value_hint = (*arguments, Any, Any)[1]
        return issubclass(origin, Mapping) and all(
            matches_any(child, value_hint) for child in value.values()
        )
    if isinstance(value, list):
        if origin is tuple and arguments and ... not in arguments and len(arguments) != len(value):
            return False
        hints = _get_element_hints(origin, arguments, len(value))
        is_sequence = origin is tuple or isinstance(value, origin)
        return is_sequence and all(map(matches_any, value, hints, strict=True))
    if issubclass(origin, Enum):
        return value in origin
    return isinstance(value, origin) or (origin is float and isinstance(value, int))


def _get_element_hints(origin: type, arguments: tuple[Any, ...], length: int) -> tuple[Any, ...]:
    if origin is tuple and ... not in arguments:
        return arguments + (Any,) * (length - len(arguments))
    return (arguments[:1] or (Any,)) * length


def _is_record_class(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")


def _find_record_class(value: dict[str, Any], cls: Any) -> Any:
    """Return `cls` or its subclass whose name `value` stores, or None if there is no match.

    Format versions 1 and 2 store no class name.
    """
    if not isinstance(value, Record) or not _is_record_class(cls):
        return None
    if cls.__name__ == value.class_name:
        return cls
    matches = (_find_record_class(value, subclass) for subclass in reversed(cls.__subclasses__()))
    return next(filter(None, matches), None)
