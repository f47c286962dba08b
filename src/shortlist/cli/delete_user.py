"""The `delete-user` command."""

from typing import Annotated

from typer import Option

from shortlist.cli import options
from shortlist.cli.output import print_stdout


def delete_user(
    model: options.Model,
    user: Annotated[list[str], Option(metavar="ID", help="A user to erase. Repeatable.")],
    plugins: options.Plugins = None,
) -> None:
    """Erase users from a model directory, without refitting."""
    from shortlist.recommender.model import load

    original = load(model)
    erased = original.without_users(user)
    if erased is not original:
        erased.save(model)
    erased_count = len(original.user_ids) - len(erased.user_ids)
    print_stdout(f"Erased {erased_count:,} of {len(set(user)):,} users from {model}")
