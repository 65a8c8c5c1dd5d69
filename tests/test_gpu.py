"""The GPU's code, on whatever device there is."""

import warnings

import pytest
import torch

from histodap.compute import device, hardware
from support.capsules import ROOT, shell

WITHOUT_THE_REST = """
import runpy, sys
sys.modules.update(dict.fromkeys(["dvc", "openslide"]))
sys.path.insert(0, "benchmarks")
sys.argv = ["gpu.py", "--small"]
runpy.run_path("benchmarks/gpu.py", run_name="__main__")
"""


@pytest.mark.slow
def test_the_gpu_benchmark_passes_its_checks():
    output = shell(ROOT, "python", "-c", WITHOUT_THE_REST, HF_HUB_OFFLINE="1")
    assert output.count("\nok ") == 25 and "of the network alone" in output


@pytest.fixture
def with_a_card(monkeypatch):
    for module in (device, hardware):
        monkeypatch.setattr(module, "has_nvidia_card", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    device.find_gpus.cache_clear()
    yield monkeypatch
    device.find_gpus.cache_clear()


def test_an_old_driver_is_named(with_a_card):
    with_a_card.setattr(
        torch.cuda, "is_available", lambda: warnings.warn("driver is too old", stacklevel=1)
    )
    assert (
        "not used (driver is too old). This torch needs a driver for CUDA 13.0"
        in hardware.describe_device()
    )


def test_an_old_card_is_named_and_left_alone(with_a_card):
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_arch_list": ["sm_75", "sm_90a", "compute_120"],
    }
    for name, answer in (
        answers | {"get_device_capability": (7, 0), "get_device_name": "V100"}
    ).items():
        with_a_card.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert (
        "V100 is not used: its compute capability is 7.0, and this torch needs 7.5"
        in hardware.describe_device()
    )
    assert device.current_device().type == "cpu"
