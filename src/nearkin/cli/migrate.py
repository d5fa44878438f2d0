"""The `nearkin migrate` command."""

__lazy_modules__ = ["nearkin.storage.pickle_migration"]

from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.paths import check_paths
from nearkin.storage.pickle_migration import migrate_pickle


def run_migrate(
    source: Annotated[
        Path, typer.Argument(metavar="PICKLE", help="A file of pickle.dump or joblib.dump.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The pickle to write.")],
) -> None:
    """Rewrite a pickle of nearkin 0.1.0 for this release.

    Reading a pickle runs code, so migrate only files that you trust. Model files need no migration.

    \b
    Example:
      nearkin migrate old.pickle -o new.pickle
    """
    check_paths([source], [output])
    migrate_pickle(source, output)
