"""`shortlist recommend` and `similar`, with their filter and post-processing options."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from shortlist.cli import options
from shortlist.errors import ShortlistError

KAGGLE_LIST_LENGTH = 12

_OPERATORS = {"=": "any_of", "!=": "none_of", "<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}


def parse_controls(
    *,
    exclude: Annotated[
        list[str] | None, Option(metavar="ID", help="An item to exclude. Repeatable.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="ID", help="Restrict the list to this item. Repeatable.")
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(help="A filter: brand=acme, brand!=acme or 'price<=20'. Repeat = for more values."),
    ] = None,
    diversity: Annotated[float, Option(help="From 0 (score only) to 1 (diversity only).")] = 0,
    cap: Annotated[
        list[str] | None, Option(help="A limit per value: brand=2 allows two items of each brand.")
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Add an explanation to each item.")] = False,
) -> dict[str, Any]:
    """Convert the filter and post-processing options to arguments of `Recommender.recommend`.

    The help text of each parameter documents it. None means that the option was omitted.
    """
    conditions: dict[str, dict[str, Any]] = {}
    for text in where or ():
        if not (match := re.fullmatch(r"(.+?)\s*(!=|<=|>=|=|<|>)\s*(.+)", text)):
            raise ShortlistError(f"--where {text!r}: write it like brand=acme or 'price<=20'")
        column, symbol, value = match.groups()
        condition, operator = conditions.setdefault(column, {}), _OPERATORS[symbol]
        is_list = operator.endswith("_of")
        condition[operator] = [*condition.get(operator, ()), value] if is_list else value
    caps = {}
    for text in cap or ():
        if not (match := re.fullmatch(r"(.+)=(\d+)", text)):
            raise ShortlistError(f"--cap {text!r}: write it like brand=2")
        caps[match[1]] = match[2]
    return {
        "exclude": exclude,
        "only": only or None,
        "where": conditions,
        "diversity": diversity,
        "cap": caps,
        "explain": explain,
    }


@options.expand_options("controls", parse_controls)
def recommend(
    context: Context,
    model: options.Model,
    user: Annotated[str | None, Option(metavar="ID", help="One user.")] = None,
    history: Annotated[
        list[str] | None,
        Option(metavar="ID...", help="Item ids, oldest first. With --user, newer events."),
    ] = None,
    user_table: Annotated[
        str | None, Option("--for", metavar="TABLE", help="A table with a user_id column.")
    ] = None,
    all_users: Annotated[bool, Option("--all", help="All users in the log or user table.")] = False,
    k: Annotated[int | None, Option("-k", help="The list length: 10, or 12 for Kaggle.")] = None,
    out: Annotated[Path | None, Option(help="A .parquet, .csv or .jsonl file to write.")] = None,
    output_format: Annotated[
        Literal["rows", "kaggle"],
        Option("--format", help="One row per item, or Kaggle's customer_id,prediction."),
    ] = "rows",
    titles: options.Titles = None,
    encoding: options.Encoding = None,
    threads: options.Threads = None,
    ray: options.Ray = None,
    *,
    controls: dict[str, Any],
    catalog: options.Catalog = None,
    plugins: options.Plugins = None,
) -> None:
    """Recommend items for a user, a history, a table of users or all users."""
    history, is_kaggle = history or [], output_format == "kaggle"
    if context.args and len(history) != 1:
        raise ShortlistError(f"unexpected {context.args[0]!r}: put item ids after one --history")
    is_single_list = user is not None or bool(history)
    if is_single_list + (user_table is not None) + all_users != 1:
        raise ShortlistError("specify the users with one of --user, --history, --for, --all")
    if k is None:
        k = KAGGLE_LIST_LENGTH if is_kaggle else 10
    if is_kaggle and (is_single_list or controls["explain"] or titles or k > KAGGLE_LIST_LENGTH):
        raise ShortlistError(
            f"Kaggle's format has up to {KAGGLE_LIST_LENGTH} ids per user and no other columns: "
            "use it with --all or --for, and without --explain or --titles"
        )

    from shortlist.cli import list_io
    from shortlist.io.writers import check_table_output

    if out:
        check_table_output(out, [user_table, catalog, model])
    recommender = list_io.load_model(model, catalog, threads)
    if is_single_list:
        items = recommender.recommend(user, k, history=history + context.args, **controls)
        fallback_note = "No known events, so this is the list for a new user"
        list_io.write_single_list(items, recommender, fallback_note, titles, user, out)
        return
    if user_table is None:
        user_ids = recommender.user_ids
    else:
        user_ids = list_io.read_user_ids(user_table, encoding, recommender)
    frames = recommender.recommend_batches(user_ids, k, progress=True, ray=ray, **controls)
    known_ids = recommender.pipeline.schema.items
    list_io.report_unknown_items([item for item in controls["only"] or () if item not in known_ids])
    if is_kaggle:
        frames = list_io.convert_to_kaggle_format(frames, user_ids)
    list_io.write_lists(list_io.add_titles(frames, recommender) if titles else frames, out)


@options.expand_options("controls", parse_controls)
def list_similar_items(
    model: options.Model,
    item: Annotated[str, Argument(help="An item id.")],
    k: options.ListLength = 10,
    *,
    controls: dict[str, Any],
    catalog: options.Catalog = None,
    plugins: options.Plugins = None,
    titles: options.Titles = None,
) -> None:
    """List the items that are most similar to one item."""
    from shortlist.cli import list_io

    recommender = list_io.load_model(model, catalog)
    items = recommender.similar(item, k, **controls)
    fallback_note = "No similar items are known, so these are the most popular items"
    list_io.write_single_list(items, recommender, fallback_note, titles)
