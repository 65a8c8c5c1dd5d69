"""KIMIA Path24's test patches, unpacked from its HDF5 file into the store."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from histodap.compute.parallel import parallel_map
from histodap.datasets.listing import Entry
from histodap.errors import HistodapError
from histodap.storage.files import atomic_write, display_path

_PATCHES, _TARGETS = "test_data/patches", "test_data/targets"


def entries(file: Path) -> list[Entry]:
    """The label is the scan that a patch comes from, so it is the slide id too."""
    try:
        with h5py.File(file) as content:
            targets, shape = np.ravel(content[_TARGETS][()]), content[_PATCHES].shape
    except (OSError, KeyError) as error:
        raise HistodapError(
            f"{display_path(file)}: expected KIMIA Path24's HDF5 file, with /{_PATCHES} and "
            f"/{_TARGETS} ({error})"
        ) from None
    if len(shape) != 3 or shape[0] != len(targets):
        raise HistodapError(
            f"{display_path(file)}: patches of shape {shape} for {len(targets)} targets"
        )
    scans = [f"s{int(target):02d}" for target in targets]
    return [Entry(f"patch-{at:04d}.png", scan, slide=scan) for at, scan in enumerate(scans)]


def unpack(file: Path, root: Path) -> None:
    missing = [item for item in enumerate(entries(file)) if not (root / item[1].path).exists()]
    parallel_map(partial(_write_patch, file, root), missing, "Unpacking patches")


def _write_patch(file: Path, root: Path, item: tuple[int, Entry]) -> None:
    with h5py.File(file) as content:
        patch = content[_PATCHES][item[0]]
    if patch.dtype.kind == "f" and patch.max() <= 1:
        patch = patch * 255
    with atomic_write(root / item[1].path) as scratch:
        Image.fromarray(np.rint(patch).astype(np.uint8)).save(scratch, "PNG", compress_level=1)
