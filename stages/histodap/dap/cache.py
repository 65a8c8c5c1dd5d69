"""Keeps each fold's results on disk, so that a killed or extended analysis fits only the rest."""

import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from histodap.errors import HistodapError
from histodap.heads.training import Weights
from histodap.storage.tensors import read_tensors, write_tensors

MAX_BYTES = 200_000_000
"""Of one entry. Larger learned features are learned again."""


@dataclass(frozen=True)
class DiskCache:
    folder: Path

    def get(self, key: str, compute: Callable[[], Weights]) -> Weights:
        path = self.folder / f"{key[:32]}.safetensors"
        with suppress(HistodapError):
            stored = read_tensors(path)
            if stored.pop("checksum", [None])[0] == _checksum(stored):
                return stored
        arrays = compute()
        if sum(array.nbytes for array in arrays.values()) <= MAX_BYTES:
            write_tensors(path, arrays | {"checksum": np.array([_checksum(arrays)])})
        return arrays


def open_cache(folder: Path, state: str) -> DiskCache:
    """`state` digests the features, settings and code. What other states left is removed."""
    for other in folder.glob("*"):
        if other.name != state[:32]:
            shutil.rmtree(other, ignore_errors=True)
    return DiskCache(folder / state[:32])


def _checksum(arrays: Weights) -> int:
    return sum(zlib.crc32(array.tobytes()) for array in arrays.values())
