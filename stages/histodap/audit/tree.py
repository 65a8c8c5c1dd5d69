"""Prints nested data as a tree."""

from collections.abc import Mapping
from typing import Any


def as_tree(node: Any, most: int, indent: str = "") -> list[str]:
    """Lines of a tree. Long lists are cut to `most` entries; the JSON has them whole."""
    items = list(node.items()) if isinstance(node, Mapping) else [_named(item) for item in node]
    limit = most if isinstance(node, list) else 3 * most + 10
    if len(items) > limit:
        items = [*items[:limit], (f"… and {len(items) - limit:,} more", "")]
    lines = []
    for at, (key, value) in enumerate(items):
        branch, below = ("└─ ", "   ") if at == len(items) - 1 else ("├─ ", "│  ")
        if (text := _inline(value, most)) is not None:
            lines.append(f"{indent}{branch}{key}{': ' * bool(text)}{text}")
        else:
            lines += [f"{indent}{branch}{key}", *as_tree(value, most, indent + below)]
    return lines


def _named(item: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    first = next(key for key in ("name", "tile", "experiment", "dataset", *item) if key in item)
    return str(item[first]), {key: value for key, value in item.items() if key != first}


def _inline(value: Any, most: int) -> str | None:
    """None if the value needs lines of its own."""
    if isinstance(value, list):
        if any(isinstance(item, Mapping) for item in value):
            return None
        return ", ".join(map(str, value[: 3 * most])) + (
            f", … ({len(value):,} in all)" if len(value) > 3 * most else ""
        )
    if not isinstance(value, Mapping):
        return "none" if value is None else str(value)
    parts = {
        key: None if isinstance(own, Mapping) else _inline(own, most) for key, own in value.items()
    }
    text = "; ".join(f"{key} {own}" for key, own in parts.items())
    return text if None not in parts.values() and len(text) <= 170 else None
