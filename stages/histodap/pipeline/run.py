"""`histodap run`: compiles dvc.yaml and has DVC reproduce it."""

import os
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from ruamel.yaml import YAML

from histodap.compute.parallel import SCHEDULER_VARIABLE, WORKERS_VARIABLE
from histodap.compute.progress import say
from histodap.compute.watchdog import RUN_PID_VARIABLE, die_with_parent
from histodap.errors import HistodapError
from histodap.pipeline import stages
from histodap.pipeline.dvc_cache import DvcCache, upgrade_cache_type
from histodap.pipeline.dvc_locks import back_up_lock_file, remove_stale_rwlock, restore_lock_file
from histodap.pipeline.graph import Graph
from histodap.pipeline.launcher import launching
from histodap.pipeline.ownership import require_inputs_outside_outputs
from histodap.pipeline.plan import active_graph, compile_pipeline, take_snapshots, weights_of
from histodap.spec.library import Library
from histodap.storage.capsule import Capsule
from histodap.storage.files import atomic_write, display_path, keep_out_of_git, write_text


def dvc(capsule: Capsule, *arguments: str, variables: dict[str, str] | None = None) -> int:
    # The stages must find this histodap even when its environment is not activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    environment = os.environ | {"PATH": path, "DVC_NO_ANALYTICS": "1"} | (variables or {})
    environment[RUN_PID_VARIABLE] = str(os.getpid())
    command = [sys.executable, "-m", "dvc", *arguments]
    with _exit_on_sigterm():
        return subprocess.run(
            command, cwd=capsule.root, env=environment, check=False, preexec_fn=die_with_parent
        ).returncode


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """By default SIGTERM skips all cleanup, and process 1 of a container ignores it."""
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def run_lock(capsule: Capsule) -> AbstractContextManager[object]:
    """The system frees this lock when a process dies, so a killed run never blocks the next."""
    try:
        return FileLock(capsule.scratch / "run.lock").acquire(blocking=False)
    except Timeout:
        raise HistodapError(
            "another `histodap run` is at work in this capsule; wait for it"
        ) from None


def edit_yaml(path: Path, key: str, value: object) -> None:
    """Set one key, keeping the file's comments."""
    yaml = YAML()
    content = (yaml.load(path.read_bytes()) if path.exists() else None) or {}
    content[key] = value
    with atomic_write(path) as scratch:
        yaml.dump(content, scratch)


def require_own_data_folder(capsule: Capsule) -> None:
    """DVC cannot track outputs behind a link."""
    data = capsule.root / "data"
    for folder in (
        data,
        capsule.reports,
        *(own for own in data.glob("*") if own != capsule.scratch),
    ):
        if folder.is_symlink():
            raise HistodapError(
                f"{display_path(folder)} is a link to {folder.resolve()}, and DVC cannot track "
                "files behind a link. Remove the link, and move the whole capsule to that disk or "
                "mount the disk here. store/ may be a link"
            )


def prepare(capsule: Capsule, names: Sequence[str] = ()) -> Graph:
    """Activate the named experiments, and bring dvc.yaml up to date."""
    require_own_data_folder(capsule)
    remove_stale_rwlock(capsule)
    restore_lock_file(capsule)
    back_up_lock_file(capsule)
    library = Library(capsule)
    if added := [name for name in dict.fromkeys(names) if name not in library.active()]:
        wanted = [*library.active(), *added]
        _require_inputs(Graph(library, wanted))
        edit_yaml(capsule.params, "experiments", wanted)
        say(
            f"Added to the active experiments in {display_path(capsule.params)}: {', '.join(added)}"
        )
    graph = active_graph(capsule)
    require_inputs_outside_outputs(graph)
    compile_pipeline(graph)
    upgrade_cache_type(capsule)
    if (capsule.root / "readers").is_dir():
        keep_out_of_git(capsule.root / "readers")
    in_git = any((folder / ".git").exists() for folder in (capsule.root, *capsule.root.parents))
    if not in_git and not (local := capsule.root / ".dvc" / "config.local").exists():
        write_text(local, "[core]\n    no_scm = true\n")
    return graph


def _require_inputs(graph: Graph) -> None:
    """An experiment whose files are absent would stop every later run if it were activated."""
    require_inputs_outside_outputs(graph, take_snapshots(graph))
    for stage in graph.stages.values():
        if isinstance(stage.settings, stages.Features):
            weights_of(graph.capsule, stage.settings)


def run(capsule: Capsule, names: Sequence[str], workers: int | None, scheduler: str | None) -> None:
    chosen = {WORKERS_VARIABLE: workers, SCHEDULER_VARIABLE: scheduler}
    variables = {name: str(value) for name, value in chosen.items() if value is not None}
    with run_lock(capsule), launching(capsule.root, variables) as variables:
        graph = prepare(capsule, names)
        partial = bool(names) and set(names) != set(graph.experiments)
        targets = [f"report-{name}" for name in names] if partial else []
        if dvc(capsule, "repro", *targets, variables=variables):
            restore_lock_file(capsule)  # now, so that a plain `dvc repro` works too
            raise HistodapError(
                "the run stopped; finished work is kept, and the next run resumes it"
            )
        if partial:
            stages.Index().run(capsule)
        back_up_lock_file(capsule)
        DvcCache.open(capsule).distrust_linked_objects()
    for name in names or graph.experiments:
        say(f"Report: {display_path(capsule.report(name) / 'report.html')}")
