"""Finds each file's patient, and notices ids that are not patients."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from histodap.datasets.listing import KNOWN_SUFFIXES, Entry, Listing
from histodap.datasets.normalize import normalize_name
from histodap.errors import HistodapError, format_list

_BARCODE = re.compile(
    r"(?<![A-Za-z])(TCGA[-_.][A-Z0-9]{2}[-_.][A-Z0-9]{4}|tcga-[a-z0-9]{2}-[a-z0-9]{4}"
    r"|GTEX-[A-Z0-9]{4,6}(?=-\d{4}))(?![A-Za-z0-9])"
)
_PART_OF_A_PATIENT = re.compile(
    r"(.*\d)[-_ ](?:node|slide|block|section|level|core|sample|scan|wsi|dx)[-_ ]?\d+", re.IGNORECASE
)
_NOT_IDS = {"case", "control", "yes", "no", "true", "false"}
NO_DONOR_ADVICE = (
    "`init --donor none` (`one_slide_per_donor: true` in the dataset spec) says that no patient "
    "has two slides, and `--donor unknown` (`columns: {donor: null}`) that nobody knows"
)


def patient_in(text: str) -> str | None:
    """The patient of a TCGA or GTEx barcode, anywhere in the text."""
    found = _BARCODE.findall(text)
    return re.sub(r"[_.]", "-", found[-1]).upper() if found else None


def site_in(text: str) -> str | None:
    """The tissue source site of a TCGA barcode."""
    patient = patient_in(text) or ""
    return patient[5:7] if patient.startswith("TCGA") else None


def require_patients(donors: Sequence[str], is_guessed: bool) -> None:
    """Refuse a column of slide names, or of something else altogether."""
    ids = sorted(set(donors))
    files = [own for own in ids if PurePosixPath(own).suffix.lower() in KNOWN_SUFFIXES]
    parts = (match[1] for own in ids if (match := _PART_OF_A_PATIENT.fullmatch(own)))
    if is_guessed and (shared := [own for own, count in Counter(parts).items() if count > 1]):
        files = [own for own in ids if own.startswith(shared[0])]
    if files:
        raise HistodapError(
            f"the donors are slide or file names, such as {format_list(map(repr, files), 2)}, and "
            f"not patients. Add a column that holds the patient; {NO_DONOR_ADVICE}"
        )
    if is_guessed and ids and set(map(normalize_name, ids)) <= _NOT_IDS:
        raise HistodapError(f"the donors are {format_list(map(repr, ids))}, which are not ids")


def with_donors(listing: Listing, one_slide_per_donor: bool) -> Listing:
    """Fills in the donors from barcodes or, on the spec's word, from the slides."""
    included = listing.included
    patients = {e.path: patient_in(e.slide or "") or patient_in(e.path) for e in included}
    if all(entry.donor for entry in included):
        _require_one_donor_per_barcode(included, patients)
        return listing
    if all(patients.values()):
        donors, source = patients, "the barcodes in the file names"
    elif one_slide_per_donor:
        donors, source = {e.path: e.slide for e in included}, "each slide is another patient's"
        _require_one_donor_per_barcode([replace(e, donor=e.slide) for e in included], patients)
    elif any(patients.values()):
        plain = format_list((path for path, patient in patients.items() if not patient), 3)
        raise HistodapError(
            f"some file names hold their patient's barcode, and others do not: {plain}. "
            "List the files in a table with a donor column"
        )
    else:
        return replace(listing, notes=[*listing.notes, "donor: none, so patients are unknown"])
    entries = [
        replace(entry, donor=donors.get(entry.path) or patient_in(entry.path))
        for entry in listing.entries
    ]
    return replace(listing, entries=entries, notes=[*listing.notes, f"donor: {source}"])


def _require_one_donor_per_barcode(
    entries: Sequence[Entry], patients: dict[str, str | None]
) -> None:
    donors = defaultdict(set)
    for entry in entries:
        if patient := patients[entry.path]:
            donors[patient].add(entry.donor)
    for patient, own in donors.items():
        if len(own) > 1:
            raise HistodapError(
                f"the files of patient {patient} are under several donors: "
                f"{format_list(sorted(map(repr, own)))}"
            )
