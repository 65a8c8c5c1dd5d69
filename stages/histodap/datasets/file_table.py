"""The rows that list a dataset's files: a table's or a folder's, with any clinical table joined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histodap.datasets import donors
from histodap.datasets.clinical import Clinical, joined, patient_key, read_clinical
from histodap.datasets.columns import Columns, find_columns, heading_key, matches
from histodap.datasets.folders import readable_files
from histodap.datasets.ids import id_key
from histodap.errors import HistodapError, format_list
from histodap.spec.dataset import Column, TableSource
from histodap.storage.files import display_path
from histodap.storage.sheets import Sheet, read_sheet


@dataclass(frozen=True)
class FileTable:
    sheet: Sheet
    columns: Columns
    places: list[str]
    """Where each row was written, for messages."""
    found: list[str] | None
    """The paths below the folder of files, if there is one."""
    clinical: Clinical | None

    @property
    def ids(self) -> list[str]:
        return self.columns.by_role.get("path") or self.columns.by_role.get("slide", [])


def read_file_table(source: TableSource, paths: Mapping[str, Path]) -> FileTable:
    """`paths` holds the places of the source's keys on this machine."""
    is_annotated = source.regions and not (source.columns.get("label") or source.has_times)
    needed = [] if is_annotated else source.label_columns
    found = sorted(readable_files(paths["files"])[0]) if "files" in paths else None
    if "path" in paths:
        sheet = _read(paths["path"], source, [] if "clinical" in paths else needed)
        origin = f"{display_path(paths['path'])}:{sheet.header_line}"
        places = [f"{paths['path'].name} row {line}" for line, _ in sheet.rows]
    else:
        places, origin = list(found or ()), display_path(paths["files"])
        sheet = Sheet(["path"], 0, [(at, [path]) for at, path in enumerate(places)])
        if needed and "clinical" not in paths:
            raise HistodapError(
                f"{origin}: give the labels with `init --clinical FILE` or `--table FILE`"
            )
    if "clinical" not in paths:
        return FileTable(
            sheet, _with_barcodes(find_columns(sheet, source, origin)), places, found, None
        )

    needed = [role for role in needed if not matches(sheet.header, role, source)]
    stated = _donors(sheet, source, origin, "path" in paths)
    clinical = read_clinical(paths["clinical"], source, needed, stated)
    both = joined(sheet, stated, clinical)
    origin = f"{origin} with {display_path(clinical.path)}"
    # The join has settled the donor, whichever table the spec's name for it is from.
    others = source.model_copy(update={"columns": source.columns | {"donor": None}})
    columns = find_columns(both, others, origin)
    columns.by_role["donor"], columns.headings["donor"] = stated, clinical.donor_heading
    for heading, cells in list(columns.unused.items()):
        if list(map(patient_key, cells)) == list(map(patient_key, stated)):
            del columns.unused[heading]
    for at, donor in enumerate(stated):
        if lines := clinical.rows.get(patient_key(donor)):
            places[at] += f" and {clinical.path.name} row {lines[0][0]}"
    return FileTable(both, columns, places, found, clinical)


def _read(table: Path, source: TableSource, needed: Sequence[Column]) -> Sheet:
    def is_header(cells: Sequence[str]) -> bool:
        has_ids = matches(cells, "path", source) or matches(cells, "slide", source)
        return bool(has_ids) and all(matches(cells, role, source) for role in needed)

    names = [f"{source.columns.get('path') or 'path'!r} or 'slide_id' (`init --path COLUMN`)"]
    names += [f"{source.columns.get(role) or role!r} (`init --{role} COLUMN`)" for role in needed]
    sheet_name = None if source.clinical else source.sheet
    return read_sheet(table, is_header, f"the columns {' and '.join(names)}", sheet_name)


def _donors(sheet: Sheet, source: TableSource, origin: str, is_a_table: bool) -> list[str]:
    """Each file's patient, before the join. In a bare folder, a file may be named after them."""
    keys = set(map(heading_key, sheet.header))
    named = {
        role: own for role, own in source.columns.items() if not own or heading_key(own) in keys
    }
    columns = _with_barcodes(
        find_columns(sheet, source.model_copy(update={"columns": named}), origin)
    )
    if "donor" in columns.by_role:
        return columns.by_role["donor"]
    ids = columns.by_role.get("path") or columns.by_role.get("slide", [])
    if is_a_table and not all(map(donors.patient_in, ids)):
        raise HistodapError(
            f"{origin}: no column is known to hold the patient, on which the clinical table is "
            f"joined; it has {format_list(map(repr, sheet.header), 30)}. Use `init --donor COLUMN`"
        )
    return [donors.patient_in(own) or id_key(own) for own in ids]


def _with_barcodes(columns: Columns) -> Columns:
    """A barcode gives the patient, under any heading and however much of a slide's name follows."""
    for heading, cells in list(columns.unused.items()):
        if "donor" not in columns.by_role and all(map(donors.patient_in, cells)):
            columns.take("donor", [heading], cells)
    if "donor" in columns.by_role:
        columns.by_role["donor"] = [donors.patient_in(c) or c for c in columns.by_role["donor"]]
    return columns
