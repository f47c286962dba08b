"""The `serve` command."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from shortlist.cli import options


def serve(
    model: options.Model,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: int = 8000,
    workers: Annotated[int, Option(help="Processes, which share one copy of the model.")] = 1,
    state: Annotated[
        Path | None, Option(help="The directory for the server's state. Default: MODEL.state.")
    ] = None,
    catalog: options.Catalog = None,
    plugins: options.Plugins = None,
    experiment: Annotated[
        Path | None, Option(help="An A/B test to run, as written by `ab plan --out`.")
    ] = None,
    max_pending: Annotated[int, Option(help="The maximum pending requests per worker.")] = 256,
    no_auth: Annotated[
        bool, Option("--no-auth", help="Require no API key. Only on loopback, with no proxy.")
    ] = False,
) -> None:
    """Serve recommendations over HTTP.

    The API key is SHORTLIST_API_KEY, or else is generated and stored in the state directory.
    Reloads, catalog changes and deletion need SHORTLIST_ADMIN_KEY.
    """
    from shortlist.experiments.design import read_experiment
    from shortlist.serving.server import run_server
    from shortlist.serving.settings import ADMIN_KEY_VARIABLE, API_KEY_VARIABLE, ServerSettings
    from shortlist.settings import validate_settings

    model = Path(os.path.normpath(model.absolute()))
    settings = {
        "model": model,
        "state": state or model.parent / f"{model.name}.state",
        "catalog": catalog,
        "plugins": plugins or [],
        "experiment_file": experiment,
        "experiment": experiment and read_experiment(experiment),
        "host": host,
        "port": port,
        "workers": workers,
        "max_pending": max_pending,
        "no_auth": no_auth,
        "api_key": os.environ.get(API_KEY_VARIABLE) or None,
        "admin_key": os.environ.get(ADMIN_KEY_VARIABLE) or None,
    }
    run_server(validate_settings(ServerSettings, settings))
