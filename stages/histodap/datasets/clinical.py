"""Tables about patients and hospitals, which are joined to a table of files."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from histodap.datasets.columns import heading_key, is_heading_of, matches
from histodap.datasets.donors import patient_in
from histodap.datasets.ids import whole_number
from histodap.datasets.missing import find_missing_cells, is_placeholder
from histodap.datasets.normalize import normalize_name
from histodap.errors import HistodapError, format_list
from histodap.spec.dataset import Column, TableSource
from histodap.storage.files import display_path
from histodap.storage.sheets import Sheet, read_sheet

_ABOUT_A_PATIENT = re.compile(r".{0,20}(patient|participant|submitter|barcode|case|subject).{0,20}")
_OF_A_FILE: tuple[Column, ...] = ("path", "slide", "mpp", "region")
_CODE = re.compile(r"(tss|site)?code|tss|site(id)?")
_HOSPITAL = re.compile(r"(source)?site(name)?|(hospital|centre|center|institution)(name)?|name")


@dataclass(frozen=True)
class Clinical:
    path: Path
    donor_heading: str
    header: list[str]
    """Without the donor's, and those that describe a file."""
    rows: dict[str, list[tuple[int, list[str]]]]
    """Each patient's lines, under `patient_key`."""
    missing: Collection[str]
    """The cells that stand for a missing value, where some patient has several lines."""

    def merge_rows(self, donor: str) -> tuple[int, list[str]]:
        """Return the patient's first line number, or 0, and each column's first known value."""
        lines = self.rows.get(patient_key(donor))
        if not lines:
            return 0, [""] * len(self.header)
        columns = zip(*(cells for _, cells in lines), strict=True)
        return lines[0][0], [
            next((cell for cell in column if cell not in self.missing), column[0])
            for column in columns
        ]

    def conflicts(self, heading: str, donors: Sequence[str]) -> list[str]:
        """For patients on several lines, whose known values must agree in any used column."""
        index = self.header.index(heading)
        messages = []
        for donor in dict.fromkeys(donors):
            lines = self.rows.get(patient_key(donor), [])
            known = {line: row[index] for line, row in lines if row[index] not in self.missing}
            if len({whole_number(normalize_name(cell)) for cell in known.values()}) > 1:
                values = format_list(f"{cell!r} (row {line})" for line, cell in known.items())
                messages.append(f"{self.path.name} gives {donor} several {heading!r}: {values}")
        return messages


def patient_key(text: str) -> str:
    return patient_in(text) or whole_number(text).casefold()


def read_clinical(
    path: Path, source: TableSource, needed: Sequence[Column], file_donors: Sequence[str]
) -> Clinical:
    """`needed` are its required roles besides the donor, and `file_donors` the ids to join on."""

    def donor_places(cells: Sequence[str]) -> list[int]:
        keys = list(map(heading_key, cells))
        known = [at for at, cell in enumerate(cells) if is_heading_of(cell, "donor")]
        likely = [at for at, key in enumerate(keys) if _ABOUT_A_PATIENT.fullmatch(key)]
        return matches(cells, "donor", source) or known or likely

    def is_header(cells: Sequence[str]) -> bool:
        has_roles = all(matches(cells, role, source) for role in needed)
        return has_roles and bool(donor_places(cells)) and sum(map(bool, cells)) > 1

    names = ["the patient (`init --donor COLUMN`)"]
    names += [f"{source.columns.get(role) or role!r} (`init --{role} COLUMN`)" for role in needed]
    sheet = read_sheet(path, is_header, f"columns for {' and '.join(names)}", source.sheet)
    if not sheet.rows:
        raise HistodapError(f"{display_path(path)}: has a header and no rows")
    places = donor_places(sheet.header)
    if not source.columns.get("donor") and any(map(patient_in, file_donors)):
        places = _find_barcode_columns(sheet, places) or places
    ids = {at: tuple(patient_key(cells[at]) for _, cells in sheet.rows) for at in places}
    places = [at for at in places if any(map(patient_in, ids[at]))] or places
    if len({ids[at] for at in places}) > 1:
        raise HistodapError(
            f"{display_path(path)}: {format_list(repr(sheet.header[at]) for at in places)} could "
            "each be the patient; name it with `init --donor COLUMN`"
        )
    dropped = {*places, *(at for role in _OF_A_FILE for at in matches(sheet.header, role, source))}
    kept, rows = [at for at in range(len(sheet.header)) if at not in dropped], defaultdict(list)
    for (line, cells), key in zip(sheet.rows, ids[places[0]], strict=True):
        if not key:
            raise HistodapError(f"{display_path(path)}:{line}: the patient is left empty")
        if not is_placeholder(key) and key != "total":
            rows[key].append((line, [cells[at] for at in kept]))
    has_repeats = any(len(lines) > 1 for lines in rows.values())
    missing = find_missing_cells([cells for _, cells in sheet.rows], source) if has_repeats else ()
    header = [sheet.header[index] for index in kept]
    return Clinical(path, sheet.header[places[0]], header, dict(rows), missing)


def _find_barcode_columns(sheet: Sheet, preferred_indices: Sequence[int]) -> list[int]:
    """Return the indices of the columns with the most barcodes, in `preferred_indices` if any is.

    The GDC has a UUID under `case_id`, and barcodes with gaps under `treatments.submitter_id`.
    """
    for indices in (preferred_indices, range(len(sheet.header))):
        counts = {
            index: sum(bool(patient_in(cells[index])) for _, cells in sheet.rows)
            for index in indices
        }
        if max_count := max(counts.values()):
            return [index for index in indices if counts[index] == max_count]
    return []


def joined(sheet: Sheet, donors: Sequence[str], clinical: Clinical) -> Sheet:
    """The sheet with each row's patient's columns. One on which both agree is kept once."""
    merged_rows = {donor: clinical.merge_rows(donor) for donor in set(donors)}
    theirs = [merged_rows[donor] for donor in donors]
    if not any(line for line, _ in theirs):
        raise HistodapError(
            f"no patient is in {display_path(clinical.path)}: the files are of "
            f"{format_list(map(repr, dict.fromkeys(donors)), 3)}, and its column "
            f"{clinical.donor_heading!r} has {format_list(map(repr, clinical.rows), 3)}. List the "
            "files with their patients in a table (`init --table FILE`)"
        )
    ours, kept = {heading_key(name): at for at, name in enumerate(sheet.header)}, []
    for at, heading in enumerate(clinical.header):
        twin = ours.get(heading_key(heading))
        pairs = zip(sheet.rows, theirs, strict=True)
        if twin is None or any(line and row[twin] != own[at] for (_, row), (line, own) in pairs):
            kept.append(at)
    rows = [
        (line, [*cells, *(own[at] for at in kept)])
        for (line, cells), (_, own) in zip(sheet.rows, theirs, strict=True)
    ]
    return Sheet([*sheet.header, *(clinical.header[at] for at in kept)], sheet.header_line, rows)


def read_hospitals(path: Path) -> Mapping[str, str]:
    """The hospital of each site code, under `site_key`."""

    def places(cells: Sequence[str]) -> list[int]:
        keys = list(map(heading_key, cells))
        codes = [at for at, key in enumerate(keys) if _CODE.fullmatch(key)]
        codes.sort(key=lambda at: keys[at] == "site")
        names = [
            at for at, key in enumerate(keys) if _HOSPITAL.fullmatch(key) and [at] != codes[:1]
        ]
        return [*codes[:1], *names[:1]]

    sheet = read_sheet(
        path, lambda cells: len(places(cells)) == 2, "the columns 'code' and 'hospital'"
    )
    (code, name), hospitals = places(sheet.header), dict[str, str]()
    for line, cells in sheet.rows:
        if cells[name] and hospitals.setdefault(site_key(cells[code]), cells[name]) != cells[name]:
            raise HistodapError(f"{display_path(path)}:{line}: {cells[code]!r} has two hospitals")
    return hospitals


def site_key(code: str) -> str:
    """Spreadsheets drop the zero of `02`."""
    return whole_number(code).casefold().lstrip("0")
