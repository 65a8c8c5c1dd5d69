"""A user's table as a listing."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from histodap.datasets import donors, regions
from histodap.datasets.area import Area
from histodap.datasets.clinical import patient_key, read_hospitals, site_key
from histodap.datasets.columns import BOX, Columns, find_columns, has_boxes, heading_key, matches
from histodap.datasets.covariates import take_covariates
from histodap.datasets.file_table import FileTable, read_file_table
from histodap.datasets.given_splits import folds_of, is_side, settle_split, sides_of
from histodap.datasets.ids import FileIndex, TablePaths, id_key, normalized_path
from histodap.datasets.listing import Entry, Listing, content_of, make_listing
from histodap.datasets.missing import missing_words, words_among_numbers
from histodap.datasets.normalize import usual_spelling
from histodap.datasets.outcomes import describe_events, survival_labels
from histodap.datasets.sample_types import apply_sample_types
from histodap.datasets.split_files import read_splits, sides_by_id
from histodap.datasets.survival_times import merge_time_columns, require_unbiased_missing_times
from histodap.errors import HistodapError, format_list, raise_if_any
from histodap.spec.dataset import MPP_RANGE, Content, Dataset, TableSource
from histodap.storage.files import display_path
from histodap.storage.sheets import read_sheet

NO_FILE = "no file in the folder"


def read_listing(paths: Mapping[str, Path], dataset: Dataset) -> Listing:
    """`paths` holds the places of the source's keys on this machine."""
    source = dataset.source
    assert isinstance(source, TableSource)
    table, root = read_file_table(source, paths), paths.get("files") or paths["path"].parent
    columns = table.columns
    try:
        covariates, covariate_notes = take_covariates(table.sheet, columns, source)
        _settle_split(columns, source)
        merge_time_columns(table.sheet, columns, source)
        _require_one_value_a_patient(table)
        entries = _entries(table, root, source)
        require_unbiased_missing_times(entries, columns, source)
        entries = [replace(e, covariates=own) for e, own in zip(entries, covariates, strict=True)]
        content = dataset.content or content_of(root, entries)
        entries = _with_areas(entries, table, content, source, paths)
        entries += _unlisted(table, entries)
        listing = make_listing(root, entries, content, "it")
        notes = [*columns.describe(), *covariate_notes]
        listing = replace(listing, notes=notes, guesses=columns.guesses(source))
        listing = donors.with_donors(listing, dataset.one_slide_per_donor)
        _require_donors(listing, columns, source)
        listing = apply_sample_types(listing, source.keep_normal_slides)
        listing = _with_sites(listing, source, paths.get("sites"))
    except HistodapError as error:
        origin = display_path(paths.get("path") or paths.get("clinical") or root)
        raise HistodapError(f"{origin}: {error}{columns.guesses(source)}") from None
    absent_ids = [entry.path for entry in listing.entries if entry.excluded == NO_FILE]
    if table.clinical:
        listed = {patient_key(entry.donor) for entry in listing.entries if entry.donor}
        absent_patients = sorted(table.clinical.rows.keys() - listed)
        listing = replace(listing, without_slides=len(absent_patients))
        absent_ids = absent_ids if source.path else absent_patients
    _require_max_absent(absent_ids, source, root)
    listing = _with_splits(listing, paths["splits"], source) if "splits" in paths else listing
    if not source.has_times:
        return listing
    events = describe_events({own.donor or own.name: own.label for own in listing.included})
    return replace(listing, notes=[*listing.notes, events])


def read_donors(table: Path, files: Sequence[Path]) -> list[str | None]:
    """Each file's patient, from a table that names the file, or its slide, and the donor."""
    source = TableSource(kind="table", path=table.name)

    def is_header(cells: Sequence[str]) -> bool:
        names_file = matches(cells, "path", source) or matches(cells, "slide", source)
        return bool(names_file and matches(cells, "donor", source))

    sheet = read_sheet(table, is_header, "the columns 'donor' and 'path' or 'slide'")
    cells = find_columns(sheet, source, f"{display_path(table)}:{sheet.header_line}").by_role
    stated = cells.get("donor", [""] * len(sheet.rows))
    missing, known = missing_words(stated, "donor", source), defaultdict(set)
    for name, donor in zip(cells.get("path") or cells.get("slide", []), stated, strict=False):
        if donor not in missing:
            known[PureWindowsPath(name).name.casefold()].add(donors.patient_in(donor) or donor)
    found = [known[file.name.casefold()] | known[file.stem.casefold()] for file in files]
    if unclear := [file.name for file, own in zip(files, found, strict=True) if len(own) != 1]:
        raise HistodapError(f"{display_path(table)}: no single donor for {format_list(unclear)}")
    return [min(own) for own in found]


def has_column(table: Path, heading: str) -> bool:
    try:
        read_sheet(table, lambda cells: heading_key(heading) in map(heading_key, cells), heading)
    except HistodapError:
        return False
    return True


def _require_max_absent(absent_ids: Sequence[str], source: TableSource, root: Path) -> None:
    if source.max_absent is not None and len(absent_ids) > source.max_absent:
        raise HistodapError(
            f"{display_path(root)} has no file for {len(absent_ids):,} of the "
            f"{'rows' if source.path else 'patients'} in {source.path or source.clinical}, and "
            f"`max_absent` is {source.max_absent}: {format_list(map(repr, absent_ids), 10)}. "
            f"Restore the files, or set `max_absent: {len(absent_ids)}` in the dataset's source "
            "to continue without them"
        )


def _settle_split(columns: Columns, source: TableSource) -> None:
    if not source.splits:
        settle_split(columns, source)
    for role in ("split", "fold") if source.splits else ():
        if role in columns.by_role:
            columns.unused[columns.headings.pop(role)] = columns.by_role.pop(role)


def _require_one_value_a_patient(table: FileTable) -> None:
    if clinical := table.clinical:
        used = [own for own in table.columns.headings.values() if own in clinical.header]
        ids = table.columns.by_role["donor"]
        conflicts = [text for heading in used for text in clinical.conflicts(heading, ids)]
        raise_if_any(
            "a clinical table needs one value for each patient (`init --missing WORD` names a "
            "word that is no value)",
            conflicts,
        )


def _require_donors(listing: Listing, columns: Columns, source: TableSource) -> None:
    if "donor" in columns.by_role:
        ids = [entry.donor for entry in listing.included if entry.donor]
        donors.require_patients(ids, is_guessed="donor" not in source.columns)
    elif columns.unused and "donor" not in source.columns and not listing.included[0].donor:
        raise HistodapError(
            f"no column is known to hold the patient, and these are unused: "
            f"{format_list(map(repr, columns.unused), 30)}. Name it with `init --donor COLUMN` "
            f"(`columns: {{donor: COLUMN}}` in the dataset's source); {donors.NO_DONOR_ADVICE}"
        )


def _entries(table: FileTable, root: Path, source: TableSource) -> list[Entry]:
    cells = dict(table.columns.by_role, path=table.ids)
    if "path" not in table.columns.by_role:
        cells.pop("slide", None)  # the file's own name is a better id
    shown = words_among_numbers(table.columns.unused.values())
    shown |= words_among_numbers([cells.get("label", ())], fewest=11)
    for_labels = source.model_copy(update={"missing": (*source.missing, *shown)})
    missing: dict[str, set[str]] = {
        role: missing_words(cells[role], role, for_labels if role == "label" else source)
        for role in ("label", "donor", "slide", "site", "scanner")
        if role in cells
    }
    sides = sides_of(cells.get("split", ()))
    files = TablePaths(root) if table.found is None else FileIndex(table.found)
    labels, reasons = (
        survival_labels(cells, table.columns.headings, source) if source.has_times else ([], [])
    )
    entries, problems = [], []
    for at, place in enumerate(table.places):
        values = {role: own[at] for role, own in cells.items()}
        try:
            _require_readable(values)
            path = files.find(values["path"])
            entry = _entry(values, missing, sides, path or normalized_path(values["path"]), place)
            if labels and not entry.excluded:
                entry = replace(entry, label=labels[at], excluded=reasons[at])
            if table.clinical and patient_key(values["donor"]) not in table.clinical.rows:
                entry = replace(entry, label="", excluded="no row in the clinical table")
            if path is None and source.skip_absent:
                entry = replace(entry, excluded=NO_FILE)
            entries.append(entry)
        except HistodapError as error:
            problems.append(f"{place}: {error}")
    raise_if_any("it cannot be used", problems)
    return entries


def _require_readable(values: dict[str, str]) -> None:
    if any(re.search(r"[\0-\x1f]", value) for value in values.values()):
        raise HistodapError(
            "a cell holds a line break or a control character; is a quote left open?"
        )
    if not values["path"]:
        raise HistodapError("path left empty")


def _entry(
    values: dict[str, str],
    missing: dict[str, set[str]],
    sides: dict[str, str],
    path: str,
    place: str,
) -> Entry:
    area = Area(values["region"]).as_text() if values.get("region") else None
    for role in ("label", "donor", "slide"):
        if role in values and values[role] in missing[role]:
            # An empty id is more often a merged cell than an unknown patient.
            if role != "label" and not values[role]:
                raise HistodapError(f"{role} left empty; write `unknown` to leave the row out")
            written = f" ({values[role]!r})" if values[role] else ""
            donor = None if values.get("donor") in missing.get("donor", ()) else values.get("donor")
            return Entry(path, "", place, donor=donor, area=area, excluded=f"no {role}{written}")
    side, fold = sides.get(values.get("split", "")), values.get("fold")
    if "split" in values and not side:
        raise HistodapError(f"split is {values['split']!r}; expected train, validation or test")
    if fold is not None and side != "test" and (not fold or is_side(fold) or fold[0] == "-"):
        raise HistodapError(
            f"fold is {fold!r}; expected the fold in which the row is tested. "
            "Mark a separate test set in a `split` column"
        )
    return Entry(
        path=path,
        label=values.get("label", ""),
        place=place,
        slide=values.get("slide"),
        donor=values.get("donor"),
        site=None if values.get("site") in missing.get("site", ()) else values.get("site"),
        mpp=_mpp(values["mpp"]) if values.get("mpp") else None,
        split=side,
        fold=fold or None,
        scanner=None
        if values.get("scanner") in missing.get("scanner", ())
        else values.get("scanner"),
        area=area,
    )


def _with_areas(
    entries: list[Entry],
    table: FileTable,
    content: Content,
    source: TableSource,
    paths: Mapping[str, Path],
) -> list[Entry]:
    if content != "slides":
        if source.regions or source.masks:
            raise HistodapError(f"regions and masks are for slides, and the files are {content}")
        return [replace(entry, area=None) for entry in entries]
    if has_boxes(table.sheet):
        keys = list(map(heading_key, table.sheet.header))
        table.columns.headings["box"] = ", ".join(BOX)
        for at, (entry, (_, cells)) in enumerate(zip(entries, table.sheet.rows, strict=True)):
            try:
                if any(box := [cells[keys.index(key)] for key in BOX]):
                    entries[at] = replace(entry, area=regions.box_area(box, entry.region).as_text())
            except HistodapError as error:
                raise HistodapError(f"{entry.place}: {error}") from None
    sources = regions.AreaSources(
        paths.get("regions"), source.region_classes, paths.get("masks"), source.mask_values
    )
    return regions.assign_areas(entries, paths.get("files") or paths["path"].parent, sources)


def _unlisted(table: FileTable, entries: Sequence[Entry]) -> list[Entry]:
    paths = sorted(set(table.found or ()) - {entry.path for entry in entries})
    return [
        Entry(path, "", path, donor=donors.patient_in(path), excluded="no row in the table")
        for path in paths
    ]


def _with_sites(listing: Listing, source: TableSource, hospitals: Path | None) -> Listing:
    entries, notes = list(listing.entries), list(listing.notes)
    has_none = "site" not in source.columns and not any(entry.site for entry in entries)
    if has_none and all(donors.site_in(entry.donor or "") for entry in listing.included):
        entries = [replace(entry, site=donors.site_in(entry.donor or "")) for entry in entries]
        notes.append("site: the code in the TCGA barcodes")
    if hospitals:
        names = read_hospitals(hospitals)
        codes = {entry.site for entry in entries if entry.site and not entry.excluded}
        if not codes:
            raise HistodapError(f"there are no site codes to look up in {hospitals.name}")
        if unknown := format_list(sorted(repr(own) for own in codes if site_key(own) not in names)):
            raise HistodapError(
                f"{display_path(hospitals)} has no hospital for the sites {unknown}"
            )
        usual = usual_spelling(names.values())
        entries = [
            replace(e, site=e.site and usual.get(names.get(site_key(e.site), ""))) for e in entries
        ]
        notes.append(f"site: each code's hospital, from {hospitals.name}")
    return replace(listing, entries=entries, notes=notes)


def _with_splits(listing: Listing, path: Path, source: TableSource) -> Listing:
    """A split may name files, slides or patients."""
    splits, entries = read_splits(path, source).splits, list(listing.entries)
    keys = [[id_key(own or "") for own in (e.path, e.slide, e.donor)] for e in entries]
    try:
        by_id = {name: sides_by_id(split, name) for name, split in splits.items()}
        named = {key for own in by_id.values() for key in own}
        # One kind of id throughout, since a slide's number may be another patient's.
        level = max(range(3), key=lambda at: len(named & {own[at] for own in keys}))
        matched = named & {own[level] for own in keys}
        sides = {
            name: [
                "" if e.excluded else own.get(key[level], "")
                for e, key in zip(entries, keys, strict=True)
            ]
            for name, own in by_id.items()
        }
        for name in (name for name, own in sides.items() if not {"train", "test"} <= set(own)):
            raise HistodapError(
                f"split {name} has no file to train on, or none to test on. Its ids are such as "
                f"{splits[name]['train'][0]!r}, and the files such as {entries[0].name!r}"
            )
    except HistodapError as error:
        raise HistodapError(f"{display_path(path)}: {error}") from None
    role, cells = folds_of(sides)
    for at, (entry, cell) in enumerate(zip(entries, cells, strict=True)):
        if cell:
            entries[at] = (
                replace(entry, split=cell) if role == "split" else replace(entry, fold=cell)
            )
        elif not entry.excluded:
            entries[at] = replace(entry, excluded="no place in the given splits")
    note = f"splits: {len(splits)} from {path.name}, with {len(named - matched):,} other ids"
    return replace(listing, entries=entries, notes=[*listing.notes, note])


def _mpp(text: str) -> float:
    try:
        mpp = float(text.replace(",", "."))
    except ValueError:
        raise HistodapError(f"mpp is {text!r}; expected a number such as 0.5") from None
    if not MPP_RANGE[0] <= mpp <= MPP_RANGE[1]:
        raise HistodapError(f"mpp is {text!r}; expected {MPP_RANGE[0]} to {MPP_RANGE[1]} µm/px")
    return mpp
