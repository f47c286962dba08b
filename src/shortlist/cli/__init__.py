"""The `shortlist` command. Numerical libraries are imported only when a command runs."""

import atexit
import gc
import os
import re
import sys
from typing import Any

from typer import Typer
from typer.core import TyperGroup

from shortlist.cli import ab, contract, data, delete_user, events, recommend, serve, training
from shortlist.errors import ShortlistError
from shortlist.runtime.resources import OPENMP_SPIN_ENVIRONMENT


class _CommandGroup(TyperGroup):
    """Reports Ctrl-C, and redacts passwords in usage errors."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            print("\ninterrupted: no partial file was written", file=sys.stderr)
            raise
        except Exception as error:
            # A usage error quotes the unexpected argument, which may be a database URL.
            if isinstance(message := getattr(error, "message", None), str):
                vars(error)["message"] = _redact_passwords(message)
            raise


app = Typer(
    cls=_CommandGroup,
    help="A two-stage recommender: from an event log to a ranked list for each user.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 100},
)
app.command("demo")(data.run_demo)
app.command()(training.check)
app.command()(training.fit)
app.command(context_settings={"allow_extra_args": True})(recommend.recommend)
app.command("similar")(recommend.list_similar_items)
app.command()(training.evaluate)
app.command()(serve.serve)
app.command()(delete_user.delete_user)
app.command("contract")(contract.check_contract)
app.add_typer(ab.app, name="ab")
app.add_typer(events.app, name="events")
app.add_typer(data.app, name="data")


def main() -> None:
    """Run the command line. Invalid input and OS errors print one line, with exit status 1."""
    atexit.register(gc.freeze)  # the final garbage collection takes 20% of a short command
    for name, value in OPENMP_SPIN_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    try:
        app(prog_name="shortlist")
    except ShortlistError as error:
        _exit_with_error(str(error))
    except OSError as error:
        reason = error.strerror or str(error)
        _exit_with_error(f"{error.filename}: {reason}" if error.filename else reason)
    except MemoryError:
        _exit_with_error("out of memory: use a shorter log, or lower training.most_queries")


def _exit_with_error(message: str) -> None:
    print(f"error: {_redact_passwords(' '.join(message.splitlines()))}", file=sys.stderr)
    sys.exit(1)


def _redact_passwords(message: str) -> str:
    return re.sub(r"(?<=\w\w:/)(/?)[^\s/:]*:\S*(?=@)|(?<=password=)[^&\s]+", r"\1***", message)
