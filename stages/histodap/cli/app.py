"""The application object, and what its commands share."""

from pathlib import Path
from typing import Annotated

import typer

import histodap
from histodap.storage.capsule import Capsule

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich alone would double the start-up time
)
Experiments = Annotated[
    list[str] | None, typer.Argument(metavar="[EXPERIMENT]...", show_default=False)
]


def here() -> Capsule:
    return Capsule.around(Path.cwd())


def _print_version(asked: bool) -> None:
    if asked:
        print(f"histodap {histodap.__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Honest, reproducible MCC and accuracy for deep features in digital pathology."""
