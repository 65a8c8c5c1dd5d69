"""SHA-256 of values and files, with a memory of the files that have not changed."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Literal

type Algorithm = Literal["sha256", "md5"]
_TABLES: dict[Algorithm, str] = {"sha256": "files", "md5": "md5_files"}
# File systems stamp times coarsely, so a file this fresh could change again unnoticed.
_SETTLING_NS = 2_000_000_000


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def _stamp(path: Path) -> str | None:
    # The change time exposes a replacement that keeps the size and modification time.
    stat = path.stat()
    if time.time_ns() - stat.st_ctime_ns < _SETTLING_NS:
        return None
    return _format_stamp(stat, stat.st_ctime_ns)


def _format_stamp(stat: os.stat_result, change_time: int | str) -> str:
    return f"{stat.st_size} {stat.st_mtime_ns} {change_time} {stat.st_ino}"


def cached_digests(
    paths: Iterable[Path], cache: Path, algorithm: Algorithm = "sha256"
) -> dict[Path, str]:
    """Checksums of many files, reading only those that changed since the last call."""
    stamps = {path: _stamp(path) for path in paths}
    try:
        return _through_cache(stamps, cache, algorithm)
    except sqlite3.DatabaseError:
        cache.unlink()  # damaged, and only a cache
        return _through_cache(stamps, cache, algorithm)


def renew_stamps(paths: Iterable[Path], cache: Path, algorithm: Algorithm) -> None:
    """Keep the cached checksums of files after a chmod, which alters only their change time."""
    rows = []
    for path in paths:
        stat = path.stat()
        rows.append((_format_stamp(stat, stat.st_ctime_ns), bytes(path), _format_stamp(stat, "*")))
    with _open_cache(cache, algorithm) as database:
        database.execute("BEGIN IMMEDIATE")
        query = f"UPDATE {_TABLES[algorithm]} SET stamp = ? WHERE path = ? AND stamp GLOB ?"
        database.executemany(query, rows)
        database.execute("COMMIT")


@contextmanager
def _open_cache(cache: Path, algorithm: Algorithm) -> Iterator[sqlite3.Connection]:
    cache.parent.mkdir(parents=True, exist_ok=True)
    columns = f"path BLOB PRIMARY KEY, stamp, {algorithm}"
    try:
        with closing(sqlite3.connect(cache, timeout=120, isolation_level=None)) as database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute(f"CREATE TABLE IF NOT EXISTS {_TABLES[algorithm]} ({columns})")
            yield database
    except sqlite3.OperationalError as error:
        raise OSError(f"cannot use {cache}: {error}") from error


def _through_cache(
    stamps: dict[Path, str | None], cache: Path, algorithm: Algorithm
) -> dict[Path, str]:
    table = _TABLES[algorithm]
    with _open_cache(cache, algorithm) as database:
        found = {}
        database.execute("BEGIN")
        for path, stamp in stamps.items():
            query = f"SELECT {algorithm} FROM {table} WHERE path = ? AND stamp = ?"
            if row := database.execute(query, (bytes(path), stamp)).fetchone():
                found[path] = row[0]
        database.execute("COMMIT")
        unknown = [path for path in stamps if path not in found]
        with ThreadPoolExecutor(4) as pool:
            checksums = pool.map(partial(file_digest, algorithm=algorithm), unknown)
            found.update(zip(unknown, checksums, strict=True))
        database.execute("BEGIN IMMEDIATE")
        database.executemany(
            f"REPLACE INTO {table} VALUES (?, ?, ?)",
            [(bytes(path), stamps[path], found[path]) for path in unknown if stamps[path]],
        )
        database.execute("COMMIT")
    return found
