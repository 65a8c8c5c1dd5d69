"""What runs a frozen network. On a CPU that is OpenVINO, where it gives torch's answer."""

import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from histodap.compute.arrays import Array, Pixels, rng_for
from histodap.compute.environment import implementations
from histodap.compute.parallel import worker_count
from histodap.compute.progress import say
from histodap.features.backbone import Backbone, channels_last
from histodap.features.gpu_backend import GpuBackend

TOLERANCE = {"float32": 1e-4, "float16": 0.01, "bfloat16": 0.05}
"""How far rounding may move a feature vector, as a share of its length."""
RESIZING_TOLERANCE = 0.03
"""The same for a GPU's resizing, which rounds some pixels the other way."""


class TorchBackend:
    batch_size, resizes = 4, False

    def __init__(self, network: Backbone, precision: str) -> None:
        self.precision, self.preprocessing = precision, network.preprocessing
        self.network = channels_last(network).to(getattr(torch, precision))

    def __call__(self, tiles: Sequence[Pixels]) -> Array:
        with torch.inference_mode():
            values = self.preprocessing.tensor(np.stack(tiles), torch.device("cpu"))
            return np.asarray(self.network(values.to(getattr(torch, self.precision))).float())


class OpenVinoBackend:
    """A stream of one thread for each worker, so that their number changes no result."""

    batch_size, resizes = 1, False

    def __init__(self, network: Backbone, example: torch.Tensor, precision: str) -> None:
        openvino, self.preprocessing = _import_openvino(), network.preprocessing
        self.precision = precision
        program = torch.export.export(network, (example.contiguous(),))
        model = openvino.convert_model(program, input=[*example.shape])
        settings = {
            "INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision],
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            "NUM_STREAMS": worker_count(),
            "INFERENCE_NUM_THREADS": worker_count(),
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
        }
        self._compiled = openvino.Core().compile_model(model, "CPU", settings)
        self._local = threading.local()

    def __call__(self, tiles: Sequence[Pixels]) -> Array:
        if not hasattr(self._local, "request"):
            self._local.request = self._compiled.create_infer_request()
        batch = self.preprocessing.tensor(np.stack(tiles), torch.device("cpu"))
        return np.asarray(self._local.request.infer([batch.contiguous().numpy()])[0], np.float32)


Backend = TorchBackend | OpenVinoBackend | GpuBackend


def choose_backend(network: Backbone, device: torch.device, precision: str) -> Backend:
    if device.type != "cpu":
        return GpuBackend(network, device, precision)
    if precision == "bfloat16" and not _cpu_has_bfloat16():
        say("This CPU lacks bfloat16, so `precision: float32` would be about ten times as fast.")
        return TorchBackend(network, precision)
    # Traced on one image and tried on another, which shows a branch that depends on the data.
    shape = (2, 1, *network.preprocessing.crop, 3)
    traced, tried = rng_for(0, "backend").integers(256, size=shape, dtype=np.uint8)
    expected = TorchBackend(network, "float32")(list(tried // 2))
    try:
        fast = OpenVinoBackend(network, network.preprocessing.tensor(traced, device), precision)
        error = np.linalg.norm(fast(list(tried // 2)) - expected)
    except Exception as failure:  # conversion fails in too many ways to list
        reason = f"cannot convert it ({type(failure).__name__})"
    else:
        # In a deep network bfloat16 can round by more than the tolerance, in torch as well.
        plain_error = np.linalg.norm(TorchBackend(network, precision)(list(tried // 2)) - expected)
        if error <= max(TOLERANCE[precision] * np.linalg.norm(expected), plain_error):
            implementations.add("OpenVINO")
            return fast
        reason = "gives other features"
    say(f"The encoder runs in plain torch, which is slower, because OpenVINO {reason}.")
    return TorchBackend(network, precision)


def _import_openvino() -> Any:
    # Importing it reports to Intel, unless its telemetry package seems to be absent.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    return openvino


def _cpu_has_bfloat16() -> bool:
    return "BF16" in _import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
