"""What is done to a tile before a network gets it."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
import torch
from PIL import Image

from histodap.compute.arrays import Pixels
from histodap.spec.encoder import Encoder


@dataclass(frozen=True)
class Preprocessing:
    resize: list[int]
    """One number for the shorter side, or two for height and width."""
    crop: list[int]
    interpolation: str
    mean: list[float]
    std: list[float]

    def as_stated(self, encoder: Encoder) -> Self:
        """With the spec's choices in place of the model's own."""
        own = replace(self, interpolation=encoder.interpolation or self.interpolation)
        if side := encoder.resize or encoder.crop:
            own = replace(own, resize=[side], crop=[encoder.crop or side] * 2)
        if encoder.mean and encoder.std:
            own = replace(own, mean=[*encoder.mean], std=[*encoder.std])
        return own

    def geometry(self, height: int, width: int) -> tuple[list[int], int, int]:
        """The size after resizing, and the top and left of the crop, as torchvision has them."""
        size = self.resize
        if len(size) == 1:
            size = [int(size[0] * side / min(height, width)) for side in (height, width)]
        return size, round((size[0] - self.crop[0]) / 2), round((size[1] - self.crop[1]) / 2)

    def pixels(self, image: Image.Image) -> Pixels:
        size, top, left = self.geometry(image.height, image.width)
        resized = image.resize((size[1], size[0]), Image.Resampling[self.interpolation.upper()])
        return np.asarray(resized.crop((left, top, left + self.crop[1], top + self.crop[0])))

    def tensor(self, batch: Pixels, device: torch.device) -> torch.Tensor:
        """(tiles, height, width, 3) bytes to a normalised, channels-last batch."""
        return self.normalised(torch.from_numpy(batch).to(device).permute(0, 3, 1, 2).float())

    def resized(self, batch: torch.Tensor) -> torch.Tensor:
        """As `pixels`, within a level or two, but on the device: bytes of one size to floats."""
        size, top, left = self.geometry(*batch.shape[1:3])
        values = batch.permute(0, 3, 1, 2).float()
        if size != list(values.shape[2:]):
            values = torch.nn.functional.interpolate(
                values, size, mode=self.interpolation, antialias=True
            )
        return (
            values[..., top : top + self.crop[0], left : left + self.crop[1]].round().clamp_(0, 255)
        )

    def normalised(self, values: torch.Tensor) -> torch.Tensor:
        """In place, for (tiles, 3, height, width) from 0 to 255."""
        mean, std = _constants((*self.mean, *self.std), values.device)
        return values.div_(255).sub_(mean).div_(std)


@cache
def _constants(values: tuple[float, ...], device: torch.device) -> torch.Tensor:
    """Kept there, since each copy to a GPU waits for all its work."""
    with torch.inference_mode(False):
        return torch.tensor(values, device=device).reshape(2, 3, 1, 1)
