"""The `nearkin export` command."""

__lazy_modules__ = [
    "nearkin.export",
    "nearkin.search.algorithms",
    "nearkin.storage",
    "nearkin.tasks.media_models",
    "nearkin.tasks.model",
]

from pathlib import Path
from typing import Annotated, Literal

import typer

from nearkin.cli.options import JsonOption, ModelArgument, add_device_option
from nearkin.cli.output import print_summary
from nearkin.cli.paths import check_paths
from nearkin.core.progress import show_progress
from nearkin.export import export_c
from nearkin.search.algorithms import Tree
from nearkin.storage import load
from nearkin.tasks.media_models import is_media_model
from nearkin.tasks.model import as_table_model


@add_device_option
def run_export(
    model_path: ModelArgument,
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="Write the C files here.")
    ],
    name: Annotated[
        str, typer.Option("--name", metavar="NAME", help="The prefix of files and functions.")
    ] = "model",
    max_bytes: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The size limit of the model's data.")
    ] = None,
    validation: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Measure the agreement on these rows.")
    ] = None,
    number_type: Annotated[
        Literal["auto", "uint8", "uint16", "float32"],
        typer.Option(help="The C type of the stored samples."),
    ] = "auto",
    tree: Annotated[
        Literal["kd", "ball"] | None, typer.Option(help="Search a tree, for few features.")
    ] = None,
    alpha: Annotated[
        float, typer.Option(metavar="A", min=1, help="Above 1, prune the tree: faster, not exact.")
    ] = 1.0,
    samples: Annotated[
        Literal["flash", "file"], typer.Option(help="Where the samples are stored.")
    ] = "flash",
    as_json: JsonOption = False,
) -> None:
    """Export a model as C for a microcontroller.

    \b
    Example:
      nearkin export gestures.nearkin -o firmware --name gesture --max-bytes 2048
    """
    check_paths([model_path, validation])
    with show_progress("Exporting"):
        model = load(model_path)
        if is_media_model(model):
            raise ValueError(
                f"{model_path} cannot be exported to C: it is a model of images or videos, whose "
                "pretrained encoder needs PyTorch. Use `nearkin predict` with it."
            )
        result = export_c(
            as_table_model(model),
            output_directory,
            name,
            validation=validation,
            max_bytes=max_bytes,
            number_type=number_type,
            tree=Tree(alpha, tree or "kd") if tree or alpha != 1 else None,
            samples=samples,
            verbose=False,
        )
    print_summary({**vars(result), "files": [path.name for path in result.files]}, as_json)
