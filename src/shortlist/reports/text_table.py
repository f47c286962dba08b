"""Plain-text tables and wrapped paragraphs for terminal reports."""

import io
from collections.abc import Iterable
from textwrap import TextWrapper

from rich.console import Console
from rich.table import Column, Table

TEXT_WIDTH, TABLE_WIDTH = 100, 120

_PARAGRAPH = TextWrapper(TEXT_WIDTH)
_BULLET = TextWrapper(TEXT_WIDTH, initial_indent="- ", subsequent_indent="  ")


def format_table(headers: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Align the cells of `rows` under `headers`, wrapping long cells. Each line ends in a newline.

    Cells are literal text: console markup and emoji codes in them are not interpreted.
    """
    table = Table(*(Column(header, overflow="fold") for header in headers), box=None)
    for row in rows:
        table.add_row(*row)
    buffer = io.StringIO()
    Console(file=buffer, width=TABLE_WIDTH, markup=False, emoji=False, force_jupyter=False).print(
        table
    )
    return "".join(f"{line.rstrip()}\n" for line in buffer.getvalue().splitlines())


def format_report(paragraphs: list[str], tables: list[str], notes: list[str]) -> str:
    """Join the wrapped `paragraphs`, the formatted `tables` and a bulleted list of `notes`."""
    return "\n".join([*map(_PARAGRAPH.fill, paragraphs), "", *tables, *map(_BULLET.fill, notes)])
