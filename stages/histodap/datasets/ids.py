"""Matches ids, as tables give them, with files and with each other."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from histodap.datasets.listing import KNOWN_SUFFIXES, stem_of
from histodap.errors import HistodapError, format_list

_UUID = re.compile(r"\.[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")


def whole_number(text: str) -> str:
    """Without the `.0` that pandas adds to the numbers of a column with gaps."""
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text


def id_key(text: str) -> str:
    """What is left of a slide's id or path without its folder, extension, case and TCGA's UUID."""
    name = unicodedata.normalize("NFC", text.replace("\\", "/").rpartition("/")[2])
    return whole_number(_UUID.sub("", stem_of(name).casefold()).removesuffix(".ome"))


class FileIndex:
    """Finds the file that an id stands for, among paths below one folder."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_key = defaultdict(list)
        for path in paths:
            self._by_key[id_key(path)].append(path)

    def find(self, text: str) -> str | None:
        found, text = self._by_key.get(id_key(text), []), normalized_path(text)
        for is_meant in (
            lambda path: path == text,
            lambda path: f"/{path}".endswith(f"/{text}"),
            lambda path: f"/{stem_of(path)}".endswith(f"/{stem_of(text)}"),
        ):
            found = list(filter(is_meant, found)) or found
        if len(found) > 1:
            raise HistodapError(
                f"{text!r} could be {format_list(found)}; name a folder that holds only one"
            )
        # Two scans of one TCGA slide differ in their UUIDs alone.
        uuids = {own[0] for name in (text, *found) if (own := _UUID.search(stem_of(name).lower()))}
        return found[0] if found and len(uuids) < 2 else None


def normalized_path(text: str) -> str:
    return posixpath.normpath(text.replace("\\", "/"))


class TablePaths:
    """Paths relative to a table. One without an extension is sought in the folder that it names."""

    def __init__(self, root: Path) -> None:
        self._root, self._folders = root, dict[str, FileIndex]()

    def find(self, text: str) -> str:
        path = normalized_path(text)
        decomposed = unicodedata.normalize("NFD", path)  # as macOS names its files
        if decomposed != path and (self._root / decomposed).exists():
            return decomposed
        if stem_of(path) != path or (self._root / path).is_file():
            return path
        folder = posixpath.dirname(path)
        if folder not in self._folders:
            files = (self._root / folder).glob("[!.]*")
            self._folders[folder] = FileIndex(
                posixpath.join(folder, f.name) for f in files if f.suffix.lower() in KNOWN_SUFFIXES
            )
        return self._folders[folder].find(path) or path


def companions(folder: Path, suffix_pattern: str) -> dict[str, Path]:
    """The masks or annotations in a folder, by the key of their slide."""
    ending = re.compile(rf"([-_.]mask|_mask_use)?\.({suffix_pattern})$", re.IGNORECASE)
    found: dict[str, Path] = {}
    for path in sorted(folder.rglob("[!.]*")):
        name, count = ending.subn("", path.name)
        if count and (first := found.setdefault(id_key(name), path)) != path:
            raise HistodapError(f"{first.name} and {path.name} are for the same slide")
    return found
