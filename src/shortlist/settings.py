"""The base class of all settings, with their validation and TOML loading."""

import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ValidationError, ValidationInfo, field_validator

from shortlist.errors import ShortlistError


class Settings(BaseModel):
    """The base class of all config classes. It is immutable, and rejects unknown keys."""

    model_config = {"extra": "forbid", "frozen": True, "allow_inf_nan": False}

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean_as_number(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, bool):
            annotation = cls.model_fields[str(info.field_name)].annotation
            if set(get_args(annotation) or [annotation]) <= {int, float, NoneType}:
                raise ValueError(f"{str(value).lower()} is not a number")
        return value


# A tuple of strings, which a config file may also specify as a single string.
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)
]


def validate_settings[Model: Settings](
    model: type[Model], table: object, section: str = ""
) -> Model:
    """Validate the mapping `table` as a `model`, and raise the first error as one line.

    `section` is the dotted path of `table`, which prefixes the key in the message.
    """
    try:
        return model.model_validate(table)
    except ValidationError as error:
        details = error.errors()[0]
        path = [*map(str, details["loc"])]
        key = ".".join(filter(None, [section, *path]))
        match details["type"]:
            case "extra_forbidden":
                parent: Any = model
                for name in path[:-1]:  # a field name, or a key within a mapping of settings
                    fields = getattr(parent, "model_fields", None)
                    parent = fields[name].annotation if fields else _find_model_class(parent)
                choices = _find_model_class(parent).model_fields
                message = f"unknown key {key}: {format_suggestion(path[-1], choices)}"
            case "missing":
                message = f"{key} is missing"
            case "value_error":
                message = str(details["ctx"]["error"])
                message = message if key.rpartition(".")[2] in message else f"{key}: {message}"
            case _:
                message = f"{key} is {details['input']!r:.60}: {details['msg'].lower()}"
        raise ShortlistError(message) from error


def _find_model_class(annotation: Any) -> Any:
    """Return the first settings class within the type `annotation`, or None."""
    if hasattr(annotation, "model_fields"):
        return annotation
    return next(filter(None, map(_find_model_class, get_args(annotation))), None)


def format_suggestion(name: str, choices: Mapping[str, object]) -> str:
    """Suggest the key of `choices` that is closest to the misspelled `name`, or list all keys."""
    matches = get_close_matches(name, choices, n=1)
    return f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(choices)}"


def read_toml(path: Path) -> dict[str, Any]:
    """Parse the TOML file at `path`, which may start with a byte order mark."""
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise ShortlistError(f"{path}: cannot be read as UTF-8 TOML: {error}") from error


def merge_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `overrides` recursively into a copy of `base`."""
    merged = dict(base)
    for key, value in overrides.items():
        are_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge_tables(merged[key], value) if are_tables else value
    return merged
