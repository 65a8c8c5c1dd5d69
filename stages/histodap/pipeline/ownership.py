"""Refuses inputs inside a stage's output, where the stage or DVC would delete or cache them."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from histodap.datasets.annotation_files import find_annotation_files
from histodap.datasets.listing import Listing, files_of
from histodap.datasets.regions import find_mask_files
from histodap.datasets.snapshot import Snapshot
from histodap.datasets.sources import DataSource
from histodap.errors import HistodapError, raise_if_any
from histodap.pipeline import stages
from histodap.pipeline.graph import Graph
from histodap.spec.dataset import SOURCE_PATHS
from histodap.spec.library import Library
from histodap.storage.files import display_path

type _FileId = tuple[int, int]
"""A device and an inode. Unlike a path, it is the same through a symlink or a bind mount."""


def require_inputs_outside_outputs(
    graph: Graph, snapshots: Mapping[str, Snapshot] | None = None
) -> None:
    """Check the paths in every spec, and each file that an active dataset lists.

    Without `snapshots`, the datasets are listed here.
    """
    if not (outputs := _index_outputs(graph)):
        return

    @cache
    def find_output(path: Path) -> str | None:
        """The output that holds `path`, or holds a symlink that leads to it."""
        if (file_id := _get_file_id(path)) is None or path == path.parent:
            return None
        if output := outputs.get(file_id) or find_output(path.parent):
            return output
        return find_output(path.parent / path.readlink()) if path.is_symlink() else None

    first_paths: dict[tuple[str, str], Path] = {}
    for spec, path in (*_list_spec_paths(graph.library), *_list_files(graph, snapshots)):
        if output := find_output(path):
            first_paths.setdefault((spec, output), path)
    raise_if_any(
        "A run would delete or overwrite these inputs. Move them, for example to inputs/, "
        "and update the spec or link that names them",
        [
            f"{display_path(path)}, an input of {spec}, is in {output}"
            for (spec, output), path in first_paths.items()
        ],
    )


def _get_file_id(path: Path) -> _FileId | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _index_outputs(graph: Graph) -> dict[_FileId, str]:
    """A description of each existing output, and of each directory that one links to."""
    outputs = {}
    for name, stage in graph.stages.items():
        paths = [*stage.cached, *stage.resumable, *stage.in_git]
        if isinstance(stage.settings, stages.Report):
            paths = [graph.capsule.report(stage.settings.experiment)]
        for output in paths:
            for path in (output, *_list_subdirectories(output)):
                if file_id := _get_file_id(path):
                    outputs[file_id] = f"{display_path(output)}, which stage {name} writes"
    return outputs


def _list_subdirectories(directory: Path) -> list[Path]:
    return [Path(parent, name) for parent, names, _ in os.walk(directory) for name in names]


def _list_spec_paths(library: Library) -> Iterator[tuple[str, Path]]:
    """Inactive specs count too. One that is invalid is reported when it is used."""
    for name, directory in library.links.items():
        yield f"dataset {name!r}", directory
    for name in library.files("datasets"):
        with suppress(HistodapError):
            for path in _resolve_source_paths(DataSource.of(library, name)):
                yield f"dataset {name!r}", path
    for name in library.files("experiments"):
        with suppress(HistodapError):
            for encoder in library.experiment(name).encoders:
                if encoder.weights:
                    yield f"experiment {name!r}", library.capsule.resolve(encoder.weights)


def _resolve_source_paths(source: DataSource) -> Iterator[Path]:
    for key in SOURCE_PATHS:
        if not (written := getattr(source.dataset.source, key, None)):
            continue
        path = source.capsule.resolve(written)
        for candidate in (path, source.link / path.name) if source.link else (path,):
            yield candidate
            if key == "masks":
                yield from find_mask_files(candidate).values()
            elif key == "regions":
                yield from find_annotation_files(candidate).values()
            elif key == "splits":
                yield from (file for file in candidate.glob("*") if file.is_file())


def _list_files(
    graph: Graph, snapshots: Mapping[str, Snapshot] | None
) -> Iterator[tuple[str, Path]]:
    for name in graph.datasets:
        listing = snapshots[name].listing if snapshots else _try_listing(graph.library, name)
        if listing is None:
            continue
        # A `files` directory that contains the capsule lists its outputs, as excluded entries.
        is_searched = getattr(graph.datasets[name].source, "files", None)
        entries = listing.included if is_searched else listing.entries
        for files in files_of([listing.root / entry.path for entry in entries]):
            yield from ((f"dataset {name!r}", file) for file in files)


def _try_listing(library: Library, name: str) -> Listing | None:
    """None if the dataset cannot be listed. The plan stage then stops the run with the reason."""
    source = DataSource.of(library, name)
    with suppress(HistodapError):
        return source.listing() if source.is_users else None
    return None
