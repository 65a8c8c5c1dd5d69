"""Checks stored tiles and features after an upgrade, which does not rerun their stages."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from histodap.compute.parallel import shared_folder
from histodap.compute.progress import say
from histodap.datasets.snapshot import Snapshot
from histodap.errors import AbsentError, HistodapError
from histodap.pipeline.graph import Graph
from histodap.pipeline.stages import ReadsFiles, ShardedStage
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import digest
from histodap.storage.files import write_text
from histodap.storage.shards import read_ledger, write_ledger
from histodap.storage.versions import get_software_digest


def spot_check_stages(graph: Graph, snapshots: Mapping[str, Snapshot]) -> None:
    """Make DVC rerun each stage whose stored shards the installed software does not reproduce."""
    token = shared_folder.set(graph.capsule.scratch)
    try:
        for name, stage in graph.stages.items():
            if isinstance(stage.settings, ShardedStage):
                _spot_check_stage(graph.capsule, name, stage.settings, snapshots)
    finally:
        shared_folder.reset(token)


def _spot_check_stage(
    capsule: Capsule, name: str, settings: ShardedStage, snapshots: Mapping[str, Snapshot]
) -> None:
    shard_directory = settings.get_shard_directory(capsule)
    ledger = read_ledger(shard_directory)
    software = get_software_digest()
    if not ledger.stamps or ledger.software == software:
        return
    # A pass is recorded outside the stage's output, because DVC reruns a changed output.
    marker = capsule.scratch / "spot-checks" / name
    state = digest([software, ledger])
    if marker.exists() and marker.read_bytes() == state.encode():
        return
    try:
        builder = settings.create_builder(capsule, partial(_find_local_root, capsule, snapshots))
        is_reproduced = builder is not None and builder.spot_check()
    except HistodapError as error:
        say(f"{name} was stored by other software, and cannot be spot-checked: {error}")
        return
    if is_reproduced:
        write_text(marker, state)
    else:
        # The stage repeats the check with its current inputs, and decides what to compute again.
        write_ledger(shard_directory, ledger._replace(software=None))


def _find_local_root(
    capsule: Capsule, snapshots: Mapping[str, Snapshot], files: ReadsFiles
) -> Path:
    """The directory of a dataset's files. Unlike the stage, this never downloads them."""
    dataset = files.download.dataset
    source = files.download.source(capsule)
    if listing := snapshots[dataset].listing:
        root = listing.root
    elif source.is_users:
        raise AbsentError(f"the files of dataset {dataset!r} are not on this machine")
    else:
        root = source.stored_root()
    listed_files = files.manifest(capsule).to_read(root)
    if not all(file.path.exists() for file in listed_files if file.sha256):
        raise AbsentError(f"some files of dataset {dataset!r} are not on this machine")
    return root
