"""Turns a table's columns of time and status into labels."""

import re
from collections.abc import Mapping, Sequence

from histodap.datasets.columns import heading_key
from histodap.datasets.ids import whole_number
from histodap.datasets.missing import missing_words
from histodap.datasets.normalize import normalize_name
from histodap.errors import HistodapError, format_list
from histodap.spec.dataset import TableSource
from histodap.tasks.numbers import parse_numbers
from histodap.tasks.survival import survival_label

NO_TIME = "no time"
_YES, _NO = {"1", "true", "yes", "y"}, {"0", "false", "no", "n"}
_NAMES_THE_OPPOSITE = {
    "event": re.compile(r"cens"),
    "censored": re.compile(r"^(?!.*cens).*(event|dead|death|died|deceased|^os$|^dss$|^pf[is]$)"),
}


def survival_labels(
    columns: Mapping[str, Sequence[str]], headings: Mapping[str, str], source: TableSource
) -> tuple[list[str], list[str | None]]:
    """Each row's label, and why it has none."""
    times = columns["time"]
    no_time = missing_words(times, "covariate", source)
    numbers = parse_numbers(set(times) - no_time, f"the time, {headings['time']!r},")
    labels, reasons = [], list[str | None]()
    for time, has_event in zip(times, parse_events(columns, headings, source), strict=True):
        reason = NO_TIME if time in no_time else "no event status" if has_event is None else None
        reasons.append(reason or ("a negative time" if numbers[time] < 0 else None))
        labels.append("" if reasons[-1] else survival_label(abs(numbers[time]), bool(has_event)))
    return labels, reasons


def parse_events(
    columns: Mapping[str, Sequence[str]], headings: Mapping[str, str], source: TableSource
) -> list[bool | None]:
    """Return whether each row has an event, or None if its status is missing."""
    role = source.label_columns[1]
    flags = columns[role]
    missing = missing_words(flags, "covariate", source)
    is_true = _truth(set(flags) - missing, role, headings[role], source)
    return [None if flag in missing else is_true[flag] == (role == "event") for flag in flags]


def _truth(cells: set[str], role: str, heading: str, source: TableSource) -> dict[str, bool]:
    words = {cell: whole_number(normalize_name(cell).replace(",", ".")) for cell in cells}
    found, stated = set(words.values()), set(map(normalize_name, source.true_values))
    how = f'`--{role} "{heading}=WORD"` (`true_values` in a dataset\'s source)'
    if stated:
        if not stated & found or len(found - stated) > 1:
            raise HistodapError(
                f"{heading!r} holds {format_list(sorted(map(repr, cells)), 10)}; all but one must "
                f"be named as true, separated by commas, or as missing"
            )
        return {cell: word in stated for cell, word in words.items()}
    if not found <= _YES | _NO:
        raise HistodapError(
            f"{heading!r} holds {format_list(sorted(map(repr, cells)), 10)}; say which means "
            f"{'an event' if role == 'event' else 'censored'} with {how}"
        )
    if _NAMES_THE_OPPOSITE[role].search(heading_key(heading)):
        other = "censored" if role == "event" else "event"
        raise HistodapError(
            f"{heading!r} is given as `{role}`, and its name suggests the opposite, which would "
            f"invert the study. Use `--{other}`, or confirm it with {how.replace('WORD', '1')}"
        )
    return {cell: word in _YES for cell, word in words.items()}


def describe_events(labels: Mapping[str, str]) -> str:
    """`labels` is by patient."""
    events = sum(not label.endswith("+") for label in labels.values())
    return f"events: {events:,} of {len(labels):,} patients; {len(labels) - events:,} are censored"
