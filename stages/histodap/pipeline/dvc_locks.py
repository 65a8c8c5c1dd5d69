"""Repairs the lock files that a full disk or a killed process leaves, and that block DVC."""

import re
from contextlib import suppress

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from histodap.compute.progress import say
from histodap.storage.capsule import Capsule
from histodap.storage.files import atomic_write, display_path

_BACKUP_PATH = ".dvc/tmp/dvc.lock.backup"
_MERGE_CONFLICT_MARKER = b"<<<<<<<"


def remove_stale_rwlock(capsule: Capsule) -> None:
    """DVC trusts a killed run's process id, which a new container gives to something else."""
    import psutil

    lock = capsule.root / ".dvc" / "tmp" / "rwlock"
    if not lock.exists():
        return
    for pid in re.findall(rb'"pid": (\d+)', lock.read_bytes()):
        with suppress(psutil.NoSuchProcess):
            if any("dvc" in word for word in psutil.Process(int(pid)).cmdline()[:3]):
                return
    lock.unlink()


def back_up_lock_file(capsule: Capsule) -> None:
    """DVC rewrites dvc.lock in place after each stage, so a full disk truncates it."""
    lock = capsule.root / "dvc.lock"
    if lock.exists() and _is_complete(content := lock.read_bytes()):
        with atomic_write(capsule.root / _BACKUP_PATH) as scratch:
            scratch.write_bytes(content)


def restore_lock_file(capsule: Capsule) -> None:
    """Replace a truncated dvc.lock with its backup. This only renames, so it needs no free space.

    An older dvc.lock is safe: DVC reruns each stage whose checksums differ from it.
    """
    lock = capsule.root / "dvc.lock"
    if not lock.exists():
        return
    content = lock.read_bytes()
    if _MERGE_CONFLICT_MARKER in content or _is_complete(content):
        return
    backup = capsule.root / _BACKUP_PATH
    backup.parent.mkdir(parents=True, exist_ok=True)
    truncated = lock.replace(backup.with_suffix(".truncated"))
    outcome = "Every stage runs again, and keeps its finished work"
    if backup.exists():
        backup.replace(lock)
        outcome = "Its last complete version is restored"
    say(f"dvc.lock was incomplete, and is moved to {display_path(truncated)}. {outcome}.")


def _is_complete(content: bytes) -> bool:
    from dvc.schema import COMPILED_LOCKFILE_SCHEMA
    from dvc.utils.strictyaml import YAMLValidationError, validate

    try:
        validate(YAML(typ="safe").load(content), COMPILED_LOCKFILE_SCHEMA)
    except (YAMLError, YAMLValidationError):
        return False
    return content.endswith(b"\n")
