"""Writes a graph as dvc.yaml."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from histodap.pipeline.graph import Graph, Stage
from histodap.spec.experiment import Sweep

_HEADER = """\
# Compiled by `histodap compile` from params.yaml and specs/. Do not edit.
# `plan` always runs. It writes each stage's settings and its code and input digests to
# data/plan/, so a stage reruns exactly when one of those changes.
"""


def dvc_text(graph: Graph) -> str:
    capsule = graph.capsule

    def listed(paths: Iterable[Path], **flags: bool) -> list[Any]:
        names = dict.fromkeys(map(capsule.relative, paths))
        return [{name: dict(flags)} if flags else name for name in names]

    def read_from(stage: Stage) -> list[Path]:
        provenance = [path for path in stage.in_git if path.name == "provenance.json"]
        return provenance or stage.cached + stage.resumable

    plans = listed(map(capsule.stage_file, graph.stages), cache=False)
    stages = {"plan": {"cmd": "histodap stage plan", "always_changed": True, "outs": plans}}
    for name, stage in graph.stages.items():
        stages[name] = {
            "cmd": f"histodap stage {name}",
            "deps": listed(
                [capsule.stage_file(name), *(path for s in stage.after for path in read_from(s))]
            ),
            "outs": listed(stage.cached)
            + listed(stage.resumable, persist=True)
            + listed(stage.in_git, cache=False, persist=True),
        }
    metrics = listed(capsule.report(name) / "metrics.json" for name in graph.experiments)
    plots = []
    for name, experiment in graph.experiments.items():
        sweep = isinstance(experiment, Sweep)
        table = capsule.report(name) / ("results.csv" if sweep else "tables/curve.csv")
        plot = {
            "template": "scatter",
            "x": "size" if sweep else "n_features",
            "y": experiment.task_type.headline[0],
        }
        plots.append({capsule.relative(table): plot})
    text, yaml = io.StringIO(), YAML()
    yaml.width = 200
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump({"stages": stages, "metrics": metrics, "plots": plots}, text)
    return _HEADER + text.getvalue()
