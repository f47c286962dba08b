"""`data download`, against a local server with a synthetic archive in MovieLens's layout."""

import hashlib
import io
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from zipfile import ZipFile

import polars as pl
import pytest

from shortlist.datasets import movielens

pytestmark = pytest.mark.slow  # the `run_cli` fixture fits a model

ARCHIVE_MEMBERS = {
    "README": "SUMMARY\nSynthetic.\n\nUSAGE LICENSE\n===\nResearch only.\n\nACKNOWLEDGEMENTS\n",
    "ratings.dat": "1::7::5::978300760\n2::8::3::978300761\n",
    "movies.dat": "7::Café: The Return (2001) (1999)::Drama|War\n8::Untitled::Comedy\n",
    "users.dat": "1::F::1::10::02067\n2::M::56::16::70072-1234\n",
}


@pytest.fixture
def server(monkeypatch):
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, text in ARCHIVE_MEMBERS.items():
            archive.writestr(f"ml-1m/{name}", text.encode("latin-1"))
    content = buffer.getvalue()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if self.path == "/missing" else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:100] if self.path == "/truncated" else content)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        http_server.url = f"http://127.0.0.1:{http_server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(movielens, "URL", http_server.url)
        monkeypatch.setattr(movielens, "MD5", hashlib.md5(content).hexdigest())
        yield http_server
        http_server.shutdown()


def test_download_prints_the_terms_of_use_and_writes_the_tables(run_cli, server):
    output = run_cli("data download ml-1m").out
    assert "Research only." in output
    assert "Synthetic." not in output
    events, items, users = (
        pl.read_parquet(f"ml-1m/{name}.parquet") for name in ("events", "items", "users")
    )
    assert events.row(0) == ("1", "7", 5, datetime(2000, 12, 31, 22, 12, 40))
    assert items.rows() == [
        ("7", "Café: The Return (2001) (1999)", "Drama|War", 1999),
        ("8", "Untitled", "Comedy", None),
    ]
    assert users.row(0) == ("1", "F", 1, "10", "02067")


@pytest.mark.parametrize(
    ("path", "expected_cause"),
    [("/truncated", "transfer was interrupted"), ("/missing", "HTTP status 404")],
)
def test_a_failed_download_writes_no_file(run_cli, server, tmp_path, path, expected_cause):
    assert expected_cause in run_cli(f"data download ml-1m --url {server.url}{path}", 1).err
    assert not list(tmp_path.iterdir())


def test_a_connection_failure_is_reported(run_cli, server, tmp_path):
    server.shutdown()
    server.server_close()
    assert "check the connection" in run_cli("data download ml-1m", 1).err
    assert not list(tmp_path.iterdir())
