"""Real temporary capsules, run through DVC or, where DVC is not the subject, in this process."""

import json
import os
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pandas as pd
from typer.testing import CliRunner

from histodap.cli import app
from histodap.pipeline.init import dvc_files
from histodap.pipeline.plan import write_stage_files
from histodap.pipeline.run import prepare
from histodap.pipeline.stages import run_stage
from histodap.storage.capsule import Capsule
from histodap.storage.files import write_text

ROOT = Path(__file__).parents[2]
QUICK = {"heads": ["svm"], "repeats": 1, "folds": 3, "fractions": [0.5, 1], "umap": False}
ENVIRONMENT = os.environ | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}


def local_encoder(name, folder, seed=0):
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    model = timm.create_model(name)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):  # the defaults would hide a wrong folding
            for tensor, middle in (
                (module.weight, 1),
                (module.running_var, 1),
                (module.running_mean, 0),
            ):
                tensor.data.uniform_(middle - 0.2, middle + 0.2)
    save_file(model.state_dict(), folder / f"{name}.safetensors")
    return {
        "name": f"{name}.{model.pretrained_cfg['tag']}",
        "weights": str(folder / f"{name}.safetensors"),
    }


def fake_library_release(directory, distribution):
    """A directory for PYTHONPATH, with which the installed library reports another version."""
    metadata = f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 999.0\n"
    name = distribution.replace("-", "_")
    write_text(directory / f"site/{name}-999.0.dist-info/METADATA", metadata)
    return directory / "site"


def table_source(path, **more):
    return {"source": {"kind": "table", "path": str(path)}, **more}


def write_spec(capsule, kind, name, spec):
    write_text(capsule.specs(kind) / f"{name}.yaml", json.dumps(spec, indent=1))


def make(folder, datasets, experiments):
    capsule = Capsule(folder)
    for kind, specs in (("datasets", datasets), ("experiments", experiments)):
        for name, spec in specs.items():
            write_spec(capsule, kind, name, spec)
    write_text(capsule.params, json.dumps({"experiments": list(experiments)}))
    for name, text in dvc_files().items():
        write_text(folder / name, text)
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)
    return capsule


def build(capsule, until=None):
    """Every stage in order, or up to the first of kind `until`."""
    graph = prepare(capsule)
    write_stage_files(capsule)
    for name, stage in graph.stages.items():
        run_stage(capsule, name)
        if stage.kind == until:
            break
    return capsule


def cli(capsule, *arguments):
    """The exit status and the output, or the message of the error that the user would see."""
    from histodap import HistodapError

    with chdir(capsule.root):
        try:
            result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        except HistodapError as error:
            return 1, str(error)
    return result.exit_code, result.stdout


def shell(folder, *command, ok=True, **variables):
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=ENVIRONMENT | variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=600,
    )
    assert (done.returncode == 0) == ok, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout


def repro(capsule, **variables):
    """The kinds of stage that plain `dvc repro` ran or restored, apart from the plan."""
    output = shell(capsule.root, "dvc", "repro", **variables)
    ran = re.findall(r"Running stage '(\w+)|Stage '(\w+)[^']*' is cached", output)
    return [run or restored for run, restored in ran if run != "plan"]


def results(capsule, name="main"):
    return pd.read_csv(capsule.report(name) / "results.csv")


def replace_in(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
