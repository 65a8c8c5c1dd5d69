"""Options that `init` and `audit` share."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option
from typer.core import TyperCommand

from histodap.errors import HistodapError


class StrictCommand(TyperCommand):
    """Refuses a repeated single-value option, of which Typer would keep only the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parameters).items():
            if count > 1 and not parameter.multiple and not getattr(parameter, "is_flag", False):
                raise HistodapError(
                    f"{parameter.opts[0]} was given {count} times, and takes one value"
                )
        return super().parse_args(ctx, args)


def _column(meaning: str) -> Any:
    return Option(metavar="COLUMN", help=meaning)


Label = Annotated[str | None, _column("What to predict.")]
Donor = Annotated[
    str | None, _column("The patient; `none` if no patient has two slides, or else `unknown`.")
]
Site = Annotated[str | None, _column("The hospital, or `none`.")]
Sites = Annotated[Path | None, Option(metavar="FILE", help="The hospital of each site code.")]
TaskName = Annotated[
    Literal["classification", "regression", "survival"] | None, Option(help="What the label is.")
]
Time = Annotated[str | None, _column("The time to the event, or to the end of follow-up.")]
Times = Annotated[
    list[str] | None,
    _column("The time to the event or end of follow-up. If repeated, the first with a value."),
]
Event = Annotated[str | None, _column("1 for an event; or COLUMN=WORD, such as status=Dead.")]
Censored = Annotated[str | None, _column("The opposite: 1 for a patient without an event.")]
Missing = Annotated[
    list[str] | None, Option(metavar="WORD", help="A word that stands for a missing value.")
]
NotMissing = Annotated[
    list[str] | None, Option(metavar="WORD", help="A word that only looks like one.")
]


def status_options(event: str | None, censored: str | None) -> tuple[dict[str, str], list[str]]:
    """The headings by role, and the words after `=`."""
    stated = {
        role: own.partition("=") for role, own in given(event=event, censored=censored).items()
    }
    words = [word.strip() for own in stated.values() for word in own[2].split(",") if word.strip()]
    return {role: own[0] for role, own in stated.items()}, words


def given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value not in (None, [])}
