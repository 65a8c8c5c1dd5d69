"""Merges survival times that are split over columns, and refuses those that would bias a study."""

from collections import Counter
from collections.abc import Sequence

from histodap.datasets.columns import Columns, find_heading_index
from histodap.datasets.listing import Entry
from histodap.datasets.missing import missing_words
from histodap.datasets.outcomes import NO_TIME, parse_events
from histodap.errors import HistodapError
from histodap.spec.dataset import TableSource
from histodap.storage.sheets import Sheet
from histodap.tasks.numbers import parse_numbers

MAX_MISSING_RATE_DIFFERENCE = 0.1
"""Between patients with an event and censored ones. A smaller difference is never refused."""
SIGNIFICANCE_LEVEL = 0.01


def merge_time_columns(sheet: Sheet, columns: Columns, source: TableSource) -> None:
    """Fill the missing cells of the `time` role from `source.fallback_times`, in order."""
    for position, name in enumerate(source.fallback_times, 1):
        index = find_heading_index(sheet.header, name)
        heading = sheet.header[index]
        times = _clear_missing_times(columns.by_role["time"], columns.headings["time"], source)
        fallbacks = _clear_missing_times([row[index] for _, row in sheet.rows], heading, source)
        events = parse_events(columns.by_role, columns.headings, source)
        _require_event_time_first(times, fallbacks, events, heading)
        columns.by_role["time"] = [
            time or fallback for time, fallback in zip(times, fallbacks, strict=True)
        ]
        columns.headings[f"time, fallback {position}"] = heading
        columns.unused.pop(heading, None)


def _clear_missing_times(cells: Sequence[str], heading: str, source: TableSource) -> list[str]:
    missing = missing_words(cells, "covariate", source)
    # Validated per column, so that an error names the column that holds the value.
    parse_numbers(set(cells) - missing, f"the time, {heading!r},")
    return ["" if cell in missing else cell for cell in cells]


def _require_event_time_first(
    times: Sequence[str], fallbacks: Sequence[str], events: Sequence[bool | None], heading: str
) -> None:
    """Refuse an order in which an earlier follow-up visit would replace the time of the event."""
    filled_counts = Counter(event for event, cell in zip(events, fallbacks, strict=True) if cell)
    is_event_time = (
        False in events
        and filled_counts[True] > 0.5 * events.count(True)
        and filled_counts[False] <= 0.05 * events.count(False)  # allows for errors of entry
    )
    replaced_count = sum(
        bool(event and time and fallback) and time != fallback
        for time, fallback, event in zip(times, fallbacks, events, strict=True)
    )
    if is_event_time and replaced_count:
        raise HistodapError(
            f"{heading!r} is filled for patients with an event, so it is the event's time, "
            f"but in {replaced_count:,} rows an earlier time column has another value. Give "
            f"`--time {heading}` first (`columns: {{time: COLUMN}}` in the dataset's source)"
        )


def require_unbiased_missing_times(
    entries: Sequence[Entry], columns: Columns, source: TableSource
) -> None:
    """Refuse times whose absence depends on the event status, by Fisher's exact test.

    `entries` has one item per row of `columns`.
    """
    if not any(entry.excluded == NO_TIME for entry in entries):
        return
    events = parse_events(columns.by_role, columns.headings, source)
    patients = {
        entry.donor or entry.path: (has_event, entry.excluded == NO_TIME)
        for entry, has_event in zip(entries, events, strict=True)
        if entry.excluded in (None, NO_TIME)
    }
    counts = Counter(patients.values())
    event_count = counts[True, True] + counts[True, False]
    censored_count = counts[False, True] + counts[False, False]
    if not event_count or not censored_count:
        return
    difference = counts[True, True] / event_count - counts[False, True] / censored_count
    if abs(difference) <= MAX_MISSING_RATE_DIFFERENCE:
        return
    from scipy.stats import fisher_exact

    table = [[counts[event, True], counts[event, False]] for event in (True, False)]
    if fisher_exact(table).pvalue < SIGNIFICANCE_LEVEL:
        raise HistodapError(
            f"the time, {columns.headings['time']!r}, is missing for {counts[True, True]:,} of "
            f"{event_count:,} patients with an event and {counts[False, True]:,} of "
            f"{censored_count:,} censored patients, so excluding them would bias the study. If "
            "their time is in another column, name both, as in `init --time days_to_death --time "
            "days_to_last_follow_up` (`fallback_times` in the dataset's source). To exclude them "
            "regardless, delete their rows"
        )
