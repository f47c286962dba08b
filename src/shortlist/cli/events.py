"""The `events` commands."""

from pathlib import Path
from typing import Annotated

import typer

from shortlist.cli import options

app = typer.Typer(
    help="Export or delete the events that a server has stored.", no_args_is_help=True
)

StateArgument = Annotated[Path, typer.Argument(help="The server's --state directory.")]


@app.command()
def export(
    state: StateArgument,
    out: Annotated[Path, typer.Option(help="A .parquet, .csv or .jsonl file.")],
) -> None:
    """Write the stored events as input for `fit`. The server may be running."""
    from shortlist.io.writers import write_table
    from shortlist.state.directory import StateDirectory

    events = StateDirectory(state).export_events()
    write_table(events, out)
    print(f"Wrote {events.height:,} events to {out}")


@app.command()
def delete(
    state: StateArgument,
    user: Annotated[list[str], typer.Option(metavar="ID", help="A user to delete. Repeatable.")],
    plugins: options.Plugins = None,
) -> None:
    """Erase users from the stored events, the exposure log and every model copy."""
    from shortlist.serving.deletion import delete_users
    from shortlist.state.directory import StateDirectory

    event_count, exposure_count = delete_users(StateDirectory(state), user)
    print(f"Deleted {event_count:,} events and {exposure_count:,} logged lists")
