"""Reads other tools' features: the HDF5 of TRIDENT, CLAM and STAMP, `.pt`, `.npy` and `.npz`."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any
from zipfile import BadZipFile

import h5py
import numpy as np

from histodap.compute.arrays import Array, rng_for
from histodap.datasets.catalog import UnusableError
from histodap.errors import HistodapError, format_list
from histodap.features.feature_settings import read_settings
from histodap.spec.dataset import Pool, Tiling
from histodap.storage.files import display_path

MAX_WIDTH = 100_000
MAX_VALUES = 2_000_000_000
_VALUES_AT_A_TIME = 8_000_000
_STAMP_1_STRIDE = 224
_STAMP_1_TILE_SIZE_UM = 256


@dataclass(frozen=True)
class FeatureFile:
    features: Array
    """(rows, width) float32."""
    rows: Array | None
    """Their numbers in the file, or None for the one row that stands for the whole slide."""
    corners: Array | None
    """Their level-0 x and y, where the file has them."""
    settings: dict[str, Any]
    """The width, and what the file says of how it was made."""


def read_feature_file(path: Path, tiling: Tiling, pool: Pool, mpp: float | None) -> FeatureFile:
    """All rows, at most `per_slide` seeded ones, or their mean."""
    try:
        with _opened(path) as (stored, coords, settings):
            rows = _as_rows(stored)
            count = len(rows) if rows.ndim == 2 else rows.shape[1]
            # As for slides, a renamed copy must give the same rows.
            drawn = rng_for(tiling.seed, "tiles", count).permutation(count)[: tiling.per_slide]
            chosen = np.sort(drawn[:0] if pool == "slide" else drawn)
            features, mean = _read(rows, count, chosen)
            corners = _corners(coords, settings, count, mpp)
    except OSError as error:
        if error.errno:  # the system's fault, such as a lock, and not the file's
            raise HistodapError(
                f"{display_path(path)} cannot be read now ({os.strerror(error.errno)}); "
                "is another program writing it?"
            ) from None
        raise UnusableError(f"not a readable HDF5 file ({error})") from None
    settings = {"width": len(mean), **read_settings(settings)}
    if pool == "slide" or count == 1:
        return FeatureFile(mean[None], None, None, settings)
    return FeatureFile(features, chosen, None if corners is None else corners[chosen], settings)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    """The features, any coordinates, and all that the file says of itself."""
    with ExitStack() as stack:
        if path.suffix.lower() in (".h5", ".hdf5"):
            named = stack.enter_context(h5py.File(path))
        else:
            named = _load_arrays(path)
        stored, coords = named.get("features", named.get("feats")), named.get("coords")
        if not hasattr(stored, "dtype"):
            listed = format_list(named) or "nothing"
            raise UnusableError(f"it has no `features` or `feats`, only {listed}")
        holders = (getattr(own, "attrs", {}) for own in (named, coords, stored))
        settings = {key: value for own in holders for key, value in own.items()}
        if "features" not in named:
            settings["um_per_unit"] = 1.0  # STAMP's coordinates are microns
            if _is_from_stamp_1(coords, settings):
                settings["um_per_unit"] = _STAMP_1_TILE_SIZE_UM / _STAMP_1_STRIDE
                settings["tile_size_um"] = _STAMP_1_TILE_SIZE_UM
        yield stored, coords, settings


def _is_from_stamp_1(coords: Any, attributes: dict[str, Any]) -> bool:
    """STAMP 1 states no unit, and its coordinates have a stride of 224 that means 256 µm."""
    if "extractor" not in attributes or attributes.keys() & {"unit", "tile_size_um"}:
        return False
    if getattr(coords, "ndim", 0) != 2 or coords.dtype.kind not in "fiu":
        return False
    steps = [np.diff(np.unique(axis)) for axis in np.rint(coords[()]).T]
    return bool(min((step.min() for step in steps if step.size), default=0) == _STAMP_1_STRIDE)


def _load_arrays(path: Path) -> dict[str, Array]:
    """A bare array counts as the features. Nothing in the file is ever run."""
    try:
        if path.suffix.lower() == ".pt":
            import torch

            loaded = torch.load(path, "cpu", weights_only=True)
            named = loaded if isinstance(loaded, dict) else {"features": loaded}
            return {k: v.detach().float().numpy() for k, v in named.items() if torch.is_tensor(v)}
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"features": loaded}
        with loaded:
            return {"features": loaded[loaded.files[0]]} if len(loaded) == 1 else dict(loaded)
    except (RuntimeError, ValueError, EOFError, LookupError, UnpicklingError, BadZipFile):
        raise UnusableError("damaged, or it holds more than plain arrays") from None


def _as_rows(stored: Any) -> Any:
    """(rows, width), perhaps behind a batch axis of one."""
    if not stored.size:
        raise UnusableError("empty: it holds no features")
    is_table = stored.ndim in (1, 2) or (stored.ndim == 3 and len(stored) == 1)
    if not is_table or stored.dtype.kind not in "fiu":
        raise UnusableError(
            f"features of shape {stored.shape} and type {stored.dtype}; "
            "expected numbers, a row per tile"
        )
    if stored.shape[-1] > MAX_WIDTH or stored.size > MAX_VALUES:
        raise UnusableError(f"past the limits of {MAX_WIDTH:,} features and {MAX_VALUES:,} values")
    return stored[()][None] if stored.ndim == 1 else stored


def _read(rows: Any, count: int, chosen: Array) -> tuple[Array, Array]:
    """The chosen rows, and the mean of all."""
    total, kept = np.zeros(rows.shape[-1]), []
    step = max(1, _VALUES_AT_A_TIME // len(total))
    for start in range(0, count, step):
        with np.errstate(over="ignore"):
            block = rows[..., start : start + step, :].astype("<f4").reshape(-1, len(total))
        if not (finite := np.isfinite(block).all(axis=1)).all():
            raise UnusableError(f"row {start + int(finite.argmin())} has NaN or infinite features")
        total += block.sum(axis=0, dtype=np.float64)
        kept.append(block[chosen[(chosen >= start) & (chosen < start + step)] - start])
    return np.concatenate(kept), (total / count).astype("<f4")


def _corners(coords: Any, settings: dict[str, Any], count: int, mpp: float | None) -> Array | None:
    if getattr(coords, "shape", None) not in ((count, 2), (1, count, 2)):
        return None
    scale: float | None = 1
    if "um_per_unit" in settings:
        scale = None if mpp is None else mpp / settings["um_per_unit"]
    return None if scale is None else np.rint(coords[()].reshape(-1, 2) / scale).astype(np.int64)
