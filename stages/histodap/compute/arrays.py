"""Array types, and random generators that depend on a seed and a key alone."""

import hashlib
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from histodap.errors import HistodapError

type Array = NDArray[Any]
type Pixels = NDArray[np.uint8]
"""An RGB image, (height, width, 3)."""


class Bags(Protocol):
    """For each sample, the features of its tiles: (tiles, width)."""

    def __len__(self) -> int: ...

    def __getitem__(self, sample: int, /) -> Array: ...


def as_features(values: Any, name: str) -> Array:
    """A user's array as finite float32 of shape (samples, features), uncopied if it is that."""
    try:
        with np.errstate(over="ignore"):
            features = np.ascontiguousarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise HistodapError(f"{name} must be a dense table of numbers ({error})") from None
    if features.ndim != 2 or not features.size:
        raise HistodapError(f"{name} must be (samples, features), not of shape {features.shape}")
    if not (finite := np.isfinite(features.min(axis=1)) & np.isfinite(features.max(axis=1))).all():
        raise HistodapError(f"{name}: row {finite.argmin()} has features that are NaN or infinite")
    return features


def rng_for(seed: int, *key: str | int) -> np.random.Generator:
    """The same seed and key give the same draws, whatever ran before or beside them."""
    text = "\0".join(map(str, (seed, *key)))
    return np.random.default_rng(int.from_bytes(hashlib.sha256(text.encode()).digest()))


def draw_seed(rng: np.random.Generator) -> int:
    """A seed for a library that cannot take a generator."""
    return int(rng.integers(2**31 - 1))


def encode_sorted(values: Any) -> Array:
    """Number the distinct values in sorted order, so that row order plays no part."""
    return np.unique(np.asarray(values), return_inverse=True)[1]


def pair_codes(first: Array, second: Array) -> Array:
    """Number the distinct pairs of two arrays of codes."""
    return encode_sorted(first.astype(np.int64) * (int(second.max()) + 1) + second)


def cross_count(rows: Array, columns: Array, shape: tuple[int, int]) -> Array:
    """How often each (row, column) pair of codes occurs."""
    cells = rows.astype(np.int64) * shape[1] + columns
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def as_bags(values: Any, name: str) -> list[Array] | None:
    """A user's list of (tiles, features) arrays, or None if `values` is one table."""
    if (
        not isinstance(values, list | tuple | np.ndarray)
        or not len(values)
        or np.ndim(values[0]) < 2
    ):
        return None
    bags = [as_features(bag, f"bag {at} of {name}") for at, bag in enumerate(values)]
    if len(widths := {bag.shape[1] for bag in bags}) > 1:
        raise HistodapError(f"the bags of {name} differ in their features: {sorted(widths)}")
    return bags


def bag_means(bags: list[Array]) -> Array:
    return np.array([bag.mean(axis=0, dtype=np.float64) for bag in bags], np.float32)
