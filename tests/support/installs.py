"""Installs Shortlist outside the checkout, makes the package read-only, and smoke-tests it.

    python -m tests.support.installs wheel                  # as CI does
    python -m tests.support.installs wheel git --extras     # and with each extra separately

`git` installs the last commit. As root, commands run without CAP_DAC_OVERRIDE, so file modes apply.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.servers import run_server

ROOT = Path(__file__).parents[2]
UNPRIVILEGED_PREFIX = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
SHOP_TABLES = "shortlist-demo/events.parquet --items shortlist-demo/items.parquet"
HNSW_CONFIG = "[sources.sequential-tower]\nepochs = 1\nsearch.hnsw_from = 1"
# For each extra: its package, a command, and the expected output with and without the extra.
EXTRAS = {
    "neural": (
        "torch",
        f"fit {SHOP_TABLES} --config hnsw.toml --out m",
        "`ann` extra",
        "`neural` extra",
    ),
    "ann": ("faiss-cpu", f"fit {SHOP_TABLES} --preset fast --out m", "Saved", "Saved"),
    "postgres": (
        "psycopg",
        "check postgresql:///a?host=/no/server#b",
        "cannot be read",
        "`postgres` extra",
    ),
    "ray": ("ray", "recommend shortlist-demo/model --all --ray local", "user-17", "`ray` extra"),
}


class Installation:
    """A virtual environment of `interpreter` in `directory`, with Shortlist installed.

    `origin` is "wheel" or "git".
    """

    def __init__(self, directory: Path, origin: str, interpreter: str) -> None:
        self.home, self.python = directory / "home", directory / "venv" / "bin" / "python"
        self.home.mkdir()
        (self.home / "hnsw.toml").write_text(HNSW_CONFIG)
        subprocess.run([interpreter, "-m", "venv", directory / "venv"], check=True)
        self.url = f"git+file://localhost{ROOT}"  # older versions of pip require a host
        if origin == "wheel":
            self.run_pip("wheel", "--no-deps", "--wheel-dir", directory, ROOT)
            self.url = next(directory.glob("*.whl")).as_uri()
        self.run_pip("install", f"shortlist @ {self.url}")
        (self.package,) = directory.glob("venv/lib/*/site-packages/shortlist")

    def run_pip(self, *arguments: object) -> None:
        subprocess.run([self.python, "-m", "pip", "-q", *map(str, arguments)], check=True)

    def install_extras(self, extras: str) -> None:
        self.run_pip("install", f"shortlist[{extras}] @ {self.url}")

    def assert_output(self, command: str, expected: str) -> None:
        subprocess.run(["chmod", "-R", "a-w", self.package], check=True)
        start_time = time.perf_counter()
        argv = [*UNPRIVILEGED_PREFIX, self.python.with_name("shortlist"), *command.split()]
        process = subprocess.run(argv, cwd=self.home, capture_output=True, text=True)
        subprocess.run(["chmod", "-R", "u+w", self.package], check=True)
        output = process.stdout + process.stderr
        assert expected in output, f"{command}: {output[-2000:]}"
        assert "Traceback" not in output, f"{command}: {output[-2000:]}"
        print(f"{time.perf_counter() - start_time:6.1f} s  {command}: {expected}", flush=True)


def check_base_installation(installation: Installation) -> None:
    assert (installation.package / "py.typed").exists()
    installation.assert_output("demo", "compiling kernels")
    installation.assert_output("recommend shortlist-demo/model --user user-42", "item-")
    installation.assert_output(
        f"evaluate {SHOP_TABLES} --preset fast --no-ablations --out report", "report.html"
    )
    assert not list(installation.package.rglob("*.nbi")), "the read-only directory was written to"
    model = installation.home / "shortlist-demo" / "model"
    python = [*UNPRIVILEGED_PREFIX, installation.python]
    with run_server(model, installation.home / "state", python=python) as server:
        assert server.post("/v1/recommend", json={"user_id": "user-42"}).json()["items"]
        assert "<html" in server.get("/").text
    for _, command, _, expected in EXTRAS.values():
        installation.assert_output(command, expected)


def check_extras(installation: Installation) -> None:
    for extra, (package, command, expected, _) in EXTRAS.items():
        installation.install_extras(extra)
        installation.assert_output(command, expected)
        installation.run_pip("uninstall", "--yes", package)
    installation.install_extras("neural,ann")  # FAISS is used only together with a tower
    installation.assert_output(EXTRAS["neural"][1], "Saved")
    assert list((installation.home / "m").rglob("*graph.links.npy"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("origins", nargs="+", choices=("wheel", "git"))
    parser.add_argument("--extras", action="store_true")
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    arguments = parser.parse_args()
    os.environ.pop("PYTHONPATH", None)
    for origin in arguments.origins:
        print(f"installing from {origin}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as directory:
            installation = Installation(Path(directory), origin, arguments.python)
            os.environ["XDG_CACHE_HOME"] = str(installation.home / "cache")
            check_base_installation(installation)
            if arguments.extras:
                check_extras(installation)


if __name__ == "__main__":
    main()
