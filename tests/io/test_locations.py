"""Tables that span several files: directories, globs, partitions and archives."""

import io
import shutil
import tarfile

import pytest

from tests.support.input_files import (
    CLEAN_CSV,
    EVENTS,
    EXPECTED_FINGERPRINT,
    TIMESTAMP,
    assert_read_fails,
    compress_as_zip,
    read_error_message,
    read_fingerprint,
    write_file,
)


@pytest.mark.parametrize("archive_format", [None, "zip", "xztar"])
def test_the_files_of_a_directory_or_archive_are_concatenated(archive_format, tmp_path):
    (directory := tmp_path / "parts").mkdir()
    for index, frame in enumerate(EVENTS.iter_slices(50)):
        if index % 2:
            reordered = frame.select(reversed(EVENTS.columns)).rename(str.upper)
            reordered.write_csv(directory / f"{index}.csv")
        else:
            frame.write_parquet(directory / f"{index}.parquet")
    EVENTS.clear().write_csv(directory / "99.csv")
    for name in ("_SUCCESS", ".DS_Store", "README.txt"):
        write_file(directory / name, "not a table")
    source = directory
    if archive_format:
        source = shutil.make_archive(directory, archive_format, directory)
    assert read_fingerprint(source) == EXPECTED_FINGERPRINT
    assert read_fingerprint(f"{source}#0.*") == read_fingerprint(EVENTS.head(50))


def test_partition_directories_become_columns(tmp_path):
    events = EVENTS.with_columns(date=TIMESTAMP.dt.truncate("1mo").dt.date()).drop("timestamp")
    events.write_parquet(tmp_path / "parquet", partition_by="date")
    for (date,), frame in events.partition_by("date", include_key=False, as_dict=True).items():
        (tmp_path / f"date={date}").mkdir()
        frame.write_csv(tmp_path / f"date={date}" / "part.csv")
    expected = read_fingerprint(events)
    assert read_fingerprint(tmp_path / "parquet") == expected
    assert read_fingerprint(tmp_path / "**/*.csv") == expected


def test_files_with_different_columns_are_rejected(tmp_path):
    write_file(tmp_path / "a.csv", CLEAN_CSV)
    EVENTS.drop("price").write_csv(tmp_path / "b.csv")
    assert "a.csv in the columns ['price']" in read_error_message(tmp_path)


def test_a_truncated_archive_is_rejected(tmp_path):
    content = compress_as_zip(CLEAN_CSV)[:-40]
    assert_read_fails(tmp_path / "log.zip", content, "truncated or corrupted")


def test_a_member_with_an_absolute_path_is_not_extracted_to_that_path(tmp_path):
    with tarfile.open(tmp_path / "log.tar", "w") as archive:
        member = tarfile.TarInfo(str(tmp_path / "escaped.csv"))
        member.size = len(CLEAN_CSV.encode())
        archive.addfile(member, io.BytesIO(CLEAN_CSV.encode()))
    assert read_fingerprint(tmp_path / "log.tar") == EXPECTED_FINGERPRINT
    assert [path.name for path in tmp_path.iterdir()] == ["log.tar"]
