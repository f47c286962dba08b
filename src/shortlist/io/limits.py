"""Limits on input size, all far above the size of typical input."""

from shortlist.errors import ShortlistError

MAX_LINE_BYTES = 4 << 20
MAX_COLUMN_COUNT = 2_000
MAX_FILE_COUNT = 100_000
MAX_DECOMPRESSED_BYTES = 256 << 30
MAX_COMPRESSION_RATIO = 500  # real logs have ratios of 5 to 50
RATIO_EXEMPT_BYTES = 256 << 20  # up to this decompressed size, any ratio is accepted


def check_column_count(column_count: int) -> None:
    """Raise if a table's `column_count` exceeds the limit."""
    if column_count > MAX_COLUMN_COUNT:
        raise ShortlistError(
            f"the table has {column_count:,} columns and the limit is {MAX_COLUMN_COUNT:,}: export "
            "only the required columns"
        )


def check_file_count(file_count: int) -> None:
    """Raise if the `file_count` of a directory, glob or archive exceeds the limit."""
    if file_count > MAX_FILE_COUNT:
        raise ShortlistError(f"exceeds the limit of {MAX_FILE_COUNT:,} files: concatenate them")


def check_decompressed_size(decompressed_bytes: int, compressed_bytes: int) -> None:
    """Raise if `decompressed_bytes` exceeds the limit for a file of `compressed_bytes`."""
    ratio_limit = max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes)
    if decompressed_bytes > (max_bytes := min(ratio_limit, MAX_DECOMPRESSED_BYTES)):
        raise ShortlistError(
            f"the file decompresses to over {max_bytes >> 20:,} MiB, the limit for a file of its "
            "size: if you trust it, decompress it first"
        )


def make_line_length_error() -> ShortlistError:
    """Return the error for a line or a multi-line row that is longer than `MAX_LINE_BYTES`."""
    return ShortlistError(
        f"a line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB: write one row per line, "
        "and close any unterminated quote"
    )
