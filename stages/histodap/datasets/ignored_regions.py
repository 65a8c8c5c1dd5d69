"""Decides which annotations are cut out of the chosen ones."""

from collections.abc import Collection, Sequence

import numpy as np

from histodap.datasets.annotations import Annotation
from histodap.datasets.area import Polygon, box_of
from histodap.datasets.normalize import normalize_name

_QUPATH_REGION = "region*"
"""QuPath ignores it as a class, like every name that ends in `*`, but it marks what to analyse."""


def is_ignored(annotation: Annotation, chosen_names: Collection[str]) -> bool:
    """`chosen_names` are the normalised classes and region names that the user asked for."""
    label = normalize_name(annotation.label)
    is_ignored_class = label.endswith("*") and label not in (_QUPATH_REGION, *chosen_names)
    return annotation.is_negative or is_ignored_class


def find_ignored_polygons(
    polygons: list[Polygon],
    label: str,
    annotations: Sequence[Annotation],
    classes: Collection[str],
    chosen_names: Collection[str],
) -> list[Polygon]:
    """What to cut out of `polygons`, of class `label`: the ignored annotations that can overlap
    them, and the smaller ones whose class is not among the normalised `classes`."""
    boxes = np.array([box_of([polygon]) for polygon in polygons])
    box_areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    ignored = []
    for annotation in annotations:
        if annotation.is_negative and annotation.label not in ("", label):
            continue
        class_name = normalize_name(annotation.label)
        is_other_class = bool(classes) and class_name not in ("", _QUPATH_REGION, *classes)
        applies_at_any_size = is_ignored(annotation, chosen_names)
        for polygon in annotation.polygons if applies_at_any_size or is_other_class else ():
            box = np.array(box_of([polygon]))
            overlaps = ((boxes[:, :2] < box[2:]) & (boxes[:, 2:] > box[:2])).all(axis=1)
            is_smaller = (box[2:] - box[:2]).prod() < box_areas
            if (overlaps & (applies_at_any_size | is_smaller)).any():
                ignored.append(polygon)
    return ignored
