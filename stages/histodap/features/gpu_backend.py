"""Keeps a GPU busy: workers copy their batches on streams of their own, and one thread launches."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

import numpy as np
import torch

from histodap.compute.arrays import Array, Pixels
from histodap.compute.device import halving_on_oom
from histodap.features.backbone import Backbone, channels_last


class GpuBackend:
    """It also runs on a CPU, whose streams do nothing, so that it can be tested there."""

    batch_size = 128

    def __init__(self, network: Backbone, device: torch.device, precision: str) -> None:
        self.device, self.precision, self.preprocessing = device, precision, network.preprocessing
        self.network = channels_last(network).to(device)
        self.resizes = self.preprocessing.interpolation in ("bilinear", "bicubic")
        self._streams: Any = torch.get_device_module(device)
        self._queue, self._local = ThreadPoolExecutor(1), threading.local()

    def __call__(self, tiles: Sequence[Pixels]) -> Array:
        return np.concatenate(halving_on_oom(self._run, tiles, "tile"))

    def _run(self, tiles: Sequence[Pixels]) -> Array:
        if not hasattr(self._local, "stream"):
            is_gpu = self.device.type == "cuda"
            self._local.stream = (
                torch.cuda.Stream(self.device) if is_gpu else self._streams.Stream()
            )
        with self._streams.stream(self._local.stream):
            batches = [
                self._copied(list(own)) for _, own in groupby(tiles, lambda tile: tile.shape)
            ]
        self._synchronize(self._local.stream)
        features, done = self._queue.submit(self._launch, batches).result()
        done.synchronize()  # `batches` must live until then, or the next copy could overwrite it
        return np.array(features.numpy())

    def _synchronize(self, stream: Any) -> None:
        event = self._streams.Event()
        event.record(stream)
        event.synchronize()

    def _copied(self, tiles: list[Pixels]) -> torch.Tensor:
        shape, is_gpu = (len(tiles), *tiles[0].shape), self.device.type == "cuda"
        pinned = torch.empty(shape, dtype=torch.uint8, pin_memory=is_gpu)
        np.stack(tiles, out=pinned.numpy())
        return pinned.to(self.device, non_blocking=True)

    def _launch(self, batches: list[torch.Tensor]) -> tuple[torch.Tensor, Any]:
        """Returns before the GPU has finished, so that the next batch is queued behind this one."""
        prepare, dtype = self.preprocessing, getattr(torch, self.precision)
        with torch.inference_mode():
            parts = [
                prepare.resized(own) if self.resizes else own.permute(0, 3, 1, 2).float()
                for own in batches
            ]
            values = prepare.normalised(torch.cat(parts))
            with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32):
                features = self.network(values.contiguous(memory_format=torch.channels_last))
            features, done = features.float().to("cpu", non_blocking=True), self._streams.Event()
        done.record(self._streams.current_stream(self.device))
        return features, done
