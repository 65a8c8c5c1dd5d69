"""Chooses the torch device, makes its arithmetic repeatable, and shares out its memory."""

import itertools
import os
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from histodap.compute.hardware import cpu_name, has_nvidia_card
from histodap.errors import HistodapError

_turns = itertools.count()
_own = threading.local()
_locks: dict[torch.device, AbstractContextManager[object]] = {}


@cache
def find_gpus() -> tuple[list[int], list[str]]:
    """The GPUs that torch can use, and why it cannot use any other."""
    with warnings.catch_warnings(record=True, action="always") as complaints:
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count:
        return [], [_why_no_cuda([str(own.message) for own in complaints])] * has_nvidia_card()
    built_for = (re.search(r"\d+", name) for name in torch.cuda.get_arch_list())
    oldest, usable, reasons = min((int(own[0]) for own in built_for if own), default=0), [], []
    for index in range(count):
        major, minor = torch.cuda.get_device_capability(index)
        if 10 * major + minor >= oldest:
            usable.append(index)
        else:
            reasons.append(
                f"{torch.cuda.get_device_name(index)} is not used: its compute capability is "
                f"{major}.{minor}, and this torch needs {oldest / 10:.1f}."
            )
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = False
    torch.use_deterministic_algorithms(bool(usable), warn_only=True)
    return usable, reasons


def _why_no_cuda(complaints: list[str]) -> str:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "The GPU is not used: CUDA_VISIBLE_DEVICES hides it."
    if not torch.version.cuda:
        return "The GPU is not used: this torch was built without CUDA."
    cause = " ".join(complaints[0].split())[:160] if complaints else "CUDA did not start"
    return (
        f"The GPU is not used ({cause}). This torch needs a driver for CUDA {torch.version.cuda}."
    )


def current_device() -> torch.device:
    """The CPU, or this thread's GPU. Threads take the GPUs in turn."""
    if not (usable := find_gpus()[0]):
        return torch.device("cpu")
    if not hasattr(_own, "turn"):
        _own.turn = next(_turns)
    return torch.device("cuda", usable[_own.turn % len(usable)])


def make_attention_repeatable(device: torch.device) -> None:
    """For training. On CUDA only the plain kernel has a deterministic backward pass."""
    if device.type == "cuda":
        torch.backends.cuda.enable_flash_sdp(False)
        torch.backends.cuda.enable_mem_efficient_sdp(False)
        torch.backends.cuda.enable_cudnn_sdp(False)


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_name()


def exclusive_use(device: torch.device) -> AbstractContextManager[object]:
    """One thread at a time fills a GPU, so its memory need not grow with the workers."""
    return nullcontext() if device.type == "cpu" else _locks.setdefault(device, threading.Lock())


def halving_on_oom[Item, Outcome](
    run: Callable[[Sequence[Item]], Outcome], items: Sequence[Item], noun: str
) -> list[Outcome]:
    """`run` of all the items at once, or else of as few parts of them as fit in the GPU."""
    try:
        return [run(items)]
    except torch.OutOfMemoryError:
        if len(items) == 1:
            raise HistodapError(f"the GPU has too little free memory for one {noun}") from None
    halves = items[: len(items) // 2], items[len(items) // 2 :]
    return [part for half in halves for part in halving_on_oom(run, half, noun)]
