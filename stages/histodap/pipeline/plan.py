"""The plan stage: writes down everything that each stage's result depends on."""

from contextlib import suppress
from typing import Any

from histodap.compute.hardware import describe_device
from histodap.compute.progress import say
from histodap.datasets.snapshot import Snapshot, take_snapshot
from histodap.datasets.sources import DataSource
from histodap.errors import AbsentError, HistodapError
from histodap.features.weights import get_fallback_epsilon, local_weights
from histodap.pipeline import stages
from histodap.pipeline.dvc_cache import DvcCache, upgrade_cache_type
from histodap.pipeline.dvc_file import dvc_text
from histodap.pipeline.dvc_locks import back_up_lock_file
from histodap.pipeline.graph import Graph, Stage
from histodap.pipeline.ownership import require_inputs_outside_outputs
from histodap.pipeline.spot_check import spot_check_stages
from histodap.spec.encoder import hub_id
from histodap.spec.library import Library
from histodap.storage.capsule import Capsule
from histodap.storage.checksums import digest, file_digest
from histodap.storage.files import display_path, read_json, write_json, write_text
from histodap.storage.versions import get_software_digest, get_stage_code, is_versioned_by_algorithm


def active_graph(capsule: Capsule) -> Graph:
    library = Library(capsule)
    if not (names := library.active()):
        raise HistodapError(
            f"{display_path(capsule.params)} names no experiment; run `histodap run NAME`"
        )
    return Graph(library, names)


def compile_pipeline(graph: Graph) -> None:
    write_text(graph.capsule.root / "dvc.yaml", dvc_text(graph))


def write_stage_files(capsule: Capsule) -> None:
    graph, compiled = active_graph(capsule), capsule.root / "dvc.yaml"
    if not compiled.exists() or compiled.read_text(encoding="utf-8") != dvc_text(graph):
        raise HistodapError(
            "the specs now need other stages than dvc.yaml has; run `histodap run`, "
            "or `histodap compile` and then `dvc repro`"
        )
    say(describe_device())
    back_up_lock_file(capsule)
    snapshots = take_snapshots(graph)
    require_inputs_outside_outputs(graph, snapshots)
    _maintain_cache(graph)
    files = {name: _stage_file(stage, graph, snapshots) for name, stage in graph.stages.items()}
    _preflight(graph, snapshots, digest(files))
    spot_check_stages(graph, snapshots)
    for name, content in files.items():
        write_json(capsule.stage_file(name), content)


def _maintain_cache(graph: Graph) -> None:
    upgrade_cache_type(graph.capsule)
    cache = DvcCache.open(graph.capsule)
    cache.remove_damaged_objects()
    cache.separate_small_outputs()
    for stage in graph.stages.values():  # `dvc pull` and `dvc checkout` make copies
        cache.link_shards(stage.settings.shards(graph.capsule))


def take_snapshots(graph: Graph) -> dict[str, Snapshot]:
    return {name: take_snapshot(DataSource.of(graph.library, name)) for name in graph.datasets}


def _stage_file(stage: Stage, graph: Graph, snapshots: dict[str, Snapshot]) -> dict[str, Any]:
    """The stage's settings, and digests of its code and of the inputs that DVC cannot see."""
    settings, capsule = stage.settings, graph.capsule
    inputs: object = None
    if isinstance(settings, stages.Download):
        inputs = snapshots[settings.dataset].fingerprint
    elif isinstance(settings, stages.Features):
        inputs = weights_of(capsule, settings)
    elif isinstance(settings, stages.Report):
        upstream = {
            name: {"kind": dependency.kind, "code": get_stage_code(dependency.kind)}
            for name, dependency in stage.upstream().items()
        }
        settings = settings.model_copy(update={"stages": upstream})
    elif isinstance(settings, stages.Index):
        others = sorted(capsule.reports.glob("*/provenance.json"))
        if others := [path for path in others if path.parent.name not in graph.experiments]:
            from histodap.audit.outdated import outdated_reports

            outdated = outdated_reports(graph.library, skip=graph.experiments)
            inputs = {p.parent.name: [file_digest(p), outdated.get(p.parent.name)] for p in others}
    content = {
        "kind": stage.kind,
        "code": get_stage_code(stage.kind),
        "settings": settings.model_dump(mode="json"),
        "inputs": inputs,
    }
    if isinstance(settings, stages.Features) and (fixes := _get_encoder_fixes(capsule, settings)):
        content["fixes"] = fixes
    if not is_versioned_by_algorithm(stage.kind):
        content["software"] = get_software_digest()
    return content


def _get_encoder_fixes(capsule: Capsule, settings: stages.Features) -> dict[str, object]:
    """Settings that earlier releases got wrong. Only a stage that has any is rerun for them."""
    if (encoder := settings.encoder) is None:
        return {}
    if not encoder.weights:
        name, _, revision = encoder.name.partition("@")
        return {"revision": revision} if revision and not hub_id(name) else {}
    weights = capsule.resolve(encoder.weights)
    if weights.exists():
        epsilon = get_fallback_epsilon(encoder, weights)
    else:  # `weights_of` has made sure that features are stored
        facts = read_json(capsule.features(settings.folder) / "features.json")
        epsilon = facts["encoder"].get("layer_norm_eps")
    return {"layer_norm_eps": epsilon} if epsilon else {}


def weights_of(capsule: Capsule, settings: stages.Features) -> str | None:
    """The checksum of local weights or, where they are absent, of those behind the features."""
    if not (settings.encoder and settings.encoder.weights):
        return None
    facts = capsule.features(settings.folder) / "features.json"
    if facts.exists() and not capsule.resolve(settings.encoder.weights).exists():
        return str(read_json(facts)["encoder"].get("sha256"))
    return local_weights(capsule, settings.encoder.weights)


def _preflight(graph: Graph, snapshots: dict[str, Snapshot], state: str) -> None:
    """Refuse a study that cannot work before the long stages start; once for each state."""
    passed = graph.capsule.scratch / "preflight"
    if passed.exists() and passed.read_bytes() == state.encode():
        return
    from histodap.pipeline.preflight import check_encoders, preview_study

    listings = {}
    for name, snapshot in snapshots.items():
        with suppress(AbsentError):
            if listing := snapshot.listing or DataSource.of(graph.library, name).preview()[0]:
                listings[name] = listing
    for name in graph.experiments:
        preview_study(graph, name, listings)
    for name in graph.experiments:
        check_encoders(graph, name, listings)
    write_text(passed, state)
