"""Counts TCGA slides by sample type, and excludes normal tissue that has a tumour's label."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from histodap.datasets.listing import Entry, Listing

NORMAL_TISSUE = "normal tissue under a tumour's label (see `keep_normal_slides`)"
_MIN_NORMAL_SHARE = 0.8
"""A class describes normal tissue if at least this share of its slides are normal samples."""
# The vial letter is required and is not X, so that a tile's index or `10x` is no sample type.
_SAMPLE_BARCODE = re.compile(
    r"TCGA[-_.][A-Z0-9]{2}[-_.][A-Z0-9]{4}[-_.](?P<code>[01]\d)[A-WYZ](?![A-Z0-9])"
    r"(?:[-_.]\d\d[A-Z]?[-_.](?P<slide_type>DX|TS|BS|MS))?",
    re.IGNORECASE,
)


class SampleType(NamedTuple):
    is_normal: bool
    preparation: str | None

    def describe(self) -> str:
        tissue = "normal" if self.is_normal else "tumour"
        return f"{tissue} ({self.preparation})" if self.preparation else tissue


def parse_sample_type(entry: Entry) -> SampleType | None:
    """Codes 01 to 09 are tumours, and 10 to 19 normal samples."""
    matches = list(_SAMPLE_BARCODE.finditer(f"{entry.slide or ''}/{entry.path}"))
    if not matches:
        return None
    match = matches[-1]
    preparation = None
    if slide_type := match["slide_type"]:
        preparation = "diagnostic" if slide_type.upper() == "DX" else "frozen"
    return SampleType(int(match["code"]) >= 10, preparation)


def apply_sample_types(listing: Listing, keep_normal_slides: bool) -> Listing:
    """Add a note of the sample types, and exclude the normal slides with a tumour's label."""
    sample_types = {
        entry: sample_type
        for entry in listing.included
        if (sample_type := parse_sample_type(entry))
    }
    if not sample_types:
        return listing
    counts = Counter({entry.path: kind.describe() for entry, kind in sample_types.items()}.values())
    summary = ", ".join(f"{count:,} {description}" for description, count in counts.most_common())
    listing = replace(listing, notes=[*listing.notes, f"TCGA sample types: {summary}"])
    normal_entries = [entry for entry, kind in sample_types.items() if kind.is_normal]
    tumor_entries = [entry for entry, kind in sample_types.items() if not kind.is_normal]
    if keep_normal_slides or not tumor_entries or _has_labels_within_slides(listing.included):
        return listing
    normal_classes = _find_normal_classes(normal_entries, tumor_entries)
    mislabeled = {entry for entry in normal_entries if entry.label not in normal_classes}
    entries = [
        replace(entry, excluded=NORMAL_TISSUE) if entry in mislabeled else entry
        for entry in listing.entries
    ]
    return replace(listing, entries=entries)


def _has_labels_within_slides(entries: Sequence[Entry]) -> bool:
    """Whether some slide has several labels, which then describe its regions or tiles."""
    slide_labels = {(entry.slide or entry.path, entry.label) for entry in entries}
    return len(slide_labels) > len({slide for slide, _ in slide_labels})


def _find_normal_classes(
    normal_entries: Sequence[Entry], tumor_entries: Sequence[Entry]
) -> set[str]:
    """Return the labels that mean normal tissue, as in a study of tumour against normal."""
    normal_counts = Counter(entry.label for entry in normal_entries)
    tumor_counts = Counter(entry.label for entry in tumor_entries)
    donors = defaultdict(set)
    for entry in normal_entries:
        donors[entry.label].add(entry.donor)
    classes = {
        label
        for label, count in normal_counts.items()
        if count >= _MIN_NORMAL_SHARE * (count + tumor_counts[label]) and len(donors[label]) > 1
    }
    # A time or a rare subtype can be limited to normal slides by chance, but covers few of them.
    covered_count = sum(normal_counts[label] for label in classes)
    return classes if 2 * covered_count > len(normal_entries) else set()
