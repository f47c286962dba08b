"""Writes config-reference.md from the field descriptions: `make docs`."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from shortlist.components import Component, Feature, Source
from shortlist.pipeline.config import Config, Variant

REFERENCE_PATH = Path(__file__).with_name("config-reference.md")
INTRODUCTION = """# Config reference

`make docs` generates this page from the settings classes. [Config](config.md) explains the file and
its terms. A default is that of the setting itself, which a preset may change.
"""
_BOUND_SYMBOLS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤", "multiple_of": "multiple of"}
_COMPONENT_SECTIONS = ("sources", "features", "variants")


def render_reference() -> str:
    """Return the whole page as Markdown."""
    fields = {
        name: field
        for name, field in Config.model_fields.items()
        if name not in _COMPONENT_SECTIONS
    }
    lines = [INTRODUCTION, "## Top level\n", *_render_fields(fields, "", "##")]
    lines += ["## `[variants.NAME]`\n", *_render_fields(Variant.model_fields, "", "##")]
    lines += ["## `[sources.NAME]`\n", "Every source takes these keys.\n"]
    lines += _render_fields(Source.model_fields, "", "###")
    lines += _render_components(Source, "sources.NAME.")
    lines += ["## `[features.NAME]`\n", *_render_components(Feature, "features.NAME.")]
    return "\n".join(lines)


def _render_components(base: type[Component], prefix: str) -> Iterator[str]:
    for kind, component in sorted(base.get_classes_by_kind().items()):
        if component.is_built_in():
            summary = inspect.getdoc(component).partition("\n\n")[0].replace("\n", " ")
            yield f"### `{kind}`\n\n{summary}\n"
            fields = {
                name: field
                for name, field in component.model_fields.items()
                if name not in base.model_fields
            }
            yield from _render_fields(fields, prefix, "####")


def _render_fields(fields: dict[str, FieldInfo], prefix: str, heading: str) -> Iterator[str]:
    tables = {
        name: field.annotation
        for name, field in fields.items()
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)
    }
    rows = [_render_row(name, field) for name, field in fields.items() if name not in tables]
    if rows:
        yield from ["| Key | Default | Values | Meaning |", "|---|---|---|---|", *rows, ""]
    for name, settings in tables.items():
        yield f"{heading} `[{prefix}{name}]`\n"
        yield from _render_fields(settings.model_fields, f"{prefix}{name}.", heading)


def _render_row(name: str, field: FieldInfo) -> str:
    if not field.description:
        raise ValueError(f"the field {name!r} has no description")
    default = "unset" if field.default is None else f"`{json.dumps(field.default)}`"
    values = [
        f"{symbol} {getattr(constraint, key):,}"
        for key, symbol in _BOUND_SYMBOLS.items()
        for constraint in field.metadata
        if hasattr(constraint, key)
    ]
    values += [f"`{choice}`" for choice in _list_choices(field.annotation)]
    return f"| `{name}` | {default} | {', '.join(values)} | {field.description} |"


def _list_choices(annotation: object) -> list[object]:
    annotation = getattr(annotation, "__value__", annotation)  # of a `type` alias
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in _list_choices(argument)]


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), "utf-8")
