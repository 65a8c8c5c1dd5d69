"""Named arrays in safetensors files that carry a format version."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from histodap.compute.arrays import Array
from histodap.storage.files import FORMAT_VERSION, atomic_write, check_format, reading


def write_tensors(path: Path, tensors: Mapping[str, Array]) -> None:
    content = {name: np.ascontiguousarray(array) for name, array in tensors.items()}
    with atomic_write(path) as scratch:
        scratch.write_bytes(save(content, {"histodap": str(FORMAT_VERSION)}))


def read_tensors(path: Path, skip: Collection[str] = ()) -> dict[str, Array]:
    with reading(path):
        try:
            with safe_open(path, "np") as file:
                check_format(path, file.metadata()["histodap"])
                return {
                    name: file.get_tensor(name) for name in file.offset_keys() if name not in skip
                }
        except SafetensorError as error:
            raise ValueError(error) from error


def map_tensor(path: Path, name: str) -> Array:
    """One float32 tensor, read from the disk only as it is used."""
    with reading(path), path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(length, path.stat().st_size)))
        check_format(path, header["__metadata__"]["histodap"])
        start, shape = header[name]["data_offsets"][0], tuple(header[name]["shape"])
        return np.memmap(file, "<f4", "r", 8 + length + start, shape)


def as_tensor(value: object) -> Array:
    """JSON as bytes. A file's own metadata would be written in a different order each time."""
    return np.frombuffer(json.dumps(value, sort_keys=True).encode(), np.uint8)


def from_tensor(tensor: Array) -> Any:
    return json.loads(tensor.tobytes())
