"""A DICOM slide is a series: a file per level, which may share its folder with other slides."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

_PREAMBLE = 128


def is_dicom(path: Path) -> bool:
    """By its content, since scanners often write these files without an extension."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(_PREAMBLE + 4)[_PREAMBLE:] == b"DICM"


def series_files(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    """For each DICOM file, all the files of its series, sorted. A damaged one stands alone."""
    paths = list(paths)
    found = {path: [path] for path in paths}
    for folder in {path.parent for path in paths}:
        by_series = defaultdict(list)
        for file in sorted(folder.glob("[!.]*")):
            if is_dicom(file) and (series := _series_of(file)):
                by_series[series].append(file)
        found |= {file: files for files in by_series.values() for file in files}
    return found


def _series_of(path: Path) -> str | None:
    from pydicom import dcmread
    from pydicom.errors import InvalidDicomError

    try:
        header = dcmread(path, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"])
    except (InvalidDicomError, EOFError, ValueError):
        return None
    return str(header.get("SeriesInstanceUID", "")) or None
