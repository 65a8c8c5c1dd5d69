"""Writes docs/specs.md from the spec models."""

import json
from pathlib import Path

from pydantic_core import to_jsonable_python

from histodap.heads import HEADS
from histodap.spec import claims, dataset, encoder, experiment

INTRODUCTION = """\
# Spec reference

<!-- Generated from the models by `make docs`. -->

A spec is a YAML file under `specs/datasets/`, `specs/experiments/` or `specs/claims/`. Its name is
the file's; subfolders only tidy. Unknown and repeated keys are errors. Ids and labels are always
text, so `no` and `007` need no quotes. `extends` lays a spec over another: mappings are merged and
lists are replaced. Editors complete keys from `specs/schema/`.
"""
SECTIONS = {
    "Dataset": dataset.Dataset,
    "`source`, kind `table`": dataset.TableSource,
    "`source`, kind `folders`": dataset.FolderSource,
    "`source`, kind `archive`": dataset.ArchiveSource,
    "`source`, kind `gtex`": dataset.GtexSource,
    "`source`, kind `kimia24`": dataset.KimiaSource,
    "`source`, kind `synthetic`": dataset.SyntheticSource,
    "`tiles`": dataset.Tiling,
    "Experiment": experiment.Experiment,
    "Sweep": experiment.Sweep,
    "`external`": experiment.External,
    "`encoder`": encoder.Encoder,
    "`augment`": encoder.Augmentation,
    "`finetune`": experiment.Finetuning,
    **{f"`{name}`": type(head) for name, head in HEADS.items()},
    "Claims": claims.Claims,
    "A claim": claims.Claim,
}


def allowed(schema):
    """The choices or the range, as far as the schema states them."""
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{value}`" for value in schema.get("enum") or [schema["const"]])
    if "maximum" in schema:
        lowest = schema.get("minimum", f"above {schema.get('exclusiveMinimum')}")
        return f"{lowest} to {schema['maximum']}"
    inner = [*schema.get("anyOf", []), *filter(None, [schema.get("items")])]
    return ", ".join(dict.fromkeys(filter(None, map(allowed, inner))))


def default(field):
    if field.is_required():
        return "required"
    value = to_jsonable_python(field.default)
    is_section = isinstance(value, dict) or (
        isinstance(value, list) and value and isinstance(value[0], dict)
    )
    return (
        ""
        if is_section or value in (None, "", [])
        else f"`{json.dumps(value).replace(chr(34), '')}`"
    )


def reference():
    lines = [INTRODUCTION]
    for title, model in SECTIONS.items():
        properties = model.model_json_schema()["properties"]
        lines += [
            f"## {title}\n",
            f"{model.__doc__}\n",
            "| Key | Default | Values | Meaning |",
            "|---|---|---|---|",
        ]
        for key, field in sorted(
            model.model_fields.items(), key=lambda item: not item[1].is_required()
        ):
            lines.append(
                f"| `{key}` | {default(field)} | {allowed(properties[key])} "
                f"| {field.description or field.annotation.__doc__} |"
            )
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("specs.md").write_text(reference(), encoding="utf-8")
