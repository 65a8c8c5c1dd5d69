"""Writes into outputs, a full disk and a killed run, with real DVC in one shared capsule."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from histodap.pipeline.dvc_cache import MIN_LINKED_BYTES
from histodap.pipeline.plan import write_stage_files
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import file_digest
from support import capsules, images
from support.capsules import ENVIRONMENT, QUICK, cli, replace_in, shell, table_source

FEATURES_STAGE = "features-main-imported"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """One feature shard is large enough to be linked."""
    directory = tmp_path_factory.mktemp("safety")
    table = images.feature_table(directory / "cohort", 12)
    rng = np.random.default_rng(0)
    for index in range(12):
        tile_count = MIN_LINKED_BYTES // (64 * 4) if index == 0 else 4
        features = rng.normal(size=(tile_count, 64)).astype(np.float32)
        images.write_features(table.with_name(f"f{index}.h5"), features)
    dataset = table_source(table, content="features")
    experiment = QUICK | {"dataset": "main", "controls": False, "unit": "donor"}
    capsule = capsules.make(directory / "capsule", {"main": dataset}, {"main": experiment})
    assert cli(capsule, "run")[0] == 0
    return capsule


@pytest.fixture
def capsule(finished, tmp_path):
    shell(tmp_path, "cp", "-a", finished.root, "capsule")  # keeps hard links and modes
    return Capsule(tmp_path / "capsule")


def get_large_shard(capsule):
    return max(capsule.features("main").glob("*/shards/*"), key=lambda path: path.stat().st_size)


def get_cache_object(capsule, output):
    md5 = file_digest(output, "md5")
    return capsule.root / ".dvc/cache/files/md5" / md5[:2] / md5[2:]


def list_linked_outputs(capsule):
    paths = [*capsule.root.glob("data/**/*"), *capsule.reports.rglob("*")]
    return [path for path in paths if path.is_file() and path.stat().st_nlink > 1]


def list_damaged_objects(directory):
    objects = list(directory.glob("files/md5/*/*"))
    assert objects
    return [path for path in objects if file_digest(path, "md5") != path.parent.name + path.stem]


def damage_in_place(path, keep_mtime=False):
    """As root can, whatever the file's mode."""
    status = path.stat()
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.write(b"damage")
    path.chmod(status.st_mode)
    if keep_mtime:
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def link_as_earlier_releases_did(capsule, output):
    (capsule.root / ".dvc/config").write_text('[cache]\n    type = "hardlink,copy"\n')
    cache_object = get_cache_object(capsule, output)
    output.unlink()
    output.hardlink_to(cache_object)


def test_only_large_shards_are_linked(finished):
    shard = get_large_shard(finished)
    assert list_linked_outputs(finished) == [shard]
    assert shard.samefile(get_cache_object(finished, shard))


def test_push_uploads_no_damaged_bytes(capsule, tmp_path):
    predictions = capsule.analysis("main") / "record/predictions.parquet"
    expected_object = get_cache_object(capsule, predictions).relative_to(
        capsule.root / ".dvc/cache"
    )
    damage_in_place(predictions)
    damage_in_place(get_large_shard(capsule))
    remote = tmp_path / "remote"
    (capsule.root / ".dvc/config.local").write_text(f"['remote \"local\"']\nurl = {remote}\n")
    shell(capsule.root, "dvc", "push", "--remote", "local", "dap-main", FEATURES_STAGE)
    assert list_damaged_objects(remote) == []
    assert (remote / expected_object).exists()


def test_damaged_outputs_are_rebuilt_whatever_their_modification_time(capsule):
    shard = get_large_shard(capsule)
    predictions = capsule.analysis("main") / "record/predictions.parquet"
    expected = [shard.read_bytes(), predictions.read_bytes()]
    damage_in_place(shard, keep_mtime=True)
    link_as_earlier_releases_did(capsule, predictions)
    damage_in_place(predictions)
    os.utime(predictions, (1e9, 1e9))  # as after `cp -rp` of an older analysis
    shell(capsule.root, "dvc", "repro", "dap-main")
    assert [shard.read_bytes(), predictions.read_bytes()] == expected
    assert shard.samefile(get_cache_object(capsule, shard))
    assert list_damaged_objects(capsule.root / ".dvc/cache") == []


def test_an_existing_capsule_gets_the_new_links(capsule):
    link_as_earlier_releases_did(capsule, capsule.analysis("main") / "model/model.json")
    shard = get_large_shard(capsule)
    cache_object = get_cache_object(capsule, shard)
    shard.unlink()
    shutil.copy(cache_object, shard)  # as `dvc pull` does
    write_stage_files(capsule)
    assert list_linked_outputs(capsule) == [shard]
    assert "copy,hardlink" in (capsule.root / ".dvc/config").read_text()


def test_damage_is_found_after_the_link_is_gone(capsule):
    shard = get_large_shard(capsule)
    damage_in_place(shard)
    shard.unlink()
    write_stage_files(capsule)
    assert list_damaged_objects(capsule.root / ".dvc/cache") == []


@pytest.mark.parametrize("last_text", ["", "schema: '2", "  plan:\n", "md5: ", "size: 1"])
def test_a_truncated_lock_file_is_restored(capsule, last_text):
    lock = capsule.root / "dvc.lock"
    expected = lock.read_text()
    lock.write_text(expected[: expected.index(last_text) + len(last_text)])
    assert cli(capsule, "compile")[0] == 0
    assert lock.read_text() == expected


def test_a_run_that_fills_the_disk_leaves_a_complete_lock_file(capsule, monkeypatch):
    lock = capsule.root / "dvc.lock"
    expected = lock.read_text()

    def truncate_lock_file(*_, **__):
        lock.write_text(expected[:50])
        return 1

    monkeypatch.setattr("histodap.pipeline.run.dvc", truncate_lock_file)
    assert "the run stopped" in cli(capsule, "run")[1]
    assert lock.read_text() == expected


def test_truncated_lock_files_without_a_backup_do_not_block_dvc(capsule):
    shutil.rmtree(capsule.root / ".dvc/tmp")
    (capsule.root / ".dvc/tmp").mkdir()
    (capsule.root / ".dvc/tmp/rwlock").write_text('{"wri')
    (capsule.root / "dvc.lock").write_text("schema: '2")
    assert cli(capsule, "compile")[0] == 0
    assert "download-main" in shell(capsule.root, "dvc", "repro", "--dry")


def test_a_merge_conflict_in_the_lock_file_is_left_to_the_user(capsule):
    lock = capsule.root / "dvc.lock"
    replace_in(lock, "stages:", "<<<<<<< HEAD\nstages:")
    assert cli(capsule, "compile")[0] == 0
    assert "<<<<<<< HEAD" in lock.read_text()


def wait_until(condition, timeout):
    deadline = time.monotonic() + timeout
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return result


def open_fifo_if_read(path):
    """None until another process has opened the FIFO to read it."""
    with suppress(OSError):
        return os.open(path, os.O_WRONLY | os.O_NONBLOCK)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("command", "signal_number"),
    [
        ("histodap run", signal.SIGTERM),
        ("histodap run", signal.SIGKILL),
        ("dvc repro", signal.SIGKILL),
    ],
)
def test_killing_a_run_ends_its_stage(capsule, tmp_path, command, signal_number):
    fifo = capsule.scratch / "preflight"  # the plan stage blocks while it reads this file
    fifo.unlink()
    os.mkfifo(fifo)
    # A shell that stays between DVC and the stage, as some do.
    forking_shell = tmp_path / "shell"
    forking_shell.write_text('#!/bin/sh\n/bin/sh "$@"\nexit $?\n')
    forking_shell.chmod(0o755)
    variables = {"SHELL": str(forking_shell) if command == "histodap run" else "/bin/bash"}
    with subprocess.Popen(command.split(), cwd=capsule.root, env=ENVIRONMENT | variables) as run:
        descriptor = wait_until(lambda: open_fifo_if_read(fifo), timeout=120)
        descendants = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal_number)
    try:
        assert descriptor and len(descendants) >= 2
        assert wait_until(lambda: not any(map(is_running, descendants)), timeout=20)
    finally:
        for process in filter(is_running, descendants):
            process.kill()
    os.close(descriptor)


def test_an_unchanged_cache_is_not_read_again(capsule, monkeypatch):
    monkeypatch.setattr("histodap.storage.checksums._SETTLING_NS", 0)
    monkeypatch.setattr("histodap.pipeline.run.dvc", lambda *_, **__: write_stage_files(capsule))
    assert cli(capsule, "run")[0] == 0
    monkeypatch.setattr(
        "histodap.storage.checksums.file_digest", lambda path, **_: pytest.fail(f"read {path}")
    )
    assert cli(capsule, "run")[0] == 0
