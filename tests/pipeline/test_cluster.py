"""A real Dask scheduler with two worker processes on loopback."""

import os
import signal
import threading
import time
from functools import partial

import numpy as np
import pytest
from distributed import Client, LocalCluster

from histodap import evaluate
from histodap.compute import parallel
from support import capsules, images
from support.capsules import QUICK, table_source
from support.cohorts import cohort


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as own,
    ):
        yield own


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.slow
def test_one_worker_two_workers_and_a_cluster_give_identical_reports(
    tmp_path, tiny_encoder, client, monkeypatch
):
    dataset = table_source(images.slide_table(tmp_path), tiles={"size": 128})
    experiment = QUICK | {
        "dataset": "main",
        "encoder": tiny_encoder,
        "heads": ["svm", "rf", "fch", "logistic"],
    }
    experiment |= {
        "rf": {"trees": 20},
        "fch": {"hidden": [8], "epochs": 3},
        "augment": {"views": 1},
        "controls": False,
    }
    reports = []
    for name, value in (
        ("WORKERS", "1"),
        ("WORKERS", "2"),
        ("SCHEDULER", client.scheduler.address),
    ):
        monkeypatch.setenv(f"HISTODAP_{name}", value)
        capsule = capsules.build(
            capsules.make(tmp_path / str(len(reports)), {"main": dataset}, {"main": experiment})
        )
        reports.append((capsule.report("main") / "provenance.json").read_text())
    assert reports[0] == reports[1] == reports[2]
    assert tasks_done(client) >= 8 + 8 + 3


def test_a_worker_killed_midway_changes_nothing(client, monkeypatch):
    def run():
        return evaluate(
            *cohort(80, width=100),
            heads=["rf"],
            repeats=4,
            controls=False,
            settings={"rf": {"trees": 150}},
        )

    expected, victim, start = run(), min(client.run(os.getpid).values()), tasks_done(client)
    killed_after = []

    def kill():
        while (done := tasks_done(client) - start) < 4:
            time.sleep(0.01)
        os.kill(victim, signal.SIGKILL)
        killed_after.append(done)

    threading.Thread(target=kill, daemon=True).start()
    monkeypatch.setenv("HISTODAP_SCHEDULER", client.scheduler.address)
    assert run().table.equals(expected.table)
    assert killed_after[0] < 20


def storage_and_sum(features, _):
    return type(features.base), features.sum()


def test_workers_map_the_features_and_get_no_copy(client, tmp_path, monkeypatch):
    monkeypatch.setenv("HISTODAP_SCHEDULER", client.scheduler.address)
    features, token = np.ones((1000, 100)), parallel.shared_folder.set(tmp_path)
    try:
        found = parallel.parallel_map(partial(storage_and_sum, features), [0], "")
    finally:
        parallel.shared_folder.reset(token)
    assert found == [(np.memmap, 100_000)] and not list(tmp_path.iterdir())
