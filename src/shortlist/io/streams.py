"""Streams a file as decompressed chunks, and its text as blocks of whole UTF-8 lines."""

import codecs
from collections.abc import Iterable, Iterator
from compression import bz2, gzip, lzma, zstd
from itertools import chain
from pathlib import Path

from shortlist.io.limits import MAX_LINE_BYTES, check_decompressed_size, make_line_length_error

BYTES_PER_CHUNK = 8 << 20

_CODECS_BY_MAGIC = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma, b"\x28\xb5\x2f\xfd": zstd}


def read_chunks(path: Path) -> Iterator[bytes]:
    """Yield the decompressed content of `path`, which may be a pipe: it is read only once."""
    with path.open("rb") as file:
        head, stream, byte_count = file.peek(8), file, 0
        for magic, codec in _CODECS_BY_MAGIC.items():
            if head.startswith(magic):
                stream = codec.open(file)
        while chunk := stream.read(BYTES_PER_CHUNK):
            byte_count += len(chunk)
            if stream is not file:
                check_decompressed_size(byte_count, file.tell() if file.seekable() else byte_count)
            yield chunk


def split_into_blocks(head: bytes, chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Convert the first chunk, `head`, and the remaining `chunks` to blocks of whole UTF-8 lines.

    Each line except the last ends in a line feed. A byte order mark overrides `encoding`.
    """
    if head.startswith(codecs.BOM_UTF8):
        encoding = "utf-8"
    elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    chunks = chain([head.removeprefix(codecs.BOM_UTF8)], chunks)
    if codecs.lookup(encoding).name != "utf-8":
        chunks = map(str.encode, codecs.iterdecode(chunks, encoding))
    partial_line = b""
    for chunk in _normalize_line_endings(chunks):
        _check_line_lengths(chunk, -len(partial_line))
        if end := chunk.rfind(b"\n") + 1:
            yield b"".join((partial_line, memoryview(chunk)[:end]))
            partial_line = b""
        partial_line += chunk[end:]
    if partial_line:
        yield partial_line


def _check_line_lengths(chunk: bytes, start: int) -> None:
    """Raise if a line in `chunk` is longer than `MAX_LINE_BYTES`.

    `start` is the offset of the first line, and is negative if that line began before `chunk`.
    """
    while len(chunk) - start > MAX_LINE_BYTES:
        if not (start := chunk.rfind(b"\n", max(start, 0), start + MAX_LINE_BYTES + 1) + 1):
            raise make_line_length_error()


def _normalize_line_endings(chunks: Iterable[bytes]) -> Iterator[bytes]:
    follows_carriage_return = False
    for chunk in chunks:
        text = chunk.removeprefix(b"\n") if follows_carriage_return else chunk
        follows_carriage_return = chunk.endswith(b"\r")
        yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
