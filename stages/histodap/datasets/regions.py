"""Gives entries the parts of their slides to cut: boxes, annotations and masks."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from histodap.datasets.annotation_files import find_annotation_files, read_annotations
from histodap.datasets.annotations import Annotation, Offset, read_bounds_offset, subtract_offset
from histodap.datasets.area import Area, Polygon, box_of
from histodap.datasets.ids import companions, id_key
from histodap.datasets.ignored_regions import find_ignored_polygons, is_ignored
from histodap.datasets.listing import Entry, stem_of
from histodap.datasets.normalize import normalize_name
from histodap.errors import HistodapError, format_list, raise_if_any, suggest
from histodap.storage.checksums import file_digest
from histodap.storage.files import display_path

MAX_REGIONS = 2000
UNCLASSIFIED_NAME = "annotated"


@dataclass(frozen=True)
class AreaSources:
    annotations: Path | None = None
    region_classes: Sequence[str] = ()
    masks: Path | None = None
    mask_values: Sequence[int] = ()
    requires_every_class: bool = True
    """Whether each of `region_classes` must occur on some slide."""
    allows_several_classes: bool = False
    """Whether a labelled slide may have several classes that `region_classes` does not list."""


def assign_areas(entries: Sequence[Entry], root: Path, sources: AreaSources) -> list[Entry]:
    """For training and for prediction. `entries` have their boxes, and paths relative to `root`."""
    get_offset = cache(lambda path: read_bounds_offset(root / path))
    entries = [_translate_box(entry, get_offset) for entry in entries]
    if sources.annotations:
        entries = with_annotations(entries, sources.annotations, sources, get_offset)
    entries = without_overlap(entries)
    if sources.masks:
        return with_masks(entries, sources.masks, root, sources.mask_values)
    if sources.mask_values:
        raise HistodapError("`--mask-value` (`mask_values`) needs `--masks` (`masks`)")
    return entries


def _translate_box(entry: Entry, get_offset: Callable[[str], Offset]) -> Entry:
    """A box counts from the corner of level 0, and an `Area` from that of the slide's bounds."""
    area = Area.of(entry.area)
    if entry.excluded or not area.inside:
        return entry
    inside = subtract_offset(area.inside, get_offset(entry.path))
    return replace(entry, area=replace(area, inside=inside).as_text())


def _translate_annotations(annotations: list[Annotation], offset: Offset) -> list[Annotation]:
    if any(offset) and any(annotation.origin is None for annotation in annotations):
        raise HistodapError(
            f"the slide's scanned bounds start at {offset}, and the file does not show where its "
            "coordinates start. Add `origin` to its top-level object or element: `slide` for the "
            "corner of level 0, or `bounds` for the corner of the bounds, as in QuPath"
        )
    return [
        replace(annotation, polygons=subtract_offset(annotation.polygons, offset))
        if annotation.origin == "slide"
        else annotation
        for annotation in annotations
    ]


def box_area(cells: Sequence[str], name: str) -> Area:
    """From a row's x, y, width and height."""
    try:
        x, y, width, height = (float(cell.replace(",", ".")) for cell in cells)
    except ValueError:
        x = y = width = height = np.nan
    if not (np.isfinite([x, y, width, height]).all() and width > 0 and height > 0):
        raise HistodapError(f"the box is {format_list(map(repr, cells))}; expected pixels")
    ring = [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]
    return Area(name or f"{x:.0f},{y:.0f}", [[ring]])


def with_annotations(
    entries: Sequence[Entry],
    directory: Path,
    sources: AreaSources,
    get_offset: Callable[[str], Offset],
) -> list[Entry]:
    """A row that names a region gets it. Any other gets one for each class and donor."""
    files = find_annotation_files(directory)
    annotations_by_file: dict[Path, list[Annotation]] = {}
    selected = []
    problems = []
    for entry in entries:
        if entry.excluded:
            selected.append(entry)
        elif not (file := files.get(id_key(entry.path))):
            selected.append(replace(entry, excluded="no file of annotations"))
        else:
            if file not in annotations_by_file:
                annotations_by_file[file] = read_annotations(file)
            try:
                annotations = annotations_by_file[file]
                if any(annotation.origin != "bounds" for annotation in annotations):
                    annotations = _translate_annotations(annotations, get_offset(entry.path))
                regions = list(_create_regions(entry, annotations, sources))
                selected += regions or [replace(entry, excluded="no annotation")]
            except HistodapError as error:
                problems.append(f"{display_path(file)}, for {entry.place}: {error}")
    raise_if_any("the annotations cannot be used", problems)
    known = {annotation.label for group in annotations_by_file.values() for annotation in group}
    for name in sources.region_classes if sources.requires_every_class else ():
        if normalize_name(name) not in map(normalize_name, known):
            raise HistodapError(f"no annotation has the class {name!r}; {suggest(name, known)}")
    return selected


def _create_regions(
    entry: Entry, annotations: list[Annotation], sources: AreaSources
) -> Iterator[Entry]:
    classes = set(map(normalize_name, sources.region_classes))
    region_name = normalize_name(entry.region)
    chosen_names = {*classes, region_name}
    candidates = [
        annotation
        for annotation in annotations
        if not is_ignored(annotation, chosen_names)
        and (not classes or normalize_name(annotation.label) in classes)
    ]
    groups = defaultdict[tuple[str, str], list[Polygon]](list)
    for annotation in candidates:
        if not region_name or region_name in map(
            normalize_name, (annotation.name, annotation.label)
        ):
            groups[annotation.label, annotation.donor] += annotation.polygons
    if entry.region and not groups:
        names = {annotation.name or annotation.label for annotation in candidates}
        raise HistodapError(f"no region {entry.region!r}; {suggest(entry.region, names)}")
    labels = {label for label, _ in groups}
    is_ambiguous = entry.region or not (classes or sources.allows_several_classes)
    if entry.label and len(labels) > 1 and is_ambiguous:
        raise HistodapError(
            f"the slide takes one label, and its annotations have the classes "
            f"{format_list(sorted(map(repr, labels)))}. Choose with `--region-class` "
            "(`region_classes`), or use `init --label none` to learn those classes"
        )
    for (label, donor), polygons in groups.items():
        name = " ".join(filter(None, (entry.region or label or UNCLASSIFIED_NAME, donor)))
        ignored = find_ignored_polygons(polygons, label, annotations, classes, chosen_names)
        label = entry.label or ("" if label.endswith("*") else label)
        yield replace(
            entry,
            label=label,
            donor=(entry.region and entry.donor) or donor or entry.donor,
            area=Area(name, polygons, ignored=ignored).as_text(),
            excluded=None if label else "no class",
        )


def without_overlap(entries: Sequence[Entry]) -> list[Entry]:
    """Of outlines that overlap, the smaller has the tissue. In an array, a donor is a slide."""
    settled, by_path = list(entries), defaultdict(list)
    for at, entry in enumerate(entries):
        if entry.area and Area.of(entry.area).inside:
            by_path[entry.path].append(at)
    for path, places in by_path.items():
        if len(places) > MAX_REGIONS:
            raise HistodapError(f"{path}: more than {MAX_REGIONS:,} regions")
        areas = {at: Area.of(entries[at].area) for at in places}
        owners = np.array([at for at in places for _ in areas[at].inside or ()])
        polygons = [own for area in areas.values() for own in area.inside or ()]
        boxes = np.array([box_of([own]) for own in polygons])
        ranks = np.argsort(np.argsort((boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable"))
        is_array = len({entries[at].donor for at in places}) > 1
        for at, area in areas.items():
            wins = np.zeros(len(boxes), bool)
            for box, rank in zip(boxes[owners == at], ranks[owners == at], strict=True):
                meets = ((boxes[:, :2] < box[2:]) & (boxes[:, 2:] > box[:2])).all(axis=1)
                wins |= meets & (ranks < rank) & (owners != at)
            outside = [polygons[own] for own in np.flatnonzero(wins)] or None
            entry = replace(entries[at], area=replace(area, outside=outside).as_text())
            slide = entry.slide or stem_of(path.rpartition("/")[2])
            settled[at] = replace(entry, slide=f"{slide}#{entry.donor}") if is_array else entry
    return settled


def find_mask_files(directory: Path) -> dict[str, Path]:
    """By the key of their slide."""
    return companions(directory, "png|tiff?|bmp")


def with_masks(
    entries: Sequence[Entry], folder: Path, root: Path, values: Sequence[int]
) -> list[Entry]:
    masks, found, lacking = find_mask_files(folder), [], []
    for entry in entries:
        if mask := masks.get(id_key(entry.path)):
            place = os.path.relpath(mask.resolve(), root.resolve())
            area = replace(
                Area.of(entry.area),
                mask=place,
                mask_sha256=file_digest(mask),
                mask_values=sorted(values),
            )
            entry = replace(entry, area=area.as_text())
        elif not entry.excluded:
            lacking.append(entry.path)
        found.append(entry)
    raise_if_any(f"{display_path(folder)} has no mask for", lacking)
    return found
