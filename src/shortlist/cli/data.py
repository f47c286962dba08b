"""`shortlist demo` and the `data` commands, which generate or download example datasets."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from shortlist.errors import ShortlistError

DEMO_USER_ID = "user-17"
DEMO_DIRECTORY = Path("shortlist-demo")

app = Typer(help="Generate or download an example dataset.", no_args_is_help=True)


@app.command("synth")
def generate_dataset(
    out: Annotated[Path, Option(help="The directory for events, items and users .parquet.")],
    shape: Annotated[Literal["shop", "hm"], Option(help="The kind of log.")] = "shop",
    scale: Annotated[float, Option(help="A multiplier for the number of users.")] = 1.0,
    seed: Annotated[int, Option(min=0, help="The random seed.")] = 0,
    items: Annotated[
        int | None, Option(help="The item count for hm; by default, 105,000 at scale 1.")
    ] = None,
) -> None:
    """Write a synthetic log. It shows how Shortlist runs, never how accurate it is."""
    from shortlist.data.synthetic import synthetic_shop
    from shortlist.datasets.synthetic_hm import generate_hm_log
    from shortlist.io.writers import write_new_tables

    if shape == "shop" and items is not None:
        raise ShortlistError("--items requires --shape hm: remove --items, or add --shape hm")
    shop = synthetic_shop(scale, seed) if shape == "shop" else generate_hm_log(scale, seed, items)
    write_new_tables(shop._asdict(), out)
    print(f"Wrote a synthetic {shape} log of {shop.events.height:,} events to {out}")


@app.command("download")
def download_dataset(
    name: Annotated[Literal["ml-1m"], Argument(metavar="ml-1m", help="MovieLens-1M.")],
    out: Annotated[Path | None, Option(help="The directory; by default, ml-1m.")] = None,
    url: Annotated[str | None, Option(help="The URL of a mirror, or file:PATH.")] = None,
) -> None:
    """Download a public dataset, write it as Parquet, and print its terms of use."""
    from shortlist.datasets.movielens import download_movielens
    from shortlist.io.writers import write_new_tables

    terms_of_use, tables = download_movielens(url)
    print(terms_of_use)
    write_new_tables(tables, out or Path(name))
    print(f"\nWrote events, items and users .parquet to {out or name}")


def run_demo(
    out: Annotated[Path, Option(help="A directory for the data and model.")] = DEMO_DIRECTORY,
) -> None:
    """Fit a model on a synthetic shop, and show one user's list."""
    from shortlist import fit
    from shortlist.cli.list_io import build_list_frame, print_table
    from shortlist.data.synthetic import synthetic_shop
    from shortlist.io.writers import write_new_tables
    from shortlist.persistence.model_directory import check_destination

    shop, model_directory = synthetic_shop(), out / "model"
    check_destination(model_directory)
    write_new_tables(shop._asdict(), out)
    print("This shop is synthetic: its scores do not indicate accuracy on real logs.\n", flush=True)
    model = fit(*shop, preset="fast")
    model.save(model_directory)
    print(model.summary)

    titles = shop.items["item_id", "title", "category"]
    history = shop.events.filter(user_id=DEMO_USER_ID).tail(5)["timestamp", "item_id"]
    items = build_list_frame(model.recommend(DEMO_USER_ID, 5), model)["rank", "item_id", "score"]
    for heading, rows in (("last bought", history), ("is recommended", items)):
        print(f"\n{DEMO_USER_ID} {heading}:")
        print_table(rows.join(titles, on="item_id", maintain_order="left"))
    print(f"\nNext: shortlist recommend {shlex.quote(str(model_directory))} --user user-42")
