"""Names the processor and the GPUs, without loading torch on a machine that has no GPU."""

import platform
import shutil
from pathlib import Path


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def has_nvidia_card() -> bool:
    return Path("/dev/nvidiactl").exists() or bool(shutil.which("nvidia-smi"))


def describe_device() -> str:
    """Where networks run, and why a GPU that is there is not used."""
    if not has_nvidia_card():
        return f"Device: {cpu_name()}. No NVIDIA GPU is visible."
    import torch

    from histodap.compute.device import find_gpus

    usable, reasons = find_gpus()
    names = ", ".join(map(torch.cuda.get_device_name, usable)) or cpu_name()
    return " ".join([f"Device: {names}.", *reasons])
