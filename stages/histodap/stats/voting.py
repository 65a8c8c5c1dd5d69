"""Combines the tiles of a slide or donor: by their mean score, or by the published vote."""

import numpy as np

from histodap.compute.arrays import Array, cross_count


def mean_scores(scores: Array, units: Array) -> Array:
    """(units, classes), from (tiles, classes) and each tile's unit."""
    sums = np.zeros((int(units.max()) + 1, scores.shape[1]))
    np.add.at(sums, units, scores)
    return np.asarray(sums / np.bincount(units).clip(1)[:, None])


def draw_order(units: Array, rng: np.random.Generator) -> Array:
    """Each tile's place, from 0, in a random order of its unit's tiles."""
    order = np.lexsort((rng.random(len(units)), units))
    places = np.empty(len(units), int)
    places[order] = np.arange(len(units)) - np.searchsorted(units[order], units[order])
    return places


def vote(predicted: Array, units: Array, places: Array, classes: int) -> Array:
    """The winning class of each unit. A tie goes to the tied class of the earliest drawn tile."""
    shape = (int(units.max()) + 1, classes)
    earliest = np.full(shape, len(units))
    np.minimum.at(earliest, (units, predicted), places)
    return np.asarray(
        (cross_count(units, predicted, shape) * (len(units) + 1) - earliest).argmax(axis=1)
    )
