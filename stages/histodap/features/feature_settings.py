"""What another tool's feature files say of how they were made."""

import re
from collections.abc import Mapping
from typing import Any

SETTINGS = (
    "encoder",
    "extractor",
    "feat_type",
    "target_magnification",
    "patch_size",
    "tile_size_um",
    "tile_size_px",
)
"""Attributes of TRIDENT's and STAMP's files. Sizes at level 0 differ between scanners."""
# Some versions of STAMP append a hash of their code. A date is part of an encoder's name.
_CODE_HASH = re.compile(r"-(?!20\d{6})[0-9a-f]{8}$")


def read_settings(attributes: Mapping[str, Any]) -> dict[str, str]:
    found = {key: _as_text(attributes[key]) for key in SETTINGS if key in attributes}
    # Before STAMP 2.1, `tile_size_um` was `tile_size`. Other tools use that name for pixels.
    if "tile_size" in attributes and _as_text(attributes.get("unit")) == "um":
        found.setdefault("tile_size_um", _as_text(attributes["tile_size"]))
    # STAMP names a tile encoder `extractor`, and a slide encoder on top of it `encoder`.
    if "encoder" not in found and "extractor" in found:
        found["encoder"] = found.pop("extractor")
    return {key: text for key, text in found.items() if text}


def _as_text(value: Any) -> str:
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.strip().removesuffix(".0")


def normalize_setting(key: str, value: Any) -> str:
    """The text by which two values of a setting are compared."""
    text = str(value).casefold()
    return _CODE_HASH.sub("", text) if key in ("encoder", "extractor") else text


def first_difference(found: Mapping[str, Any], expected: Mapping[str, Any]) -> str | None:
    """Of the settings that both state, one that differs, as part of a sentence."""
    for key, value in expected.items():
        if normalize_setting(key, found.get(key, value)) != normalize_setting(key, value):
            return f"its {key} is {found[key]}, against {value}"
    return None
