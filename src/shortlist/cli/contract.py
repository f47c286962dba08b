"""The `contract` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shortlist.cli import options
from shortlist.cli.output import print_stdout
from shortlist.errors import ShortlistError


def check_contract(
    plugin: Annotated[Path, Argument(help="A Python file with custom sources or features.")],
    events: Annotated[
        str | None, Option(metavar="TABLE", help="A log to test on. By default, a synthetic shop.")
    ] = None,
    items: options.Items = None,
    users: options.Users = None,
    config: Annotated[
        Path | None, Option(help="A TOML file with the component settings and data options.")
    ] = None,
) -> None:
    """Check a plugin's sources and features against the component contract."""
    from shortlist.components import Component
    from shortlist.pipeline.config import create_component, load_config
    from shortlist.plugins.contract import read_contract_logs, run_contract_rules
    from shortlist.runtime.plugin_loader import load_plugin

    module, parsed_config = load_plugin(plugin), load_config(config)
    classes = [
        member
        for member in vars(module).values()
        if isinstance(member, type)
        and issubclass(member, Component)
        and member.__module__ == module.__name__
        and "kind" in vars(member)
    ]
    if not classes:
        raise ShortlistError(f"{plugin}: defines no Source or Feature that sets `kind`")
    logs, failure_count = read_contract_logs(events, items, users, parsed_config.data), 0
    configured = [*parsed_config.sources.values(), *parsed_config.features.values()]
    for cls in classes:
        instances = [component for component in configured if type(component) is cls]
        for component in instances or [create_component(cls, {}, cls.kind)]:
            print_stdout(cls.kind)
            for rule, error in run_contract_rules(component, logs):  # type: ignore[arg-type]
                print_stdout(f"  FAILED  {rule}: {error}" if error else f"  ok      {rule}")
                failure_count += bool(error)
    if failure_count:
        raise ShortlistError(f"{plugin}: violates {failure_count} of the contract's rules")
