"""The `nearkin recommend` command."""

__lazy_modules__ = [
    "nearkin.estimators.recommender",
    "nearkin.storage",
    "nearkin.tables.readers",
    "nearkin.tasks.recommend",
]

from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.files import open_csv_writer
from nearkin.cli.options import CsvOutputOption, IgnoreOption, add_reader_options
from nearkin.cli.output import print_message
from nearkin.cli.paths import check_paths, is_standard_output
from nearkin.core.progress import show_progress
from nearkin.estimators.recommender import Recommender
from nearkin.storage import load, save
from nearkin.tables.readers import is_model_file, read_table
from nearkin.tables.source import Source
from nearkin.tasks.recommend import find_similar_items, fit_recommender, recommend_items


@add_reader_options
def run_recommend(
    source: Source,
    users: Annotated[
        list[str] | None,
        typer.Option("--for", metavar="USER", help="May be repeated. Default: all users."),
    ] = None,
    liked: Annotated[
        list[str] | None,
        typer.Option(metavar="ITEM", help="An item that a new user likes. May be repeated."),
    ] = None,
    similar_to: Annotated[
        str | None, typer.Option(metavar="ITEM", help="List items similar to this one instead.")
    ] = None,
    top: Annotated[int, typer.Option("--top", "-n", min=1, help="Items for each user.")] = 10,
    user: Annotated[str | None, typer.Option(metavar="COLUMN", help="The user ids.")] = None,
    item: Annotated[str | None, typer.Option(metavar="COLUMN", help="The item ids.")] = None,
    value: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The ratings or counts. Default: any rating column."),
    ] = None,
    ignore: IgnoreOption = None,
    output: CsvOutputOption = None,
    model_path: Annotated[
        Path | None,
        typer.Option("--save", metavar="MODEL", help="Save the model, to pass later as TABLE."),
    ] = None,
) -> None:
    """Recommend items, with reasons, from user-item interactions.

    \b
    Examples:
      nearkin recommend ratings.csv --user person --item film --value stars --for ann
      nearkin recommend orders.csv --liked tea --liked scone
    """
    check_paths([source], [output, model_path])
    if similar_to is not None and (users or liked):
        raise ValueError("--similar-to cannot be combined with --for or --liked.")
    with (
        show_progress("Recommending", is_standard_output(output)) as set_progress,
        open_csv_writer(output) as writer,
    ):
        if is_model_file(source):
            if user or item or value or ignore:
                raise ValueError(
                    f"{source.name} is a model, so it has no columns for --user, --item, --value "
                    "or --ignore. Omit them, or pass a table."
                )
            model = _load_recommender(source)
        else:
            table = read_table(source)
            model = fit_recommender(table, user=user, item=item, value=value, ignore=ignore or ())
        if model_path:
            save(model, model_path)
        if similar_to is not None:
            writer.write_batch(find_similar_items(model, similar_to, top=top))
            return
        recommendations = recommend_items(model, users or (), liked=liked or (), top=top)
        for user_id in recommendations.unknown_users:
            print_message(f'Note: "{user_id}" has no history, and gets popular items.')
        for item_id in recommendations.unknown_items:
            print_message(f'Note: "{item_id}" is not in the table, so it has no effect.')
        for batch_number, batch in enumerate(recommendations.batches, start=1):
            writer.write_batch(batch)
            set_progress(batch_number / recommendations.batch_count)


def _load_recommender(source: Source) -> Recommender:
    model = load(source.path)
    if not isinstance(model, Recommender):
        raise ValueError(
            f"{source.name} holds a {type(model).__name__}, not a Recommender. Pass a table of "
            "interactions, or a model from --save."
        )
    return model
