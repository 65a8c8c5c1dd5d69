"""Decides which ids, in different files and spellings, are of the same slide or tile."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from histodap.audit.published.subsets import is_subset_name
from histodap.datasets.donors import patient_in
from histodap.datasets.ids import id_key, normalized_path
from histodap.datasets.listing import TILE_SUFFIXES

_FOLD_DIRECTORY = re.compile(r"(fold|split|cv|k)[-_= ]?\d+")
_NUMBERED_NAME = re.compile(r"(tile|patch|crop|img|image)?[\W_xy\d]+")


def is_numbered_tile(text: str) -> bool:
    """Whether the file name is a number or position, which restarts in each directory."""
    match = _NUMBERED_NAME.fullmatch(id_key(text))
    return bool(match and (match[1] or PurePosixPath(text).suffix.lower() in TILE_SUFFIXES))


def _split_id(text: str) -> tuple[str, ...]:
    """The directories that may identify a file, then its name's key."""
    name = id_key(text)
    if ("/" not in text and "\\" not in text) or patient_in(name):
        return (name,)
    directories = normalized_path(text).casefold().split("/")[:-1]
    if not is_numbered_tile(text):  # train/S1.svs and test/S1.svs are one slide
        directories = [
            directory
            for directory in directories
            if not (is_subset_name(directory) or _FOLD_DIRECTORY.fullmatch(directory))
        ]
    return (*directories, name)


class IdKeys:
    """An id's key is its name, with as many directories as any one source needs to be distinct.

    Two sources may put the same files under different roots, so only paths within one count.
    """

    def __init__(self, sources: Iterable[Iterable[str]]) -> None:
        self._depths: dict[str, int] = {}
        for ids in sources:
            paths_by_name = defaultdict(set)
            for path in map(_split_id, ids):
                if len(path) > 1:
                    paths_by_name[path[-1]].add(path)
            for name, paths in paths_by_name.items():
                depth = self._depths.get(name, 1)
                while len({path[-depth:] for path in paths}) < len(paths):
                    depth += 1
                self._depths[name] = depth

    def get_key(self, text: str) -> str:
        path = _split_id(text)
        return "/".join(path[-self._depths.get(path[-1], 1) :])
