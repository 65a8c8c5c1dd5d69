"""A directory of work units that survives an interrupted stage, and an upgrade.

A shard is named `<key>-<checksum>`. The key says what it is a shard of, and the checksum that it is
still whole. A ledger beside the directory holds each key's stamp: the algorithm version and inputs
for which its shard is valid. When the stamp changes, the shard is checked and, if the same, kept.

The ledger also names the software that last built the directory. Other software recomputes a
sample of the shards before it reuses any, in case an output changed without a new version.
"""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from histodap.compute.parallel import parallel_map
from histodap.compute.progress import say
from histodap.errors import HistodapError
from histodap.storage.checksums import cached_digests, file_digest
from histodap.storage.files import PARTIAL_SUFFIX, display_path, read_json, write_json
from histodap.storage.versions import get_software_digest

SPOT_CHECK_SHARD_COUNT = 4
_DIGITS = 20


def content_of(name: str) -> str:
    """The checksum in a shard's name."""
    return name[_DIGITS + 1 : 2 * _DIGITS + 1]


class Ledger(NamedTuple):
    stamps: dict[str, str]
    software: str | None
    """None in format 1, and after a failed spot check."""


def read_ledger(shard_directory: Path) -> Ledger:
    """An empty ledger if the file is missing or damaged."""
    with suppress(HistodapError):
        stored = read_json(shard_directory.with_suffix(".json"))
        return Ledger(dict(stored["stamps"]), stored.get("software"))
    return Ledger({}, None)


def write_ledger(shard_directory: Path, ledger: Ledger) -> None:
    write_json(shard_directory.with_suffix(".json"), ledger._asdict())


@dataclass(frozen=True)
class Job[Source]:
    source: Source
    key: str
    stamp: str
    earlier: str | None = None
    """The shard that the last run had for this source, perhaps under another key."""


class ShardBuilder(Protocol):
    """Produces one stage's shards, with their index."""

    def build(self) -> None: ...

    def spot_check(self) -> bool:
        """Whether every shard is stored and a sample of them is reproduced. Writes nothing."""
        ...


@dataclass(frozen=True)
class ShardFolder[Source]:
    folder: Path
    suffix: str
    checksum_cache: Path
    write: Callable[[Source, Path], None]
    is_reproduced: Callable[[Source, Path], bool]
    """The spot check: recomputes all or part of a shard, and compares it with the stored one."""
    is_same: Callable[[Source, Path], bool] | None = None
    """Whether `write` would give what a shard holds. By default it is written and compared."""
    is_final: Callable[[Path], bool] | None = None
    """Whether a shard is worth keeping at all, or records a failure that may have passed."""

    def build(self, jobs: Sequence[Job[Source]], description: str) -> list[Path]:
        """One shard per job, in order."""
        self.folder.mkdir(parents=True, exist_ok=True)
        ledger = read_ledger(self.folder)
        shards = self._find(jobs)
        valid_jobs = self._select_valid_jobs(jobs, shards, ledger)
        is_other_software = ledger.software != get_software_digest()
        if is_other_software and not self._is_sample_reproduced(valid_jobs, shards):
            say(f"{display_path(self.folder)} failed its spot check, and is computed again.")
            # Removed now, because a run that is killed would leave the next to reuse them.
            for path in self.folder.iterdir():
                path.unlink()
            shards = {}
            valid_jobs = []
        valid_keys = {job.key for job in valid_jobs}
        pending = [(job, shards.get(job.key)) for job in jobs if job.key not in valid_keys]
        # Written first, so that a killed run can trust the shards that it finished.
        unverified_keys = {job.key for job, shard in pending if shard}
        self._write_ledger(job for job in jobs if job.key not in unverified_keys)
        updated = parallel_map(self._update, pending, description)
        shards.update(zip((job.key for job, _ in pending), updated, strict=True))
        self._write_ledger(jobs)
        for path in {*self.folder.iterdir()} - {*shards.values()}:
            path.unlink()
        return [shards[job.key] for job in jobs]

    def spot_check(self, jobs: Sequence[Job[Source]]) -> bool:
        """Whether every job has a valid stamp, and a sample of their shards is reproduced."""
        ledger = read_ledger(self.folder)
        if any(ledger.stamps.get(job.key) != job.stamp for job in jobs):
            return False
        shards = self._find(jobs)
        return self._is_sample_reproduced(self._select_valid_jobs(jobs, shards, ledger), shards)

    def _select_valid_jobs(
        self, jobs: Sequence[Job[Source]], shards: Mapping[str, Path], ledger: Ledger
    ) -> list[Job[Source]]:
        return [
            job
            for job in jobs
            if job.key in shards
            and ledger.stamps.get(job.key) == job.stamp
            and (self.is_final is None or self.is_final(shards[job.key]))
        ]

    def _is_sample_reproduced(
        self, jobs: Sequence[Job[Source]], shards: Mapping[str, Path]
    ) -> bool:
        # Keys are digests, so their order is a fixed random order.
        sample = sorted(jobs, key=lambda job: job.key)[:SPOT_CHECK_SHARD_COUNT]
        items = [(job.source, shards[job.key]) for job in sample]
        return all(parallel_map(self._check_shard, items, "Spot-checking stored shards"))

    def _check_shard(self, item: tuple[Source, Path]) -> bool:
        return self.is_reproduced(*item)

    def _write_ledger(self, jobs: Iterable[Job[Source]]) -> None:
        stamps = {job.key: job.stamp for job in jobs}
        write_ledger(self.folder, Ledger(stamps, get_software_digest()))

    def _find(self, jobs: Sequence[Job[Source]]) -> dict[str, Path]:
        """Each job's shard, where a whole one is there."""
        checksums = cached_digests(self.folder.glob(f"*{self.suffix}"), self.checksum_cache)
        whole = {p.name: p for p, own in checksums.items() if content_of(p.name) == own[:_DIGITS]}
        by_key = {name[:_DIGITS]: path for name, path in whole.items()}
        found = {
            job.key: by_key.get(job.key[:_DIGITS]) or whole.get(job.earlier or "") for job in jobs
        }
        return {key: path for key, path in found.items() if path}

    def _update(self, item: tuple[Job[Source], Path | None]) -> Path:
        job, old = item
        if old and self.is_same and self.is_same(job.source, old):
            return old
        scratch = self.folder / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
        try:
            self.write(job.source, scratch)
            checksum = file_digest(scratch)[:_DIGITS]
            if old and content_of(old.name) == checksum:
                return old
            if old and old.name.startswith(job.key[:_DIGITS]):
                old.unlink()
            return scratch.replace(self.folder / f"{job.key[:_DIGITS]}-{checksum}{self.suffix}")
        finally:
            scratch.unlink(missing_ok=True)
