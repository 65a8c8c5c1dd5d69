"""Runs `init` on tables whose feature files are empty, since listing them opens none."""

from histodap.datasets.sources import DataSource
from histodap.spec.library import Library
from histodap.storage.capsule import Capsule
from support.capsules import cli


def create_files(directory, names):
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        (directory / name).touch()


def run_init(directory, *options):
    """Return the exit status and the output of `histodap init study`."""
    return cli(Capsule(directory), "init", "study", *options)


def read_study_listing(directory):
    return DataSource.of(Library(Capsule(directory / "study")), "main").listing()


def init_listing(directory, *options):
    status, output = run_init(directory, *options)
    assert status == 0, output
    return read_study_listing(directory)


def get_init_error(directory, *options):
    status, output = run_init(directory, *options)
    assert status == 1, output
    assert not (directory / "study").exists()
    return output
