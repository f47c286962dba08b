"""Describes the public interface as sets of strings, so that an addition gives a superset.

`python -m tests.support.interface` writes the snapshot of a release, which must never change.
"""

import json
import re
import tempfile
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer

from shortlist.cli import app
from shortlist.data.synthetic import synthetic_shop
from tests.support.archives import RELEASED_DIRECTORY, invoke_cli
from tests.support.experiment_tables import make_user_table
from tests.support.servers import run_server

# Objects whose keys come from the data or the config, and are recorded as `*`.
DYNAMIC_OBJECTS = re.compile(
    r".*\.(left_out|systems|values|importance|ablations\.\*|ablations|variants|baselines|sources"
    r"|features|versions|lifts)|\.recall"
)
EVALUATION_CONFIG = """
preset = "fast"
training = {windows = 1, most_windows = 1}
ranker.trees = 10
variants.smaller.pool_without = "ease"
"""


def describe_command(command, name="shortlist"):
    """Yield a declaration for `command`, its parameters and its subcommands, under `name`."""
    yield name
    required = sorted(parameter.opts[0] for parameter in command.params if parameter.required)
    yield f"{name} requires only {required}"
    arguments = [param for param in command.params if param.param_type_name == "argument"]
    for parameter in command.params:
        option_names = [*parameter.opts, *parameter.secondary_opts]
        if parameter in arguments:
            option_names = [f"argument {arguments.index(parameter)}"]
        for option_name in option_names:
            yield f"{name} {option_name}" + " (flag)" * getattr(parameter, "is_flag", False)
            if parameter.multiple or parameter.nargs == -1:
                yield f"{name} {option_name} (repeatable)"
            annotation = parameter.type_descriptor.annotation
            for choice in get_args(annotation) if get_origin(annotation) is Literal else ():
                yield f"{name} {option_name} {choice}"
    for child_name, child in getattr(command, "commands", {}).items():
        yield from describe_command(child, f"{name} {child_name}")


def describe_cli():
    return set(describe_command(typer.main.get_command(app)))


def describe_openapi(document):
    """Return a declaration for each field of each route in the OpenAPI `document`."""

    def describe_schema(schema, path, is_request):
        if "$ref" in schema:
            schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        if "type" in schema:
            yield f"{path}: {schema['type']}"
        for member in schema.get("anyOf", ()):
            yield from describe_schema(member, path, is_request)
        for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
            if isinstance(schema.get(key), dict):
                yield from describe_schema(schema[key], path + suffix, is_request)
        required = sorted(schema.get("required", ()))
        for name, member in schema.get("properties", {}).items():
            yield from describe_schema(member, f"{path}.{name}", is_request)
        if not is_request:
            yield from (f"{path}.{name} is always present" for name in required)
        elif "properties" in schema:
            yield f"{path} requires only {required}"

    declarations = set()
    for route, operations in document["paths"].items():
        for method, operation in operations.items():
            name = f"{method.upper()} {route}"
            for parameter in operation.get("parameters", ()):
                path = f"{name}?{parameter['name']}"
                declarations.update(describe_schema(parameter["schema"], path, True))
            bodies = {"request": operation.get("requestBody", {}), **operation["responses"]}
            for status, body in bodies.items():
                for media_type, content in body.get("content", {}).items():
                    path = f"{name} {status} {media_type} "
                    declarations.update(
                        describe_schema(content["schema"], path, status == "request")
                    )
    return declarations


def list_key_paths(value, path=""):
    """Return the dotted path of every key in the JSON `value`, prefixed with `path`."""
    if isinstance(value, list):
        return {key_path for element in value for key_path in list_key_paths(element, f"{path}[]")}
    key_paths = set()
    for key, member in value.items() if isinstance(value, dict) else ():
        key_path = f"{path}.{'*' if DYNAMIC_OBJECTS.fullmatch(path) else key}"
        key_paths |= {key_path, *list_key_paths(member, key_path)}
    return key_paths


def collect_json_keys():
    """Run each command that writes JSON, and return the key paths of each output by name.

    The commands run in the working directory, and leave a fitted model in `model`.
    """
    shop = synthetic_shop(0.3)
    for name, table in shop._asdict().items():
        table.write_parquet(f"{name}.parquet")
    make_user_table().write_parquet("test.parquet")
    Path("config.toml").write_text(EVALUATION_CONFIG)
    tables = "events.parquet --items items.parquet --users users.parquet --config config.toml"
    analysis = "ab analyze test.parquet --metric plays --covariate before --guardrail ms=+10"
    analysis += " --period plays --period before"
    invoke_cli(f"fit {tables} --out model")
    outputs = {}
    for name, command, output_file in [
        ("check --json", f"check {tables} --json", None),
        ("ab plan --json", "ab plan --baseline 0.1 --mde 5% --daily-users 1000 --json", None),
        ("ab analyze --json", f"{analysis} --json", None),
        ("ab analyze results.json", f"{analysis} --out analysis", "analysis/results.json"),
        ("evaluate results.json", f"evaluate {tables} --out report", "report/results.json"),
        (
            "recommend .jsonl",
            "recommend model --user user-1 -k 1 --titles --explain --out list.jsonl",
            "list.jsonl",
        ),
    ]:
        stdout = invoke_cli(command)
        text = Path(output_file).read_text("utf-8") if output_file else stdout
        outputs[name] = sorted(list_key_paths(json.loads(text)))
    return outputs


def write_snapshot():
    directory = RELEASED_DIRECTORY / f"interface-{version('shortlist')}"
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        snapshot = {"cli": sorted(describe_cli()), "json-keys": collect_json_keys()}
        with run_server("model", "state") as server:
            snapshot["openapi"] = server.get("/openapi.json").raise_for_status().json()
    directory.mkdir()
    for name, content in snapshot.items():
        (directory / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    write_snapshot()
