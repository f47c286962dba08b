"""Formats values for messages."""


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular `noun` or its plural, such as "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
