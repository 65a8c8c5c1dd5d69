"""The files of a dataset and what is known about each, before any is opened."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PurePosixPath

from histodap.datasets.area import Area
from histodap.datasets.dicom import is_dicom, series_files
from histodap.datasets.normalize import normalize_name, usual_spelling
from histodap.errors import HistodapError, format_list, raise_if_any
from histodap.spec.dataset import Content
from histodap.storage.checksums import cached_digests

MAX_FILES = 2_000_000
SLIDE_SUFFIXES = {".svs", ".ndpi", ".mrxs", ".scn", ".vms", ".vmu", ".bif", ".svslide", ".dcm"}
SLIDE_SUFFIXES |= {".czi", ".avs", ".dicom", ".qptiff"}
TILE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", ".jp2"}
TIFF_SUFFIXES = {".tif", ".tiff"}
FEATURE_SUFFIXES = {".h5", ".hdf5", ".pt", ".npy", ".npz"}
KNOWN_SUFFIXES = SLIDE_SUFFIXES | TILE_SUFFIXES | TIFF_SUFFIXES | FEATURE_SUFFIXES
_FILES_TO_LOOK_AT = 25
Checksums = list[dict[str, str]]
"""For each entry, the SHA-256 of each of its files by name; empty if it is missing."""


@dataclass(frozen=True)
class Entry:
    path: str
    """With forward slashes, relative to the listing's root unless absolute."""
    label: str
    place: str = field(default="", compare=False)
    """Where the user wrote it, for messages."""
    name: str = ""
    """The shortest tail of the path that is unique, so that reports hold no local folders."""
    slide: str | None = None
    donor: str | None = None
    site: str | None = None
    mpp: float | None = None
    split: str | None = None
    fold: str | None = None
    origin: str | None = None
    level0_scale: float = 1.0
    """Above 1 when the finest levels of the slide were not downloaded."""
    covariates: str | None = None
    """The patient's other columns, as JSON."""
    excluded: str | None = None
    """Why the file takes no part, such as a missing label. It is then never opened."""
    scanner: str | None = None
    area: str | None = None
    """The part of the slide to cut, as `Area.as_text` gives it."""

    @property
    def region(self) -> str:
        return Area.of(self.area).name if self.area else ""


@dataclass(frozen=True)
class Listing:
    root: Path
    entries: Sequence[Entry]
    content: Content
    notes: Sequence[str] = ()
    """How the source was read: each column's role, and what was ignored."""
    guesses: str = ""
    """The columns whose role was guessed, to add to an error about the study."""
    without_slides: int = 0
    """Patients of the clinical table who have no file."""

    def checksums(self, cache: Path) -> Checksums:
        paths = [self.root / entry.path for entry in self.entries]
        parts = [
            files if files[0].is_file() and not entry.excluded else []
            for entry, files in zip(self.entries, files_of(paths), strict=True)
        ]
        found = cached_digests((file for files in parts for file in files), cache)
        return [{file.name: found[file] for file in files} for files in parts]

    def describe(self) -> list[str]:
        return [*self.notes, *self.describe_exclusions()]

    def describe_exclusions(self) -> list[str]:
        reasons = Counter(entry.excluded for entry in self.entries if entry.excluded)
        left_out = [f"left out: {count:,} with {reason}" for reason, count in reasons.items()]
        if self.without_slides:
            left_out.append(f"left out: {self.without_slides:,} patients with no file")
        return left_out

    @property
    def included(self) -> list[Entry]:
        return [entry for entry in self.entries if not entry.excluded]


def make_listing(
    root: Path, entries: Sequence[Entry], content: Content | None, origin: str
) -> Listing:
    """Name the entries, settle their spelling and refuse those that contradict each other."""
    if not entries:
        raise HistodapError(f"{origin} lists no slides, tiles or feature files")
    if all(entry.excluded for entry in entries):
        raise HistodapError(f"every row is left out, the first for {entries[0].excluded}")
    raise_if_any(f"{origin} contradicts itself", _contradictions(entries))
    content = content or content_of(root, entries)
    if content == "slides":
        entries = _one_per_slide(root, entries, origin)
    paths = list(dict.fromkeys(entry.path for entry in entries))
    names = dict(zip(paths, shortest_names(paths), strict=True))
    stems = Counter(map(stem_of, names.values()))
    labels = usual_spelling([entry.label for entry in entries])
    sites = usual_spelling([entry.site for entry in entries if entry.site])
    named = []
    for entry in entries:
        name = names[entry.path]
        own_slide = stem_of(name) if stems[stem_of(name)] == 1 else name
        named.append(
            replace(
                entry,
                name=f"{name}#{entry.region}" if entry.region else name,
                label=labels[entry.label],
                site=entry.site and sites[entry.site],
                slide=entry.slide or (None if content == "tiles" else own_slide),
            )
        )
    return Listing(root, sorted(named, key=lambda entry: entry.name), content)


def _one_per_slide(root: Path, entries: Sequence[Entry], origin: str) -> list[Entry]:
    """A slide that is listed by several of its files is listed once, by the first."""
    entries = sorted(entries, key=lambda entry: entry.path)
    first: dict[tuple[frozenset[Path], str], Entry] = {}
    problems = []
    for entry, files in zip(entries, files_of([root / e.path for e in entries]), strict=True):
        kept = first.setdefault((frozenset(files), entry.region), entry)
        if replace(entry, path=kept.path, slide=kept.slide) != kept:
            problems.append(f"{kept.place} and {entry.place} are one slide, and differ")
    raise_if_any(f"{origin} contradicts itself", problems)
    return list(first.values())


def stem_of(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if f".{suffix.lower()}" in KNOWN_SUFFIXES else name


def shortest_names(paths: Sequence[str]) -> list[str]:
    parts = [path.split("/") for path in paths]
    names = dict(enumerate(paths))
    pending = set(names)
    for depth in range(1, max(map(len, parts)) + 1):
        tails = {at: "/".join(parts[at][-depth:]) for at in pending}
        counts = Counter(tails.values())
        unique = {at: tail for at, tail in tails.items() if counts[tail] == 1}
        names |= unique
        pending -= unique.keys()
    return list(names.values())


def _contradictions(entries: Sequence[Entry]) -> list[str]:
    problems = []
    first_listed: dict[tuple[str, str], Entry] = {}
    donors_of: dict[str, dict[str | None, str]] = defaultdict(dict)
    spellings: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for entry in entries:
        first = first_listed.setdefault((entry.path, entry.region), entry)
        if first is not entry:
            problems.append(f"{entry.path} is listed twice: {first.place} and {entry.place}")
        if entry.slide:
            donors_of[entry.slide].setdefault(entry.donor, entry.place)
        for column in ("label", "slide", "donor", "site", "fold"):
            if value := getattr(entry, column):
                # Labels and sites that differ only in case are merged; nothing else is.
                spelling = normalize_name(value) if column in ("label", "site") else value
                spellings[column, _loosely(value)].setdefault(spelling, entry.place)
    for slide, donors in donors_of.items():
        if len(donors) > 1:
            problems.append(f"slide {slide!r} is under several donors: {_with_places(donors)}")
    for (column, _), places in spellings.items():
        if len(places) > 1:
            problems.append(f"one {column} or several? Spell them alike: {_with_places(places)}")
    return problems


@lru_cache(maxsize=4096)
def _loosely(text: str) -> str:
    """Without a stray full stop, or the `.0` that a spreadsheet adds to a whole number."""
    return re.sub(r"^(\d+)\.0$", r"\1", normalize_name(text)).rstrip(".")


def _with_places(places: dict[str, str] | dict[str | None, str]) -> str:
    return format_list(f"{value!r} ({place})" for value, place in places.items())


def content_of(root: Path, entries: Sequence[Entry]) -> Content:
    included = sorted((entry for entry in entries if not entry.excluded), key=lambda e: e.path)
    step = max(1, len(included) // _FILES_TO_LOOK_AT)
    votes = Counter(kind_of(root / entry.path, entry.mpp) for entry in included[::step])
    kinds: tuple[Content, ...] = ("slides", "features", "tiles")
    return max(kinds, key=lambda kind: votes[kind])


def kind_of(path: Path, stated_mpp: float | None = None) -> Content | None:
    suffix = path.suffix.lower()
    if suffix in TIFF_SUFFIXES and path.is_file():
        from openslide import OpenSlide

        if OpenSlide.detect_format(path):
            return "slides"
    if suffix in FEATURE_SUFFIXES:
        return "features"
    if suffix in TILE_SUFFIXES or (suffix in TIFF_SUFFIXES and path.is_file()):
        from histodap.datasets.flat_images import is_scan

        return "slides" if is_scan(path, stated_mpp) else "tiles"
    return "slides" if suffix in SLIDE_SUFFIXES or is_dicom(path) else None


def is_litter(relative: str) -> bool:
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(relative).parts)


def files_of(paths: Sequence[Path]) -> list[list[Path]]:
    """For each path, every file that its slide is made of, starting with that one."""
    other_formats = KNOWN_SUFFIXES - {".dcm", ".dicom"}
    series = series_files(p for p in paths if p.suffix.lower() not in other_formats and is_dicom(p))
    return [_with_companions(path, series.get(path)) for path in paths]


def _with_companions(path: Path, series: list[Path] | None) -> list[Path]:
    others: Iterable[Path]
    match path.suffix.lower():
        case ".mrxs":
            others = path.with_suffix("").glob("*")
        case ".vms" | ".vmu":
            others = (file for file in path.parent.glob("*") if file.name.startswith(path.stem))
        case _:
            others = series or ()
    return [path, *sorted(f for f in others if f != path and f.is_file() and not is_litter(f.name))]
