"""Downloads GTEx slides from IDC into the store, each file once, and pins their bytes."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from histodap.compute.progress import progress
from histodap.datasets import gtex_index
from histodap.datasets.fetch import BadDownloadError, fetch, require_space
from histodap.datasets.listing import Entry
from histodap.errors import HistodapError, raise_if_any
from histodap.spec.dataset import GtexSource
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import cached_digests, digest
from histodap.storage.files import display_path, read_json, write_json

CONNECTIONS = 6


def plan_files(source: GtexSource, mpp: float, capsule: Capsule, link: Path | None) -> pd.DataFrame:
    """A row per file to have, with `key` (its name at IDC) and `file` (its place here)."""
    url = (source.index_url or gtex_index.INDEX_URL).rstrip("/")
    index = link or capsule.store / "gtex" / f"index-{digest(url)[:12]}"
    for name in gtex_index.INDEX_FILES:
        if link and not (link / name).exists():
            raise HistodapError(f"{display_path(link)} stands in for IDC, but has no {name}")
        fetch(f"{url}/{name}", index / name, None, _check_parquet)
    slides = gtex_index.choose_slides(gtex_index.read_slides(index), source)
    files = gtex_index.choose_levels(index, slides, mpp)
    if not (files.series + files.instance).str.fullmatch(r"[\w-]+").all():
        raise HistodapError(f"{url}: the index holds file ids that are not UUIDs")
    keys = files.series + "/" + files.instance + ".dcm"
    folder = link or capsule.store / "gtex" / "files"
    return files.assign(key=keys, file=[folder / key for key in keys])


def missing_bytes(files: pd.DataFrame) -> int:
    return int(sum(row.bytes for row in files.itertuples() if not row.file.exists()))


def download(
    source: GtexSource, files: pd.DataFrame, capsule: Capsule, root: Path, linked: bool
) -> None:
    """Fetch what is missing, and link each slide's levels into a folder under `root`."""
    pins_file = capsule.root / "pins" / "gtex.json"
    pins: dict[str, str] = read_json(pins_file)["sha256"] if pins_file.exists() else {}
    if linked:
        raise_if_any(
            "The linked folder lacks", [display_path(f) for f in files.file if not f.exists()]
        )
    else:
        for file in _changed(files, pins, capsule).file:
            file.unlink()  # damaged here; if IDC's copy changed, the second look says so
        _fetch_all(source, files, capsule)
    raise_if_any(
        f"These files are not the ones pinned in {display_path(pins_file)}; "
        "remove their lines there to accept the new ones",
        [f"{row.slide}: {row.key}" for row in _changed(files, pins, capsule).itertuples()],
    )
    checksums = cached_digests(files.file, capsule.checksum_cache)
    pins |= {row.key: checksums[row.file] for row in files.itertuples()}
    write_json(pins_file, {"sha256": dict(sorted(pins.items()))})
    for _, levels in files.groupby("slide"):
        for file in levels.file:
            _link(root / _folder(levels) / file.name, file)


def entries(source: GtexSource, files: pd.DataFrame) -> list[Entry]:
    return [
        Entry(
            path=f"{_folder(levels)}/{finest.instance}.dcm",
            label=finest.label,
            place=slide,
            slide=slide,
            donor=finest.donor,
            origin=f"{source.files_url.rstrip('/')}/{finest.series}/",
            level0_scale=float(finest.level0_scale),
        )
        for slide, levels in files.groupby("slide")
        for finest in [levels.iloc[0]]
    ]


def _folder(levels: pd.DataFrame) -> str:
    # OpenSlide reads every level in a folder, so each choice of levels gets a folder of links.
    return digest(sorted(levels.key))[:24]


def _link(link: Path, file: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(file.resolve(), link.parent.resolve()))


def _changed(files: pd.DataFrame, pins: dict[str, str], capsule: Capsule) -> pd.DataFrame:
    present = files[[row.key in pins and row.file.exists() for row in files.itertuples()]]
    found = cached_digests(present.file, capsule.checksum_cache)
    return present.loc[[found[row.file] != pins[row.key] for row in present.itertuples()]]


def _fetch_all(source: GtexSource, files: pd.DataFrame, capsule: Capsule) -> None:
    needed = missing_bytes(files)
    require_space(capsule.store / "gtex", needed, "The GTEx download")
    base = source.files_url.rstrip("/")
    with progress("Downloading bytes", needed) as advance, ThreadPoolExecutor(CONNECTIONS) as pool:
        transfers = [
            pool.submit(fetch, f"{base}/{row.key}", row.file, row.bytes, _check_dicom, advance)
            for row in files.itertuples()
        ]
        try:
            for transfer in transfers:
                transfer.result()
        finally:
            pool.shutdown(cancel_futures=True)


def _check_dicom(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(132)[128:] != b"DICM":
            raise BadDownloadError("it is not a DICOM file")


def _check_parquet(path: Path) -> None:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4))
        if file.read() != b"PAR1":
            raise BadDownloadError("it is not a whole Parquet file")
