"""YAML as plain data that remembers its lines.

Every scalar stays text until a model gives it a type, so `no`, `007` and `1e-5` mean what they
say wherever they stand.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from histodap.errors import HistodapError
from histodap.storage.files import display_path
from histodap.validation import describe

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 200_000
Location = tuple[str | int, ...]


@dataclass
class Document:
    path: Path
    data: dict[str, Any] = field(default_factory=dict)
    places: dict[Location, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        document = cls(path)
        root = _compose(path)
        if root is not None and not isinstance(root, MappingNode):
            raise HistodapError(f"{display_path(path)}:1: expected lines of the form `key: value`")
        if root is not None:
            document.data = document._convert(root, ())
        return document

    def _convert(self, node: Node, location: Location) -> Any:
        place = f"{display_path(self.path)}:{node.start_mark.line + 1}"
        self.places.setdefault(location, place)
        if len(location) > MAX_DEPTH:
            raise HistodapError(f"{place}: nested more than {MAX_DEPTH} levels deep")
        if len(self.places) > MAX_VALUES:
            raise HistodapError(f"{place}: more than {MAX_VALUES:,} values")
        if isinstance(node, SequenceNode):
            return [self._convert(item, (*location, at)) for at, item in enumerate(node.value)]
        if not isinstance(node, MappingNode):
            return None if str(node.tag).endswith(":null") else node.value
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            place = f"{display_path(self.path)}:{key.start_mark.line + 1}"
            if not isinstance(key.value, str):
                raise HistodapError(f"{place}: a key must be plain text")
            inner = (*location, key.value)
            if key.value in mapping:
                first = self.places[inner]
                raise HistodapError(f"{place}: duplicate key {key.value!r}, first at {first}")
            self.places[inner] = place
            mapping[key.value] = self._convert(value, inner)
        return mapping

    def over(self, base: "Document") -> "Document":
        """This document's keys laid over those of `base`, mapping by mapping."""
        return Document(self.path, _merged(base.data, self.data), base.places | self.places)

    def place(self, *location: str | int) -> str:
        """File and line of the deepest part of `location` that was written down."""
        known: Location = ()
        for step in location:
            if (*known, step) in self.places:
                known = (*known, step)
        return self.places.get(known, f"{display_path(self.path)}:1")

    def validated[Model](self, validate: Callable[[dict[str, Any]], Model]) -> Model:
        try:
            return validate(self.data)
        except ValidationError as error:
            lines = (f"{self.place(*_location(e))}: {describe(e)}" for e in error.errors())
            raise HistodapError("\n".join(dict.fromkeys(lines))) from None


def _location(error: ErrorDetails) -> Location:
    return (*error["loc"], error["ctx"]["key"]) if error["type"] == "at_key" else error["loc"]


def _compose(path: Path) -> Node | None:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise HistodapError(
                f"{display_path(path)}: larger than the limit of {MAX_BYTES:,} bytes"
            )
        root: Node | None = YAML(typ="safe", pure=True).compose(path.read_bytes())
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        hint = " (indent with spaces, not tabs)" if "\\t" in str(error.problem) else ""
        if "\xa0".encode() in path.read_bytes():
            hint = " (the file has no-break spaces; replace them with plain ones)"
        raise HistodapError(f"{display_path(path)}:{line}: {error.problem}{hint}") from None
    except YAMLError as error:
        raise HistodapError(f"{display_path(path)}: save it as UTF-8 text ({error})") from None
    except RecursionError:
        raise HistodapError(
            f"{display_path(path)}: nested more than {MAX_DEPTH} levels deep"
        ) from None
    except OSError as error:
        raise HistodapError(f"{display_path(path)}: {error.strerror}") from None
    return root


def _merged(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    merged = base | top
    for key in base.keys() & top.keys():
        if isinstance(base[key], dict) and isinstance(top[key], dict):
            merged[key] = _merged(base[key], top[key])
    return merged
