"""Selects the tissue of new slides in the way that the training slides' tissue was selected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from histodap.datasets.area import Area
from histodap.datasets.columns import BOX, heading_key, matches
from histodap.datasets.ids import FileIndex
from histodap.datasets.listing import Entry
from histodap.datasets.regions import UNCLASSIFIED_NAME, AreaSources, assign_areas, box_area
from histodap.errors import HistodapError, format_list, raise_if_any
from histodap.spec.dataset import Column, TableSource
from histodap.storage.files import display_path
from histodap.storage.sheets import read_sheet
from histodap.validation import Spec


class TissueSelection(Spec):
    """How the training dataset restricted the tissue of its slides."""

    has_regions: bool = False
    """Whether every training slide was cut inside annotations or boxes."""
    region_classes: tuple[str, ...] = ()
    region_name: str | None = None
    """Without `region_classes`: the class or name that all training annotations had."""
    has_masks: bool = False
    mask_values: tuple[int, ...] = ()


def describe_tissue_selection(source: Mapping[str, Any], files: pd.DataFrame) -> TissueSelection:
    """`source` is the dataset's dumped source, and `files` has `name`, `tiles` and `area`."""
    files = files[files.tiles > 0].reindex(columns=["name", "area"])
    # A listing names a region `<file>#<region>`.
    region_names = {name.rpartition("#")[2] for name in files.name}
    has_annotations = bool(source.get("regions"))
    has_boxes = bool((files.area.notna() & files.name.str.contains("#")).all())
    classes = source.get("region_classes", ())
    has_common_name = len(region_names) == 1 and region_names != {UNCLASSIFIED_NAME}
    return TissueSelection(
        has_regions=has_annotations or has_boxes,
        region_classes=classes,
        region_name=min(region_names)
        if has_annotations and has_common_name and not classes
        else None,
        has_masks=bool(source.get("masks")),
        mask_values=source.get("mask_values", ()),
    )


@dataclass(frozen=True)
class TissueOptions:
    """The options of `predict` and `heatmap` that select tissue."""

    regions: Path | None = None
    """A directory of annotations, or a table of boxes."""
    region_classes: Sequence[str] = ()
    masks: Path | None = None
    mask_values: Sequence[int] = ()
    all_tissue: bool = False


def select_tissue(
    entries: Sequence[Entry], options: TissueOptions, training: TissueSelection, is_pooled: bool
) -> list[Entry]:
    """An entry per region of each slide. Refuses a slide that lacks what training had."""
    _validate_options(options, training)
    annotations = options.regions if options.regions and options.regions.is_dir() else None
    if options.regions and not annotations:
        entries = _assign_boxes(entries, options.regions)
    elif annotations and training.region_name and not options.region_classes:
        area = Area(training.region_name).as_text()
        entries = [replace(entry, area=area) for entry in entries]
    classes = options.region_classes or training.region_classes
    sources = AreaSources(
        annotations=annotations,
        region_classes=classes,
        masks=options.masks,
        mask_values=options.mask_values or (training.mask_values if options.masks else ()),
        requires_every_class=False,
        allows_several_classes=not is_pooled,
    )
    selected = assign_areas(entries, Path.cwd(), sources)
    suffix = f" (classes: {format_list(map(repr, classes))})" if classes else ""
    problems = [f"{entry.path}: {entry.excluded}" for entry in selected if entry.excluded]
    raise_if_any(f"`--regions` selects no tissue{suffix} in these slides", problems)
    return selected


def _validate_options(options: TissueOptions, training: TissueSelection) -> None:
    for path in filter(None, (options.regions, options.masks)):
        if not path.exists():
            raise HistodapError(f"{display_path(path)} does not exist")
    if options.region_classes and not (options.regions and options.regions.is_dir()):
        raise HistodapError("`--region-class` needs `--regions DIR`")
    missing = []
    if training.has_regions and not options.regions:
        missing.append("regions (`--regions`: a directory of annotations, or a table of boxes)")
    if training.has_masks and not options.masks:
        missing.append("masks (`--masks DIR`)")
    if missing and not options.all_tissue:
        raise HistodapError(
            f"the model was trained only on tissue inside {' and '.join(missing)}. Give the same "
            "for these slides, or use `--all-tissue` to apply it to tissue unlike its training data"
        )


def _assign_boxes(entries: Sequence[Entry], table: Path) -> list[Entry]:
    """An entry per row of `table` that names one of the slides."""
    source = TableSource(kind="table", path=table.name)

    def find_slide_column(header: Sequence[str]) -> list[int]:
        return matches(header, "path", source) or matches(header, "slide", source)

    def is_header(cells: Sequence[str]) -> bool:
        return bool(find_slide_column(cells)) and set(BOX) <= set(map(heading_key, cells))

    def get_cell(cells: Sequence[str], role: Column) -> str:
        return next((cells[index] for index in matches(sheet.header, role, source)), "")

    sheet = read_sheet(table, is_header, f"the columns 'path' or 'slide', and {format_list(BOX)}")
    keys = list(map(heading_key, sheet.header))
    entries_by_path = {entry.path: entry for entry in entries}
    index = FileIndex(entries_by_path)
    boxes = []
    for line, cells in sheet.rows:
        try:
            if path := index.find(cells[find_slide_column(sheet.header)[0]]):
                area = box_area([cells[keys.index(key)] for key in BOX], get_cell(cells, "region"))
                entry = entries_by_path[path]
                donor = get_cell(cells, "donor") or entry.donor
                location = f"{table.name} row {line}"
                boxes.append(replace(entry, area=area.as_text(), donor=donor, place=location))
        except HistodapError as error:
            raise HistodapError(f"{display_path(table)}:{line}: {error}") from None
    missing = sorted(entries_by_path.keys() - {entry.path for entry in boxes})
    raise_if_any(f"{display_path(table)} has no box for", missing)
    return boxes
