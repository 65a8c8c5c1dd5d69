"""Finds copies of one image in different groups, flipped, rotated or zoomed.

An encoder's features change as much when a tile is rotated as between neighbouring tiles, so they
reveal only plain copies. Log-polar fingerprints reveal the rest: the sizes of their angular
harmonics propose pairs, and a cross-correlation over all angles confirms them.
"""

from collections.abc import Iterator

import numpy as np

from histodap.compute.arrays import Array, Bags, rng_for
from histodap.stats.identical_features import CopySearch, find_identical_rows

SAME_IMAGE = 0.88
"""The correlation above which two aligned fingerprints show the same tissue."""
_SAME_FEATURES = 0.01
_MIN_FEATURES = 16
_MIN_DISTINCT_VALUES = 10
_MIN_CONTRAST = 2.0
_WINDOW = 16
_HARMONICS = slice(3, 23)
_LEAF, _TREES, _CANDIDATES, _CHUNK = 2048, 3, 3, 2048


def search_copies(
    features: Array, fingerprints: Array | None, groups: Array, bags: Bags | None
) -> CopySearch:
    """Searches by the method that the data allow: images, near-equal rows or identical rows."""
    if fingerprints is not None:
        _, contrast = _compute_spectra(_subsample(fingerprints))
        is_searchable = bool((contrast >= _MIN_CONTRAST).sum() > 1)
        return CopySearch(find_copies(features, fingerprints, groups), is_searchable)
    distinct_counts = 1 + (np.diff(np.sort(_subsample(features), axis=0), axis=0) > 0).sum(axis=0)
    if (distinct_counts >= _MIN_DISTINCT_VALUES).sum() >= _MIN_FEATURES:
        return CopySearch(find_copies(features, None, groups), True)
    return find_identical_rows(features, groups, bags)


def _subsample(rows: Array) -> Array:
    return rows[:: len(rows) // _LEAF + 1]


def find_copies(features: Array, fingerprints: Array | None, groups: Array) -> Array:
    """Pairs of rows, (pairs, 2), that are in different groups and show the same image.

    `fingerprints` is (rows, rings, angles), or None where there are no images. The features
    must then be many and continuous.
    """
    found = (
        _same_features(features, groups)
        if fingerprints is None
        else _same_image(fingerprints, groups)
    )
    return np.unique(np.sort(np.concatenate([np.empty((0, 2), int), *found]), axis=1), axis=0)


def _same_features(features: Array, groups: Array) -> Iterator[Array]:
    spread = _subsample(features).std(axis=0)
    weights = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    projection = rng_for(0, "copies").standard_normal((len(spread), 64), np.float32)
    sketch = features @ (projection * weights[:, None])
    sketch = _unit(sketch - sketch.mean(axis=0))
    for pairs in _candidates(sketch, sketch, groups):
        pairs = pairs[(sketch[pairs[:, 0]] * sketch[pairs[:, 1]]).sum(axis=1) > 0.99]
        gaps = (features[pairs[:, 0]] - features[pairs[:, 1]]) * weights
        yield pairs[np.sqrt((gaps**2).mean(axis=1)) < _SAME_FEATURES]


def _compute_spectra(fingerprints: Array) -> tuple[Array, Array]:
    """Each fingerprint's angular harmonics, and its contrast."""
    spectra = np.fft.rfft(fingerprints.astype(np.float32), norm="forward")[..., _HARMONICS]
    return spectra, np.sqrt(2 * (np.abs(spectra) ** 2).sum(axis=2).mean(axis=1))


def _same_image(fingerprints: Array, groups: Array) -> Iterator[Array]:
    spectra, contrast = _compute_spectra(fingerprints)
    rows = np.flatnonzero(contrast >= _MIN_CONTRAST)  # near-blank tiles all look alike
    if len(rows) < 2:
        return
    # Even out the harmonics, or one strong edge would make any two tiles match.
    spectra = spectra[rows] / np.sqrt(np.abs(spectra[rows]) + 1e-3)
    zoomed = _signature(spectra[:, :_WINDOW])
    for zoom in range(spectra.shape[1] - _WINDOW + 1):
        inner = spectra[:, zoom : zoom + _WINDOW]
        for pairs in _candidates(_signature(inner), zoomed, groups[rows]):
            match = _best_correlation(inner[pairs[:, 0]], spectra[pairs[:, 1], :_WINDOW])
            yield rows[pairs[match > SAME_IMAGE]]


def _signature(spectra: Array) -> Array:
    sizes = _unit(np.abs(spectra[:, ::2]).reshape(len(spectra), -1))
    return _unit(sizes - sizes.mean(axis=0) * (len(sizes) / (len(sizes) + 2)))


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12))


def _best_correlation(first: Array, second: Array) -> Array:
    """Over every rotation, with and without a flip."""
    steps = 256
    products = np.stack([(first * second.conj()).sum(axis=1), (first * second).sum(axis=1)])
    padded = np.pad(products, ((0, 0), (0, 0), (_HARMONICS.start, 0)))
    peaks = np.fft.irfft(padded, steps).max(axis=(0, 2)) * steps / 2
    sizes = np.linalg.norm(first, axis=(1, 2)) * np.linalg.norm(second, axis=(1, 2))
    return np.asarray(peaks / (sizes + 1e-12))


def _candidates(queries: Array, targets: Array, groups: Array) -> Iterator[Array]:
    """Each query's most similar targets in other groups, exactly up to _LEAF rows.

    Beyond that, random hyperplanes split the rows, which keeps the cost near linear.
    """
    everyone = np.arange(len(queries))
    rng = rng_for(0, "hyperplanes")
    cells = [(everyone, everyone)] * (_TREES if len(everyone) > _LEAF else 1)
    while cells:
        asking, offered = cells.pop()
        if len(offered) > _LEAF:
            direction = rng.standard_normal(targets.shape[1], np.float32)
            heights = targets[offered] @ direction
            lower, upper = np.array_split(np.argsort(heights, kind="stable"), 2)
            above = queries[asking] @ direction >= heights[upper[0]]
            cells += [(asking[~above], offered[lower]), (asking[above], offered[upper])]
            continue
        for start in range(0, len(asking), _CHUNK):
            rows = asking[start : start + _CHUNK]
            similarity = queries[rows] @ targets[offered].T
            similarity[groups[rows, None] == groups[offered]] = -np.inf
            for _ in range(_CANDIDATES):
                best = similarity.argmax(axis=1)
                close = similarity[np.arange(len(rows)), best] > 0.2
                similarity[np.arange(len(rows)), best] = -np.inf
                yield np.column_stack([rows[close], offered[best[close]]])
