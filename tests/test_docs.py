"""The docs' examples run, and their links resolve."""

import re
import runpy
import shlex
import shutil
import tomllib
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

import httpx
import pytest

import shortlist
from shortlist.pipeline.config import (
    load_config,
)
from shortlist.state.exposure_log import SqliteExposureLog
from tests.support.experiment_tables import make_user_table
from tests.support.servers import run_server, wait_until

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def parametrize_code_blocks(language):
    cases = [
        pytest.param(code, id=page.name)
        for page in PAGES
        for code in read_code_blocks(page, language)
    ]
    return pytest.mark.parametrize("code", cases)


@pytest.mark.slow
@parametrize_code_blocks("python")
def test_a_python_example_runs_and_prints(code, tmp_path, monkeypatch, capsys):
    """A comment `# prints: TEXT` specifies an expected substring of the output."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    exec(code, {})
    output = capsys.readouterr().out
    expected_parts = re.findall(r"# prints: (.*)", code)
    assert expected_parts
    assert [part for part in expected_parts if part not in output] == []


@parametrize_code_blocks("toml")
def test_a_config_example_loads(code):
    shortlist.load_plugin(ROOT / "examples" / "plugin.py")
    assert load_config(tomllib.loads(code)).sources


def send_curl_request(server, arguments):
    """Send the POST request that curl's `arguments` describe to `server`.

    `$(cat FILE)` is expanded, and the client's default headers are not sent.
    """
    url, *options = (
        re.sub(r"\$\(cat (\S+)\)", lambda match: Path(match[1]).read_text(), argument)
        for argument in arguments
    )
    headers = dict(value.split(": ") for flag, value in pairwise(options) if flag == "-H")
    url = url.replace("localhost:8000", str(server.base_url))
    return server.send(httpx.Request("POST", url, headers=headers, content=options[-1]))


@pytest.mark.slow
def test_the_commands_of_the_ab_test_page_run(run_cli, shop):
    page, outputs = ROOT / "docs" / "experiments.md", []
    [config], [plan_output] = read_code_blocks(page, "toml"), read_code_blocks(page, "text")
    scripts = read_code_blocks(page, "sh")
    Path("one-source.toml").write_text(config)
    shop.events.tail(3000).write_parquet("events.parquet")
    shop.items.write_parquet("items.parquet")
    make_user_table().rename({"before": "plays_before", "ms": "load_ms"}).write_csv("users.csv")
    with ExitStack() as stack:
        for line in "".join(scripts).replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(line)
            if arguments[0] == "serve":
                server = stack.enter_context(
                    run_server(arguments[1], f"{arguments[1]}.state", *arguments[2:])
                )
            elif program == "curl":
                send_curl_request(server, arguments).raise_for_status()
                wait_until(SqliteExposureLog(Path("model.state")).read_experiments)
            else:
                outputs.append(run_cli(shlex.join(arguments)).out)
    assert outputs[0] == plan_output
    assert outputs[3].startswith("Keep the test running.")
    assert outputs[4].startswith("Wrote 1 lists")
    assert Path("report/report.html").exists()
    assert outputs[5].startswith("Ship b.")


@pytest.mark.slow
def test_the_example_request_of_the_serving_page_is_authorized(
    model_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    script = read_code_blocks(ROOT / "docs" / "serving.md", "sh")[0]
    _, *arguments = shlex.split(script.replace("\\\n", "").splitlines()[1])
    with run_server(model_directory, "model.state") as server:
        assert len(send_curl_request(server, arguments).json()["items"]) == 5


def test_the_config_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_config_reference.py"))
    actual = generator["REFERENCE_PATH"].read_text("utf-8")
    assert actual == generator["render_reference"](), "run `make docs`"


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_files_and_headings(page):
    broken_links = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert broken_links == []
