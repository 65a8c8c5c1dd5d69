"""Keeps DVC's cache valid, while large shards are stored only once.

A write to a hard-linked output also changes its cache object, and the read-only mode does not stop
root. So DVC copies every output, and histodap links only the large shards. A shard's name contains
its checksum, so copying an older output over it writes the same bytes.
"""

import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from histodap.compute.progress import say
from histodap.errors import HistodapError
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import cached_digests, renew_stamps
from histodap.storage.files import atomic_write, display_path, write_text

MIN_LINKED_BYTES = 1 << 20
_OLD_CACHE_TYPE = "hardlink,copy"
_CACHE_TYPE = "copy,hardlink"
"""DVC makes copies, and leaves an existing hard link in place."""
_TRUSTED_MODE = 0o444
"""DVC never hashes a cache object that has exactly this mode."""
_UNTRUSTED_MODE = _TRUSTED_MODE | stat.S_ISVTX


def upgrade_cache_type(capsule: Capsule) -> None:
    """Replace the `cache.type` of earlier releases, with which DVC links every output."""
    path = capsule.root / ".dvc" / "config"
    if path.exists() and _OLD_CACHE_TYPE in (text := path.read_text(encoding="utf-8")):
        write_text(path, text.replace(_OLD_CACHE_TYPE, _CACHE_TYPE))
        say(f"Set cache.type to {_CACHE_TYPE} in {display_path(path)}; commit that file.")


@dataclass(frozen=True)
class DvcCache:
    capsule: Capsule
    directory: Path
    allows_hard_links: bool

    @classmethod
    def open(cls, capsule: Capsule) -> Self:
        from dvc.config import Config, ConfigError

        dvc_directory = capsule.root / ".dvc"
        try:
            settings = Config(str(dvc_directory))["cache"]
        except ConfigError as error:
            raise HistodapError(f"{display_path(dvc_directory / 'config')}: {error}") from None
        directory = Path(settings.get("dir") or dvc_directory / "cache") / "files" / "md5"
        return cls(capsule, directory, "hardlink" in (settings.get("type") or ()))

    def remove_damaged_objects(self) -> None:
        """Remove each object whose MD5 is not its name, so that DVC reruns its stage."""
        paths = self._list_objects()
        if not self.directory.is_relative_to(self.capsule.root):
            # A shared cache may hold terabytes of other projects, and only a link can damage it.
            paths = [path for path in paths if path.stat().st_nlink > 1]
        for path, md5 in self._compute_md5s(paths).items():
            if md5 != path.parent.name + path.stem:
                path.unlink()

    def separate_small_outputs(self) -> None:
        """Replace each object that is linked to anything but a large shard with a copy."""
        linked = {
            status.st_ino: path
            for path in self._list_objects()
            if (status := path.stat()).st_nlink > 1
        }
        for output in self._list_outputs() if linked else ():
            path = linked.get(output.lstat().st_ino)
            if path and not _is_large_shard(output) and path.samefile(output):
                with atomic_write(path) as scratch:
                    shutil.copyfile(output, scratch)
                    scratch.chmod(_TRUSTED_MODE)

    def link_shards(self, shards: Iterable[Path]) -> None:
        """Make each large shard its own cache object."""
        if not self.allows_hard_links:
            return
        unlinked = [path for path in shards if _is_large_shard(path) and path.stat().st_nlink == 1]
        for shard, md5 in self._compute_md5s(unlinked).items():
            path = self.directory / md5[:2] / md5[2:]
            # Of two equal shards, the first stays linked.
            if not (path.exists() and path.stat().st_nlink > 1):
                # Without hard links, the file system keeps DVC's copy.
                with suppress(OSError), atomic_write(path) as scratch:
                    scratch.hardlink_to(shard)
                    scratch.chmod(_TRUSTED_MODE)

    def distrust_linked_objects(self) -> None:
        """Make the next DVC command, such as `dvc push`, check the linked objects' content.

        Call it only after a run that began with `remove_damaged_objects`.
        """
        linked = [path for path in self._list_objects() if path.stat().st_nlink > 1]
        for path in linked:
            with suppress(OSError):  # another user's file, or a system without this mode
                path.chmod(_UNTRUSTED_MODE)
        renew_stamps(linked, self.capsule.checksum_cache, "md5")

    def _compute_md5s(self, paths: Iterable[Path]) -> dict[Path, str]:
        return cached_digests(paths, self.capsule.checksum_cache, "md5")

    def _list_objects(self) -> list[Path]:
        """Without temporary files. The object of a directory has the suffix `.dir`."""
        paths = self.directory.glob("??/*")
        return [path for path in paths if len(path.stem) == 30 and path.suffix in ("", ".dir")]

    def _list_outputs(self) -> list[Path]:
        """Those of inactive experiments too."""
        data = self.capsule.root / "data"
        directories = [data / name for name in ("download", "tiles", "features", "umap", "dap")]
        return [
            Path(parent, name)
            for directory in (*directories, self.capsule.reports)
            for parent, _, names in os.walk(directory)
            for name in names
        ]


def _is_large_shard(path: Path) -> bool:
    return path.parent.name == "shards" and path.stat().st_size >= MIN_LINKED_BYTES
