"""Compression, encodings and line endings."""

import os
from compression import bz2, gzip, lzma, zstd
from threading import Thread

import pytest

from tests.support.input_files import (
    CLEAN_CSV,
    EVENTS,
    EXPECTED_FINGERPRINT,
    assert_read_fails,
    assert_reads_as_reference_log,
    read_fingerprint,
    write_file,
)

VALID_FILES = {
    "UTF-8 byte order mark": CLEAN_CSV.encode("utf-8-sig"),
    "UTF-16": CLEAN_CSV.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": ("\ufeff" + CLEAN_CSV).encode("utf-16-be"),
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "CRCRLF": CLEAN_CSV.replace("\n", "\r\r\n"),
    "no final line ending": CLEAN_CSV.rstrip(),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "bzip2": bz2.compress(CLEAN_CSV.encode()),
    "xz": lzma.compress(CLEAN_CSV.encode("utf-16")),
    "Zstandard": zstd.compress(EVENTS.write_ndjson().encode()),
}


@pytest.mark.parametrize("case", VALID_FILES)
def test_every_encoding_and_compression_gives_the_same_log(case, tmp_path):
    assert_reads_as_reference_log(tmp_path / "log.csv", VALID_FILES[case])


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("xz", lzma), ("zst", zstd)])
def test_a_truncated_compressed_file_is_rejected(suffix, codec, tmp_path):
    content = codec.compress(CLEAN_CSV.encode())[:-20]
    assert_read_fails(tmp_path / f"log.csv.{suffix}", content, "truncated or corrupted")


@pytest.mark.parametrize(
    "content",
    [CLEAN_CSV.encode("latin-1"), "user_id,item_id\n1,2\n".encode("utf-16-le")],
    ids=["Latin-1", "UTF-16 without a byte order mark"],
)
def test_non_utf8_text_requires_the_encoding_option(content, tmp_path):
    assert_read_fails(tmp_path / "log.csv", content, "not UTF-8 text: give its --encoding")


def test_compressed_text_is_read_from_a_named_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    Thread(target=write_file, args=[path, VALID_FILES["gzip"]], daemon=True).start()
    assert read_fingerprint(path) == EXPECTED_FINGERPRINT
