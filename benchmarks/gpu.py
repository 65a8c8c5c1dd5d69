"""Checks every CUDA path against the CPU, and times it beside a plain PyTorch loop.

    python benchmarks/gpu.py [--small]

It needs no DVC, OpenSlide or network: weights and data are random. Without a GPU it runs small on
the CPU, through the GPU's code, which shows that the script works and says nothing of a GPU.
"""

import argparse
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1] / "stages"))

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torchvision import transforms

import head as head_benchmark
from histodap.compute import device as devices
from histodap.compute.arrays import bag_means
from histodap.compute.hardware import describe_device
from histodap.compute.parallel import parallel_map, worker_count
from histodap.dap.fold import Fold, FoldRunner
from histodap.dap.schedule import run_folds
from histodap.features.backbone import Backbone
from histodap.features.backends import TorchBackend
from histodap.features.encoding import encode_tiles
from histodap.features.extract import Extractor
from histodap.features.finetune import Finetuner
from histodap.features.gpu_backend import GpuBackend
from histodap.heads.abmil import AttentionMil
from histodap.heads.network import Network
from histodap.spec.encoder import Augmentation, Encoder
from histodap.spec.experiment import Finetuning
from shapes import synthetic

DEVICE = devices.current_device()
failures = []


def check(name, error, limit):
    print(
        f"{'ok    ' if error <= limit else 'FAILED'} {name}: {error:.2g}, at most {limit:g}",
        flush=True,
    )
    failures.extend([] if error <= limit else [name])


def distance(found, expected):
    return np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected)


def seconds(run):
    started = time.perf_counter()
    run()
    torch.get_device_module(DEVICE).synchronize()
    return time.perf_counter() - started


def on_the_cpu():
    return mock.patch.object(devices, "find_gpus", lambda: ([], []))


@contextmanager
def memory_for(tiles):
    forward = Backbone.forward

    def cramped(network, batch):
        if len(batch) > tiles:
            raise torch.OutOfMemoryError
        return forward(network, batch)

    with mock.patch.object(Backbone, "forward", cramped):
        yield


def against_the_cpu(name, run, limit):
    first = run()
    check(f"{name}, run twice", distance(run(), first), 0)
    with on_the_cpu():
        check(f"{name}, against the CPU", distance(first, run()), limit)
    return first


def random_encoder(name, folder):
    torch.manual_seed(0)
    save_file(timm.create_model(name, num_classes=0).state_dict(), folder / f"{name}.safetensors")
    return Extractor(Encoder(name=name, resize=224), folder / f"{name}.safetensors", name)


def random_tiles(count):
    coarse = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    return [Image.fromarray(own).resize((256, 256), Image.Resampling.BICUBIC) for own in coarse]


def extracted(extractor, backend, tiles):
    with mock.patch.object(Extractor, "backend", lambda _: backend):
        readers = [(str(at), tile.copy) for at, tile in enumerate(tiles)]
        return encode_tiles(extractor, Augmentation(), readers).features[:, 0]


def check_extraction(extractor):
    tiles, name = random_tiles(6), extractor.encoder.name
    expected = extracted(extractor, TorchBackend(extractor.plain_network(), "float32"), tiles)
    for precision, limit in (("float32", 0.01), ("float16", 0.02), ("bfloat16", 0.05)):
        run = partial(
            extracted, extractor, GpuBackend(extractor.plain_network(), DEVICE, precision), tiles
        )
        check(f"{name} in {precision}, against the CPU", distance(first := run(), expected), limit)
        check(f"{name} in {precision}, run twice", distance(run(), first), 0)
    with memory_for(2):
        check(f"{name}, halved", distance(run(), first), limit)


def check_finetuning(extractor):
    pixels = np.stack([np.asarray(tile)[:224, :224] for tile in random_tiles(8)])
    tuner, rows = (
        Finetuner(extractor.encoder, extractor.weights, Finetuning(epochs=1, batch=4), pixels),
        np.arange(8),
    )

    def run():
        [(features, _)] = parallel_map(
            lambda _: tuner(rows, rows % 2, rows[:2], np.random.default_rng(0)), [0], ""
        )
        return features

    first = against_the_cpu(f"fine-tuning {extractor.encoder.name}", run, 0.02)
    with memory_for(2):
        check(f"fine-tuning {extractor.encoder.name}, halved", distance(run(), first), 0.02)


def fold_scores(head, features, labels, folds, bags=None):
    runner = FoldRunner(features[None], labels.max() + 1, {"head": head}, bags=bags)
    sides, counts = np.arange(len(labels)) // 2 % 5, {"head": [features.shape[1]]}
    splits = [
        (np.flatnonzero(sides != k % 5), np.flatnonzero(sides == k % 5)) for k in range(folds)
    ]
    jobs = [
        Fold((k,), a, labels[a], b, counts, keeps_scores=True) for k, (a, b) in enumerate(splits)
    ]
    return np.concatenate([next(iter(own.scores.values())) for own in run_folds(runner, jobs, "")])


def random_bags(count, tiles, width):
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    return [
        rng.standard_normal((tiles, width), np.float32) + np.float32(own / 4) for own in labels
    ], labels


def check_heads():
    features, labels, _ = synthetic(420, 64, 3)
    run = partial(fold_scores, Network(hidden=(32,), epochs=2, lr=1e-3), features, labels, 4)
    against_the_cpu("fully connected heads", run, 0.01)
    bags, labels = random_bags(30, 40, 16)
    head = AttentionMil(epochs=2, tiles=32, dropout=0)  # each device draws its own dropout
    against_the_cpu("abmil", partial(fold_scores, head, bag_means(bags), labels, 2, bags), 0.02)
    run = partial(fold_scores, AttentionMil(epochs=2), bag_means(bags), labels, 2, bags)
    check("abmil with dropout, run twice", distance(run(), run()), 0)


class Transformed(torch.utils.data.Dataset):
    def __init__(self, items, transform):
        self.items, self.transform = items, transform

    def __len__(self):
        return len(self.items)

    def __getitem__(self, at):
        return self.transform(self.items[at])


def time_extraction(extractor, count, precision):
    tiles, network = (random_tiles(64) * count)[:count], extractor.plain_network().to(DEVICE)
    own, is_gpu = network.preprocessing, DEVICE.type == "cuda"
    steps = [
        transforms.Resize(224, transforms.InterpolationMode(own.interpolation)),
        transforms.ToTensor(),
    ]
    dataset = Transformed(
        tiles, transforms.Compose([*steps, transforms.Normalize(own.mean, own.std)])
    )
    loader = torch.utils.data.DataLoader(
        dataset, 128, num_workers=worker_count() * is_gpu, pin_memory=is_gpu
    )

    @torch.inference_mode()
    def encode(batch):
        with torch.autocast(DEVICE.type, getattr(torch, precision), precision != "float32"):
            return network(batch.to(DEVICE, non_blocking=True))

    resident, backend = (
        torch.zeros(min(count, 128), 3, 224, 224, device=DEVICE),
        GpuBackend(extractor.plain_network(), DEVICE, precision),
    )
    encode(resident)
    extracted(extractor, backend, tiles[:256])
    alone = count / seconds(lambda: [encode(resident) for _ in range(count // len(resident))])
    plain = count / seconds(lambda: [encode(batch).float().cpu() for batch in loader])
    ours = count / seconds(partial(extracted, extractor, backend, tiles))
    print(
        f"{extractor.encoder.name} in {precision}: {ours:.0f} tiles/s, {ours / plain:.2f}x a "
        f"DataLoader loop, {ours / alone:.0%} of the network alone"
    )


def plain_attention(bags, labels, head):
    width = head.width
    embed = nn.Sequential(nn.Linear(bags[0].shape[1], width), nn.ReLU(), nn.Dropout(head.dropout))
    layers = nn.ModuleList(
        [embed, nn.Linear(width, width), nn.Linear(width // 2, 1), nn.Linear(width, 2)]
    ).to(DEVICE)
    optimiser = torch.optim.AdamW(layers.parameters(), head.lr)
    loader = torch.utils.data.DataLoader(list(zip(bags, labels, strict=True)), shuffle=True)
    for _ in range(head.epochs):
        for bag, label in loader:
            embedded = embed(bag[0].to(DEVICE))
            content, gate = layers[1](embedded).chunk(2, dim=1)
            pooled = layers[2](content.tanh() * gate.sigmoid()).T.softmax(1) @ embedded
            optimiser.zero_grad()
            nn.functional.cross_entropy(layers[3](pooled), label.to(DEVICE)).backward()
            optimiser.step()


def time_heads(is_small):
    folds, epochs = (2, 1) if is_small else (25, 3)
    features, labels, _ = synthetic(*((700, 32, 5) if is_small else (8218, 1000, 5)))
    train, test = np.split(np.arange(len(labels)), [len(labels) * 4 // 5])
    plain = seconds(
        lambda: [head_benchmark.plain(features, labels, train, test, epochs) for _ in range(folds)]
    )
    ours = seconds(partial(fold_scores, Network(epochs=epochs), features, labels, folds))
    print(f"Fully connected heads, {folds} folds: {ours:.1f} s, {plain / ours:.1f}x a plain loop")

    (bags, labels), head = (
        random_bags(*((20, 16, 16) if is_small else (400, 1000, 1024))),
        AttentionMil(epochs=epochs),
    )
    folds, count = min(folds, 5), len(bags) * 4 // 5
    plain = seconds(
        lambda: [plain_attention(bags[:count], labels[:count], head) for _ in range(folds)]
    )
    ours = seconds(partial(fold_scores, head, bag_means(bags), labels, folds, bags))
    print(f"abmil, {folds} folds: {ours:.1f} s, {plain / ours:.1f}x a DataLoader loop")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    is_small = parser.parse_args().small or DEVICE.type == "cpu"
    print(describe_device())
    tiny = ["test_resnet.r160_in1k", "test_vit.r160_in1k"]
    with TemporaryDirectory() as scratch:
        names = tiny if is_small else ["resnet50.a1_in1k", "vit_small_patch16_224.dino"]
        for extractor in (random_encoder(name, Path(scratch)) for name in names):
            check_extraction(extractor)
            check_finetuning(extractor)
        check_heads()
        for name in tiny[1:] if is_small else [*names, "vit_large_patch16_224.augreg_in21k"]:
            precision = "float16" if DEVICE.type == "cuda" else "float32"
            time_extraction(
                random_encoder(name, Path(scratch)), 16 if is_small else 12_800, precision
            )
    time_heads(is_small)
    print("No GPU was used." if DEVICE.type == "cpu" else f"On {devices.device_name(DEVICE)}.")
    sys.exit(f"Failed: {', '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
