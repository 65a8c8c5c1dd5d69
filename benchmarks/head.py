"""The fully connected head across folds, beside a plain PyTorch loop, on the CPU or a GPU.

python benchmarks/head.py [--epochs 20] [--folds N]

The folds are 4 on a CPU, and on a GPU the plan's 50.
"""

import argparse
import time
from unittest import mock

import numpy as np
import torch
from sklearn.metrics import matthews_corrcoef

from histodap.compute.device import current_device
from histodap.compute.hardware import cpu_name
from histodap.dap.fold import Fold, FoldRunner
from histodap.dap.schedule import run_folds
from histodap.heads import stack
from histodap.heads.network import Network
from shapes import SHAPES, synthetic


def plain(features, labels, train, test, epochs):
    device, nn = current_device(), torch.nn
    scaled = (features - features[train].mean(axis=0)) / features[train].std(axis=0)
    inputs, targets = torch.tensor(scaled, device=device), torch.tensor(labels, device=device)
    model = nn.Sequential(
        nn.Linear(inputs.shape[1], 1000),
        nn.ReLU(),
        nn.Linear(1000, 1000),
        nn.ReLU(),
        nn.Linear(1000, 256),
        nn.ReLU(),
        nn.Linear(256, labels.max() + 1),
    ).to(device)
    counts = targets[train].bincount()
    loss, optimiser = (
        nn.CrossEntropyLoss(counts.max() / counts),
        torch.optim.Adam(model.parameters(), 1e-5),
    )
    for _ in range(epochs):
        for batch in torch.tensor(train)[torch.randperm(len(train))].to(device).split(32):
            optimiser.zero_grad()
            loss(model(inputs[batch]), targets[batch]).backward()
            optimiser.step()
    return model(inputs[test]).argmax(axis=1).cpu().numpy()


def learn_by_autograd(self, batch, truth, shares, rates):
    """histodap's step, with torch.func in place of its own backward pass."""

    def loss(parameters):
        values = batch
        for at, (weight, bias) in enumerate(zip(parameters[::2], parameters[1::2], strict=True)):
            values = torch.baddbmm(bias[:, None], values.relu() if at else values, weight.mT)
        return -(values.log_softmax(2) * truth * shares).sum()

    gradients = [own.contiguous() for own in torch.func.grad(loss)(self.parameters)]
    self._update(slice(None), gradients, rates)
    self.steps += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--folds", type=int, default=50 if torch.cuda.is_available() else 4)
    options = parser.parse_args()
    features, labels, donors = synthetic(*SHAPES["hint5"])
    splits = [
        (np.flatnonzero(donors % 5 != k), np.flatnonzero(donors % 5 == k))
        for k in np.arange(options.folds) % 5
    ]
    runner = FoldRunner(features[None], 5, {"fch": Network(epochs=options.epochs)})
    folds = [
        Fold((at,), train, labels[train], test, {"fch": [1000]})
        for at, (train, test) in enumerate(splits)
    ]

    def with_autograd():
        with mock.patch.object(stack._Stack, "learn", learn_by_autograd):
            return ours()

    def ours():
        return [own.predicted["fch", 1000, ""] for own in run_folds(runner, folds, "Folds")]

    ways = {
        "plain PyTorch": lambda: [
            plain(features, labels, *split, options.epochs) for split in splits
        ],
        "histodap with torch.func": with_autograd,
        "histodap": ours,
    }
    plain(features, labels, *splits[0], 1)  # loads torch's lazy parts before either is timed
    print(torch.cuda.get_device_name() if torch.cuda.is_available() else cpu_name())
    for name, run in ways.items():
        started, predictions = time.perf_counter(), run()
        seconds = time.perf_counter() - started
        score = np.mean(
            [
                matthews_corrcoef(labels[test], own)
                for (_, test), own in zip(splits, predictions, strict=True)
            ]
        )
        print(f"{name}: {seconds:.1f} s, MCC {score:.3f}")


if __name__ == "__main__":
    main()
