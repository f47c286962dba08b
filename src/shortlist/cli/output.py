"""Prints text to standard output and standard error."""

import sys


def print_stdout(text: str, end: str = "\n") -> None:
    """Print `text`, followed by `end`, to standard output.

    Control characters other than line feeds, and characters that stdout cannot encode, are escaped.
    """
    encoding = sys.stdout.encoding or "utf-8"
    escaped = "\n".join(map(escape_control_characters, text.split("\n")))
    print(escaped.encode(encoding, "backslashreplace").decode(encoding), end=end)


def print_stderr(text: str) -> None:
    """Print `text` to standard error."""
    print(text, file=sys.stderr)


def escape_control_characters(text: str) -> str:
    """Escape the unprintable characters of `text`, so that data cannot control the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
