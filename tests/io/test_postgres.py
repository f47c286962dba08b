"""Reading from a real PostgreSQL server, which these tests start."""

import os
import shutil
import socket
import subprocess
import tempfile
import traceback
from pathlib import Path

import psycopg
import pytest

from shortlist import ShortlistError
from shortlist.ingestion.reader import read_log
from shortlist.io import databases
from tests.support.input_files import (
    CLEAN_CSV,
    EVENTS,
    EXPECTED_FINGERPRINT,
    read_all_files,
    read_fingerprint,
)
from tests.support.programs import INITDB

PASSWORD, ENCODED_PASSWORD = "open/se@same#", "open%2Fse%40same%23"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(INITDB is None, reason="needs PostgreSQL's server programs"),
]


@pytest.fixture(scope="module")
def host():
    """Start a server and yield its HOST:PORT/DATABASE. PostgreSQL cannot run as root."""
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(directory, "password").write_text(PASSWORD)
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [Path(INITDB).with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        run_program(
            "initdb", "-U", "me", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N"
        )
        settings = f"-h 127.0.0.1 -p {port} -k '' -c TimeZone=Asia/Tokyo -c DateStyle=German"
        run_program("pg_ctl", "-o", settings, "-l", "log", "start")
        try:
            create_tables(f"postgresql://me:{ENCODED_PASSWORD}@127.0.0.1:{port}/postgres")
            yield f"127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")


def create_tables(url):
    with psycopg.connect(url) as connection:
        connection.execute("""
            SET TIME ZONE 'UTC';
            CREATE SCHEMA shop;
            CREATE TABLE shop."Orders"
                (customer_id text, sku text, created_at timestamptz, price numeric);
            CREATE TABLE stock (sku text, title text, tags text[], available boolean);
            INSERT INTO stock VALUES
                ('007', E'Mug,\\n"large"', '{gift,"on sale"}', true),
                ('i3', NULL, '{gift}', false), ('i4', 'Tea', '{"on sale"}', NULL);
        """)
        with connection.cursor().copy('COPY shop."Orders" FROM STDIN (FORMAT csv, HEADER)') as copy:
            copy.write(CLEAN_CSV)


@pytest.fixture
def url(host):
    return f"postgresql://me:{ENCODED_PASSWORD}@{host}"


def test_a_table_and_a_query_give_the_reference_log(url, host, monkeypatch):
    monkeypatch.setattr(databases, "BYTES_PER_CHUNK", 5000)
    assert read_fingerprint(f"{url}#shop.Orders") == EXPECTED_FINGERPRINT
    query = """SELECT * FROM shop."Orders" WHERE price > 1000 AND sku NOT LIKE '%@#%';"""
    expected = read_fingerprint(EVENTS.filter(EVENTS["price"] > 1000))
    assert read_fingerprint(f"{url}#{query}") == expected
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert read_fingerprint(f"postgres+psycopg://me@{host}#shop.Orders") == EXPECTED_FINGERPRINT


def test_a_side_table_may_have_arrays_booleans_and_multiline_text(url):
    log = read_log(EVENTS, f"{url}#stock").log
    assert log.catalog.titles[log.schema.items.get_index("007")] == 'Mug,\n"large"'
    assert [attribute.labels for attribute in log.schema.item_attributes] == [["gift", "on sale"]]
    assert log.catalog.available.tolist() == [item_id != "i3" for item_id in log.schema.items.texts]


def test_the_password_appears_in_no_output_report_or_model(url, run_cli, tmp_path):
    options = f"'{url}#shop.Orders' --items '{url}#SELECT * FROM stock' --preset fast"
    lists = f"""'{url}#SELECT customer_id, sku FROM shop."Orders"'"""
    outputs = [
        run_cli(f"check {options} --json"),
        run_cli(f"fit {options} --out model"),
        run_cli(f"recommend model --for '{url}#shop.Orders' --catalog '{url}#stock' --out l.csv"),
        run_cli(f"evaluate {options} --no-ablations --lists {lists} --out report"),
        run_cli(f"fit {options} {url} --out model", 2),
        run_cli(f"fit {options} --config {url} --out model", 1),
    ]
    assert "database shop.Orders" in outputs[0].out
    for content in (str(outputs).encode(), *read_all_files(tmp_path).values()):
        assert b"same%23" not in content
        assert b"se@same" not in content


@pytest.mark.parametrize(
    ("address", "expected_cause"),
    [
        ("postgresql://me:hunter2@{host}#stock", "password authentication failed"),
        ("postgresql://me@{host}?password=hunter2#stock", "password authentication failed"),
        ("postgresql://me:hunter2@hunter2@{host}#stock", "percent-encode"),
        ("postgresql://me:hunter2%zz@{host}#stock", "percent-encode"),
        ("postgresql://me:hunter2#hunter2@{host}", "percent-encode"),
        ("postgresql://me:hunter2/hunter2@{host}#stock", "percent-encode"),
        ("postgresql:/me:hunter2@{host}#stock", "write the URL as"),
        ("mysql://me:hunter2@{host}#stock", "only postgresql://"),
        ("{url}", "DATABASE#TABLE"),
        ("{url}#absent", 'relation "absent" does not exist'),
        ("{url}#SELECT * FROM stock FOR UPDATE", "read-only transaction"),
        (
            "{url}#SELECT 1) a; COMMIT; DROP TABLE stock; SELECT * FROM (SELECT 1",
            "multiple commands",
        ),
        ('{url}#SELECT customer_id, sku FROM shop."Orders" WHERE false', "no rows"),
    ],
)
def test_an_error_includes_the_cause_but_not_the_password(address, expected_cause, host, url):
    with pytest.raises(ShortlistError, match=expected_cause) as error_info:
        read_log(address.format(host=host, url=url))
    assert "hunter2" not in "".join(traceback.format_exception(error_info.value))
