"""Loads a checkpoint into a network whole, or not at all."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from histodap.errors import HistodapError, format_list

StateDict = dict[str, torch.Tensor]
MAX_NESTING = 4
_AUXILIARY_CLASSIFIERS = ("AuxLogits", "aux1", "aux2")
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)*")


def read_checkpoint(path: Path) -> StateDict:
    """Every tensor by name. A nested dictionary's key becomes a prefix, such as `teacher.`."""
    return dict(_tensors(timm.models.load_state_dict(str(path)), "", 0))


def _tensors(content: Any, prefix: str, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in content.items():
        if isinstance(value, torch.Tensor):
            yield f"{prefix}{key}", value
        elif isinstance(value, Mapping) and depth < MAX_NESTING:
            yield from _tensors(value, f"{prefix}{key}.", depth + 1)


def load_whole(
    model: nn.Module,
    checkpoint: StateDict,
    classifiers: Sequence[str],
    prefix: str | None = None,
    convert: Callable[[StateDict], StateDict] = dict,
    allow_unused: bool = False,
) -> None:
    """Load the one network in `checkpoint` whose keys outside the classifier are the model's.

    `convert` renames the keys of a maker's own layout to the model's.
    """
    ignored = tuple(f"{name}." for name in (*classifiers, *_AUXILIARY_CLASSIFIERS))

    def backbone_of(state: StateDict) -> StateDict:
        return {
            key: value
            for key, value in state.items()
            if not key.startswith(ignored) and not key.endswith("num_batches_tracked")
        }

    wanted = backbone_of(model.state_dict()).keys()
    if prefix is None:
        prefixes = _prefixes(checkpoint, len(wanted) // 2)
    else:
        # Reading has already dropped the prefixes of DataParallel and torch.compile.
        prefixes = [_WRAPPERS.sub("", f"{prefix.rstrip('.')}.")]
    candidates = {own: backbone_of(convert(_below(checkpoint, own))) for own in prefixes}
    matching = {
        own: state
        for own, state in candidates.items()
        if state.keys() == wanted or (allow_unused and state.keys() >= wanted)
    }
    if not matching:
        closest = max(candidates.values(), key=lambda state: len(state.keys() & wanted))
        raise HistodapError(
            f"the keys do not match. Missing from the file: {_listed(wanted - closest.keys())}. "
            f"Not in the network: {_listed(closest.keys() - wanted)}"
        )
    first, *others = matching.values()
    if any(not torch.equal(first[key], other[key]) for other in others for key in wanted):
        raise HistodapError(
            f"it holds several networks, under {format_list(map(repr, matching))}; "
            "name one as the encoder's `prefix`"
        )
    model.load_state_dict(first, strict=False)


def _prefixes(checkpoint: StateDict, fewest_keys: int) -> list[str]:
    """No prefix, and each that enough keys share to be a whole network."""
    counts: dict[str, int] = {}
    for key in checkpoint:
        for dot in re.finditer(r"\.", key):
            counts[key[: dot.end()]] = counts.get(key[: dot.end()], 0) + 1
    return ["", *(prefix for prefix, count in counts.items() if count >= fewest_keys)]


def _below(checkpoint: StateDict, prefix: str) -> StateDict:
    return {k.removeprefix(prefix): v for k, v in checkpoint.items() if k.startswith(prefix)}


def _listed(keys: set[str]) -> str:
    return format_list(sorted(keys), 3) or "none"
