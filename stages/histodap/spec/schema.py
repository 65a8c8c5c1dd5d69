"""JSON Schemas, with which editors complete and check specs."""

from typing import Any

from pydantic import TypeAdapter

from histodap.spec.claims import Claims
from histodap.spec.dataset import Dataset
from histodap.spec.experiment import AnyExperiment


def schemas() -> dict[str, dict[str, Any]]:
    kinds: dict[str, Any] = {"dataset": Dataset, "experiment": AnyExperiment, "claims": Claims}
    return {
        name: _allowing_extends(TypeAdapter(kind).json_schema()) for name, kind in kinds.items()
    }


def _allowing_extends(schema: dict[str, Any]) -> dict[str, Any]:
    """A spec that extends another may leave out any key, so an editor must not demand them."""
    for model in (schema, *schema["$defs"].values()):
        model.pop("required", None)
    if source := schema.get("properties", {}).get("source"):
        source["anyOf"] = source.pop("oneOf")
        del source["discriminator"]
    return schema
