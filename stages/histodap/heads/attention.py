"""Trains one gated-attention network, on the CPU or a GPU."""

import numpy as np
import torch
from torch.nn import functional

from histodap.compute.arrays import Array, draw_seed
from histodap.compute.device import current_device, exclusive_use
from histodap.compute.environment import implementations
from histodap.errors import HistodapError
from histodap.heads.abmil import AttentionMil
from histodap.heads.losses import LOSSES
from histodap.heads.stack import initial_layers
from histodap.heads.training import TrainSet, Weights

_STEPS_PER_EPOCH, _WEIGHT_DECAY = 12, 0.01
_TILES_FOR_SCALING, _LARGE_BAG, _BLOCK = 64, 256, 512
_MAX_RESIDENT_VALUES = {"cpu": 100_000_000, "cuda": 1_000_000_000}
Parameters = dict[str, torch.Tensor]


def train_attention(train: TrainSet, settings: AttentionMil, seed: int) -> Weights:
    device, rng = current_device(), np.random.default_rng(seed)
    with exclusive_use(device):
        try:
            trained = _train(train, settings, rng, device)
        except torch.OutOfMemoryError:
            raise HistodapError(
                "the GPU is out of memory; lower `abmil.tiles` or `batch`"
            ) from None
    if not all(np.isfinite(values).all() for values in trained.values()):
        raise HistodapError("the attention model diverged; lower `abmil.lr`")
    return trained


def _train(
    train: TrainSet, settings: AttentionMil, rng: np.random.Generator, device: torch.device
) -> Weights:
    scaling, bag_of = _scaling(train, rng), _BagReader(train, settings.tiles, rng, device)
    mean, scale = (torch.from_numpy(scaling[name]).to(device) for name in ("mean", "scale"))
    initial = _initial(len(scaling["mean"]), settings.width, train.outputs, rng)
    network = {
        name: torch.tensor(a, device=device, requires_grad=True) for name, a in initial.items()
    }
    count = len(train.tiles)
    batches = -(-count // max(1, min(settings.batch, count // _STEPS_PER_EPOCH)))
    optimiser = torch.optim.AdamW(
        network.values(), settings.lr, weight_decay=_WEIGHT_DECAY, fused=True
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.epochs * batches)
    loss, latest = (
        LOSSES[train.task](train, device),
        torch.zeros((count, train.outputs), device=device),
    )
    generator = torch.Generator(device).manual_seed(draw_seed(rng))
    for _ in range(settings.epochs):
        for batch in np.array_split(rng.permutation(count), batches):
            bags = list(map(bag_of, batch.tolist()))
            dropout = torch.empty((sum(map(len, bags)), settings.width), device=device)
            dropout.uniform_(generator=generator).ge_(settings.dropout).div_(1 - settings.dropout)
            # Scaling the first layer costs far less than scaling the tiles.
            weight = network["embed.weight"] / scale
            scaled = {"embed.weight": weight, "embed.bias": network["embed.bias"] - weight @ mean}
            outputs = bag_logits(network | scaled, bags, dropout)
            optimiser.zero_grad()
            loss(outputs, batch).mean().backward()
            optimiser.step()
            schedule.step()
            latest[batch] = outputs.detach()
    trained = scaling | {name: values.detach().cpu().numpy() for name, values in network.items()}
    stretch, shift = loss.readout(train, latest.cpu().numpy())
    trained["classify.weight"] = trained["classify.weight"] * stretch
    # In float64, since a label may be large and vary little.
    trained["classify.bias"] = trained["classify.bias"].astype(float) * stretch + shift
    return trained


def bag_logits(
    network: Parameters, bags: list[torch.Tensor], dropout: torch.Tensor | float
) -> torch.Tensor:
    def layer(name: str, inputs: torch.Tensor) -> torch.Tensor:
        return functional.linear(inputs, network[f"{name}.weight"], network[f"{name}.bias"])

    # Small bags are quicker as one product, and large ones are not worth copying for it.
    are_large = sum(map(len, bags)) > _LARGE_BAG * len(bags)
    blocks = [block for bag in bags for block in _blocks(bag)] if are_large else [torch.cat(bags)]
    embedded = torch.cat([layer("embed", block).to_dense() for block in blocks]).relu_() * dropout
    content, gate = layer("gate", embedded).chunk(2, dim=1)
    attention = layer("attend", content.tanh() * gate.sigmoid()).T
    # A dense mask pools every bag in one product, which unlike a scatter is deterministic on CUDA.
    owners = np.repeat(np.arange(len(bags)), [len(bag) for bag in bags])
    is_other = torch.from_numpy(owners != np.arange(len(bags))[:, None]).to(attention.device)
    return layer("classify", torch.where(is_other, -torch.inf, attention).softmax(1) @ embedded)


def _blocks(bag: torch.Tensor) -> list[torch.Tensor]:
    """On AMD's CPUs oneDNN is twice as fast as torch's BLAS, but it compiles for each shape."""
    if not (bag.is_cpu and torch.backends.mkldnn.is_available()):
        return [bag]
    implementations.add("oneDNN")
    return [own.to_mkldnn() if len(own) == _BLOCK else own for own in bag.split(_BLOCK)]


def _initial(inputs: int, width: int, classes: int, rng: np.random.Generator) -> Weights:
    half = -(-width // 2)
    shapes = {"embed": (inputs, width), "gate": (width, 2 * half)}
    shapes |= {"attend": (half, 1), "classify": (width, classes)}
    return {
        key.replace("0", name): values
        for name, shape in shapes.items()
        for key, values in initial_layers(shape, rng).items()
    }


def _scaling(train: TrainSet, rng: np.random.Generator) -> Weights:
    """The mean and scale of some tiles of every training bag."""
    assert train.bags is not None
    sample = np.concatenate(
        [_at_most(train.bags[row], _TILES_FOR_SCALING, rng) for row in train.tiles]
    )
    return {
        "mean": sample.mean(axis=0),
        "scale": np.where(np.ptp(sample, axis=0), sample.std(axis=0), 1),
    }


class _BagReader:
    """Gives a step's tiles of each bag, and keeps on the device the bags that fit."""

    def __init__(
        self, train: TrainSet, most: int, rng: np.random.Generator, device: torch.device
    ) -> None:
        assert train.bags is not None
        self._bags, self._rows, self._most = train.bags, train.tiles, most
        self._rng, self._device = rng, device
        self._resident, self._room = dict[int, torch.Tensor](), _MAX_RESIDENT_VALUES[device.type]

    def __call__(self, at: int) -> torch.Tensor:
        if at not in self._resident:
            bag = self._bags[self._rows[at]]
            if bag.size > self._room:
                drawn = np.require(_at_most(bag, self._most, self._rng), requirements=["C", "W"])
                return torch.from_numpy(drawn).to(self._device)
            self._resident[at] = torch.from_numpy(np.require(bag, requirements=["C", "W"])).to(
                self._device
            )
            self._room -= bag.size
        kept = self._resident[at]
        if len(kept) <= self._most:
            return kept
        return kept.index_select(
            0, torch.from_numpy(_drawn(len(kept), self._most, self._rng)).to(self._device)
        )


def _drawn(count: int, most: int, rng: np.random.Generator) -> Array:
    return np.sort(rng.choice(count, most, replace=False))


def _at_most(bag: Array, most: int, rng: np.random.Generator) -> Array:
    return bag if len(bag) <= most else bag[_drawn(len(bag), most, rng)]
