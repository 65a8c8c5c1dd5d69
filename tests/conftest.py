import gc
import os
from pathlib import Path
from unittest import mock

import pytest
from huggingface_hub import constants as hub_constants
from hypothesis import settings
from matplotlib.figure import Figure

from histodap.report import contents
from histodap.storage.checksums import file_digest
from support import capsules
from support.server import Server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
# With torch and transformers loaded, a full collection is slow.
gc.set_threshold(100_000)
# For the oracles, which download their own weights. The HTTP client overflows on a huge timeout.
hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, 600)


@pytest.fixture(scope="session", autouse=True)
def reuse_figures():
    """Drawing is most of a small study's time, so each record is drawn once in this process.

    Tests that run histodap in a subprocess check that figures are drawn alike every time.
    """
    draw_figures, figures = contents.draw_figures, {}

    def draw_once(record, tables, directory):
        paths = sorted(path for path in directory.rglob("*") if path.is_file())
        # `empty_figures` patches `savefig`, and its output must not be reused in other modules.
        key = (Figure.savefig, *map(file_digest, paths))
        if key not in figures:
            figures[key] = draw_figures(record, tables, directory)
        return figures[key]

    with mock.patch.object(contents, "draw_figures", draw_once):
        yield


@pytest.fixture(scope="module")
def empty_figures():
    """Skip SVG rendering, for a module that makes no assertion on a report's figures."""
    original_savefig = Figure.savefig

    def save_unless_svg(figure, file, **options):
        if options.get("format") == "svg":
            file.write("<svg></svg>")
        else:
            original_savefig(figure, file, **options)

    with mock.patch.object(Figure, "savefig", save_unless_svg):
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images. Without it such tests skip, except in CI."""
    folder = os.environ.get("HISTODAP_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder).resolve()
    return (pytest.fail if os.environ.get("CI") else pytest.skip)("HISTODAP_DATA names no folder")


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """A real timm architecture of a few thousand seeded weights, from a local file."""
    return capsules.local_encoder("test_resnet", tmp_path_factory.mktemp("weights"))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("histodap.datasets.fetch.FIRST_PAUSE_SECONDS", 0)
    with Server() as running:
        yield running
