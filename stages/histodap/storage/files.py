"""Whole-or-nothing writes, and JSON that carries its format version."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from histodap.errors import HistodapError

FORMAT_VERSION = 1
"""Of every format but those below."""
_LATER_VERSIONS = {
    "record.json": 4,
    "model.json": 4,
    "provenance.json": 4,
    "features.json": 2,
    "shards.json": 2,
}
PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Like `replacing` for a folder of the user's choice, which must be new or empty."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise HistodapError(f"{display_path(path)} already exists; choose a new folder")
    scratch = path.resolve().with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        scratch.replace(path.resolve())
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def keep_out_of_git(folder: Path) -> None:
    """For tissue and keys, which `git add .` must not stage wherever they were put."""
    above = folder.resolve().parents
    if any((own / ".git").exists() or (own / "params.yaml").exists() for own in above):
        write_text(folder / ".gitignore", "*\n")


def write_text(path: Path, text: str) -> None:
    """Leave an unchanged file alone, so that DVC need not hash it again."""
    content = text.encode()
    if not (path.is_file() and path.read_bytes() == content):
        with atomic_write(path) as scratch:
            scratch.write_bytes(content)


def to_json(content: object) -> str:
    return json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, to_json({"format": current_version(path), **content}))


def current_version(path: Path) -> int:
    return _LATER_VERSIONS.get(path.name, FORMAT_VERSION)


def read_json(path: Path) -> dict[str, Any]:
    return read_versioned_json(path)[0]


def read_versioned_json(path: Path) -> tuple[dict[str, Any], int]:
    with reading(path):
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = content.pop("format")
    check_format(path, version)
    return content, int(version)


def check_format(path: Path, version: object) -> None:
    if str(version) not in map(str, range(1, current_version(path) + 1)):
        raise HistodapError(
            f"{display_path(path)} has format {version}, and this histodap reads up to "
            f"{current_version(path)}; upgrade histodap"
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read one of histodap's own files into advice."""
    try:
        yield
    except HistodapError:
        raise
    except FileNotFoundError:
        raise HistodapError(f"{display_path(path)} is missing; `histodap run` builds it") from None
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise HistodapError(
            f"{display_path(path)} is damaged ({error}); `histodap run` rebuilds it"
        ) from error


def display_path(path: Path) -> str:
    """The path as the user would type it from where they stand."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative
