"""A network without its classifier, with its preprocessing and pooling."""

from typing import Any

import torch
from torch import nn

from histodap.errors import HistodapError
from histodap.features.preprocessing import Preprocessing


class Backbone(nn.Module):
    def __init__(self, model: nn.Module, method: str, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model, self.method, self.preprocessing = model, method, preprocessing

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = getattr(self.model, self.method)(batch)
        if self.method == "forward" and output.ndim == 3:
            return output[:, 0]  # some pathology models return all tokens; this is the class token
        return output.flatten(1)


class TokenBackbone(Backbone):
    """Pools a transformer's last tokens. `prefix` counts the class token and any registers."""

    def __init__(
        self, model: nn.Module, pooling: str, prefix: int, preprocessing: Preprocessing
    ) -> None:
        if not prefix and "class" in pooling:
            raise HistodapError("it has no class token, so its `pooling` must be `mean` or `model`")
        super().__init__(model, "forward_features", preprocessing)
        self.pooling, self.prefix = pooling.split("+"), prefix

    def tokens(self, batch: torch.Tensor) -> Any:
        return getattr(self.model, self.method)(batch)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        tokens = self.tokens(batch)
        parts = [
            tokens[:, 0] if own == "class" else tokens[:, self.prefix :].mean(dim=1)
            for own in self.pooling
        ]
        return torch.cat(parts, dim=1)


def channels_last(network: Backbone) -> Backbone:
    network.to(memory_format=torch.channels_last)
    return network
