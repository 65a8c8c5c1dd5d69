"""Class folders from a zip or tar archive at a URL."""

import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from histodap.compute.progress import progress
from histodap.datasets.fetch import BadDownloadError, fetch, require_space
from histodap.datasets.folders import choose
from histodap.datasets.listing import MAX_FILES, Entry
from histodap.errors import HistodapError
from histodap.spec.dataset import ArchiveSource
from histodap.storage.checksums import file_digest
from histodap.storage.files import atomic_write

MAX_EXPANSION = 100
_ALWAYS_ALLOWED_BYTES = 100_000_000


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


def unpack(source: ArchiveSource, folder: Path, root: Path) -> list[Entry]:
    """Download the archive and take out the files that the spec chooses, and no others."""
    archive = folder / f"{source.checksum.partition(':')[2]}.archive"
    if not archive.exists():
        require_space(folder, source.bytes or 0, source.url)
        with progress("Downloading", source.bytes or 0) as advance:
            fetch(source.url, archive, source.bytes, partial(_check, source.checksum), advance)
    try:
        with _members(archive) as listed:
            members = _below(source, listed, archive.stat().st_size)
            entries = choose(members, source, source.url)
            chosen = {entry.path for entry in entries if not (root / entry.path).exists()}
            require_space(folder, sum(members[path].size for path in chosen), source.url)
            # In archive order, because a compressed tar cannot seek backwards cheaply.
            for path in (path for path in members if path in chosen):
                content = members[path].open()
                assert content is not None
                with atomic_write(root / path) as scratch, content, scratch.open("wb") as file:
                    shutil.copyfileobj(content, file)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        archive.unlink()
        raise HistodapError(f"{source.url}: not a readable zip or tar archive ({error})") from None
    return entries


def _check(expected: str, path: Path) -> None:
    algorithm = expected.partition(":")[0]
    if (found := f"{algorithm}:{file_digest(path, algorithm)}") != expected:
        raise BadDownloadError(f"its checksum is {found}, and the spec says {expected}")


@contextmanager
def _members(archive: Path) -> Iterator[Iterator[_Member]]:
    """Plain files only: links and devices are never made."""
    if zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            files = (info for info in zipped.infolist() if not info.is_dir())
            yield (_Member(f.filename, f.file_size, partial(zipped.open, f)) for f in files)
    else:
        with tarfile.open(archive) as tar:
            yield (_Member(f.name, f.size, partial(tar.extractfile, f)) for f in tar if f.isfile())


def _below(source: ArchiveSource, members: Iterator[_Member], packed: int) -> dict[str, _Member]:
    found, unpacked = {}, 0
    for count, member in enumerate(members):
        path = PurePosixPath(member.name.replace("\\", "/"))
        unpacked += member.size
        if path.is_absolute() or ".." in path.parts:
            raise HistodapError(f"{source.url}: {member.name!r} points outside the archive")
        if count >= MAX_FILES or unpacked > max(MAX_EXPANSION * packed, _ALWAYS_ALLOWED_BYTES):
            raise HistodapError(
                f"{source.url}: past the limits of {MAX_FILES:,} files "
                f"and {MAX_EXPANSION} times its packed size"
            )
        if path.is_relative_to(source.folder):
            found[str(path.relative_to(source.folder))] = member
    return found
