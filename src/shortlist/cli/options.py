"""Arguments and options that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from shortlist.errors import ShortlistError
from shortlist.runtime.plugin_loader import load_plugin

type Command = Callable[..., None]


def _load_plugins(files: list[Path] | None) -> list[Path] | None:
    for file in files or ():
        load_plugin(file)
    return files


# The callback loads the files while the command line is parsed, so commands can ignore the value.
Plugins = Annotated[
    list[Path] | None,
    Option(
        "--plugin",
        metavar="FILE",
        callback=_load_plugins,
        help="A Python file with custom sources or features, which is executed. Repeatable.",
    ),
]
Events = Annotated[
    str,
    Argument(
        help="The user-item events: a file, directory, glob or archive, or a database such as "
        "shop.db#orders or postgresql://me@host/shop#orders."
    ),
]
Items = Annotated[str | None, Option(metavar="TABLE", help="Item ids and any attributes.")]
Users = Annotated[str | None, Option(metavar="TABLE", help="User ids and any attributes.")]
Column = Annotated[
    list[str] | None,
    Option(
        metavar="ROLE=NAME",
        help="Maps a role to a column, as in user=Email; `price=` maps it to none. The roles are "
        "user, item, time, type, rating, outcome, quantity, price, order, cancelled, status, "
        "title, item_key and user_key. Repeatable.",
    ),
]
Header = Annotated[
    str | None, Option(metavar="NAME,...", help="Column names, for events with no header.")
]
TimeFormat = Annotated[
    str | None,
    Option(help="day-first, month-first, s, ms, us, ns, spreadsheet, or e.g. '%d/%m/%Y %H:%M'."),
]
Encoding = Annotated[str | None, Option(help="The text encoding, e.g. cp1252. UTF-8 by default.")]
Seed = Annotated[int | None, Option(help="The random seed. 0 by default.")]
Threads = Annotated[int | None, Option(help="The thread count. All available CPUs by default.")]
Titles = Annotated[
    bool | None, Option(help="Add item titles. By default, only to a single printed list.")
]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster to run on, or local.")]
Catalog = Annotated[
    str | None, Option(metavar="TABLE", help="Item rows to update, add or mark as unavailable.")
]
Model = Annotated[Path, Argument(help="A model directory written by `fit`.")]
ListLength = Annotated[int, Option("-k", help="The number of items in a list.")]


def expand_options(name: str, parse_options: Callable[..., Any]) -> Callable[[Command], Command]:
    """Return a decorator that adds a shared group of options to a command.

    Typer has no option groups. On the command line, the keyword-only parameters of `parse_options`
    replace the command's keyword-only parameter `name`, which receives the result of
    `parse_options`.
    """
    group = signature(parse_options).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            arguments[name] = parse_options(**{key: arguments.pop(key) for key in group})
            command(**arguments)

        parameters: list[Any] = []
        for key, parameter in signature(command).parameters.items():
            parameters += group.values() if key == name else [parameter]
        vars(run_command)["__signature__"] = Signature(parameters)
        return run_command

    return decorate


def parse_fit_options(
    *,
    items: Items = None,
    users: Users = None,
    column: Column = None,
    header: Header = None,
    time_format: TimeFormat = None,
    encoding: Encoding = None,
    horizon: Annotated[
        str | None,
        Option(
            help="What to predict: each user's next N events (5), a period (7d), or the period "
            "with the last share of events (10%). By default, a period inferred from the log."
        ),
    ] = None,
    repeats: Annotated[
        Literal["auto", "allow", "exclude"] | None,
        Option(help="Whether to recommend seen items. By default, if the log has repeats."),
    ] = None,
    min_rating: Annotated[
        float | None, Option(help="The minimum target rating. By default, the scale's midpoint.")
    ] = None,
    target: Annotated[
        list[str] | None,
        Option(help="An event type to predict. Repeatable. By default, a purchase-like type."),
    ] = None,
    negative: Annotated[
        list[str] | None,
        Option(metavar="TYPE", help="An additional event type that means dislike. Repeatable."),
    ] = None,
    preset: Annotated[
        str | None, Option(help="default, fast (no PyTorch), classic or weekly.")
    ] = None,
    config: Annotated[Path | None, Option(help="A TOML file that overrides the preset.")] = None,
    threads: Threads = None,
) -> dict[str, Any]:
    """Convert the options of `check`, `fit` and `evaluate` to arguments of `shortlist.fit`.

    The help text of each parameter documents it. None means that the option was omitted.
    """
    return parse_reading_options(column, header, time_format, encoding) | {
        "items": items,
        "users": users,
        "horizon": horizon,
        "repeats": repeats,
        "min_rating": min_rating,
        "target": target or None,
        "negative": negative or None,
        "preset": preset,
        "config": config,
        "threads": threads,
    }


def parse_reading_options(
    column: Column, header: Header, time_format: TimeFormat, encoding: Encoding
) -> dict[str, Any]:
    """Convert the options for reading a table to keyword arguments of `shortlist.fit`.

    `column` is a list of ROLE=NAME strings, and `header` is a comma-separated list of column names.
    `time_format` and `encoding` are passed unchanged. None means that the option was omitted.
    """
    columns = {}
    for text in column or ():
        role, separator, name = text.partition("=")
        if not separator:
            raise ShortlistError(f"--column {text!r} has no '=': write it like user=Email")
        columns[role.strip().lower()] = name
    return {
        "columns": columns or None,
        "header": header.split(",") if header else None,
        "time_format": time_format,
        "encoding": encoding,
    }
