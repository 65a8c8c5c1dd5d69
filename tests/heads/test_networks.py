"""The fully connected head against a plain PyTorch loop, alone and stacked across folds."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from histodap.dap import schedule as scheduling
from histodap.dap.fold import Fold, FoldRunner
from histodap.heads import stack
from histodap.heads.network import Network
from histodap.heads.training import Scaler, TrainSet
from histodap.spec.analysis import AnalysisSettings
from support.cohorts import cohort


@pytest.mark.parametrize(
    ("schedule", "stem"), [("fixed", [30]), ("step", [30, 12]), ("polynomial", [30])]
)
def test_the_network_matches_a_plain_pytorch_loop(schedule, stem):
    features, labels, _ = cohort(10, tiles=7, classes=3)
    settings = Network(hidden=[16, 8], lr=0.01, epochs=12, schedule=schedule)
    scaler = Scaler(np.arange(30), np.zeros(30, np.float32), np.ones(30, np.float32))
    train_set = TrainSet(features[None], np.arange(70), labels, scaler)
    [found] = stack.train_stack([train_set], stem, settings, [np.random.default_rng(0)])

    rng, widths = np.random.default_rng(0), [*stem, 16, 8, 3]
    layers = torch.nn.ModuleList(map(torch.nn.Linear, widths, widths[1:]))
    layers.load_state_dict(
        {name: torch.tensor(a) for name, a in stack.initial_layers(widths, rng).items()}
    )
    plain = torch.nn.Sequential(
        *layers[: len(stem)],
        *(m for layer in layers[len(stem) :] for m in (torch.nn.ReLU(), layer)),
    )
    rates = {
        "fixed": lambda i: 1,
        "step": lambda i: 0.1 ** (i // 30),
        "polynomial": lambda i: (1 - (i - i % 10) / 36) ** 0.9,
    }
    optimiser = torch.optim.Adam(plain.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, rates[schedule])
    loss = torch.nn.CrossEntropyLoss(torch.tensor([1, 28 / 21, 28 / 21]))
    for _ in range(12):
        for batch in torch.tensor(rng.permutation(70) + rng.integers(1, size=70)).split(32):
            optimiser.zero_grad()
            loss(plain(torch.tensor(features)[batch]), torch.tensor(labels)[batch]).backward()
            optimiser.step()
            scheduler.step()
    for name, expected in layers.state_dict().items():
        assert found[name] == pytest.approx(expected.numpy(), abs=2e-3)


def uneven_folds(schedule="fixed"):
    """With views; the sizes differ, one is below a batch, and one fold lacks a class."""
    features, labels, _ = cohort(30, tiles=7, classes=3, signal=1)
    plan = AnalysisSettings(
        fch={"hidden": [16, 8], "lr": 0.003, "epochs": 12, "schedule": schedule}
    )
    trains = [np.arange(size) for size in (150, 25, 96, 150, 70)]
    trains.insert(2, np.flatnonzero(labels[:150] != 1))
    fold = Fold((), None, None, np.arange(150, 210), {"fch": [10, 30], "svm": [30]})
    folds = [
        replace(fold, key=(at,), train=train, labels=labels[train], keeps_scores=True)
        for at, train in enumerate(trains)
    ]
    return FoldRunner(
        np.stack([features, features + 0.1]), 3, {"fch": plan.fch, "svm": plan.svm}
    ), folds


def assert_alike(found, expected, tolerance):
    for own, other in zip(found, expected, strict=True):
        assert own.predicted.keys() == other.predicted.keys()
        assert np.array_equal(own.ranking, other.ranking)
        for run, scores in other.scores.items():
            assert own.scores[run] == pytest.approx(scores, abs=tolerance)


@pytest.mark.parametrize(
    ("schedule", "resident"), [("fixed", True), ("step", False), ("polynomial", True)]
)
def test_folds_learn_in_a_stack_what_they_learn_alone(monkeypatch, schedule, resident):
    runner, folds = uneven_folds(schedule)
    alone, sizes, together = list(map(runner, folds)), [], FoldRunner.networks_together
    monkeypatch.setattr(scheduling, "_on_gpu", lambda: True)
    monkeypatch.setattr(scheduling, "_MOST_FOLDS", 3)
    monkeypatch.setattr(
        FoldRunner,
        "networks_together",
        lambda s, name, own: sizes.append(len(own)) or together(s, name, own),
    )
    monkeypatch.setattr(stack, "_EXAMPLES_AT_A_TIME", 100)
    if not resident:
        monkeypatch.setattr(stack, "_MAX_RESIDENT_VALUES", 0)
    assert_alike(scheduling.run_folds(runner, folds, "Folds"), alone, 1e-3)
    assert sorted(sizes) == [1, 2, 3]


def test_a_stack_is_halved_when_memory_runs_out(monkeypatch):
    def cramped(train_sets, *rest):
        trained = train_stack(train_sets, *rest)
        if len(train_sets) > 2:
            raise torch.OutOfMemoryError
        return trained

    runner, folds, train_stack = *uneven_folds(), stack.train_stack
    alone = list(map(runner, folds))
    monkeypatch.setattr(scheduling, "_on_gpu", lambda: True)
    monkeypatch.setattr(stack, "train_stack", cramped)
    assert_alike(scheduling.run_folds(runner, folds, "Folds"), alone, 1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_stacks_are_repeatable_and_match_the_cpu(monkeypatch):
    runner, folds = uneven_folds()
    first, second = (scheduling.run_folds(runner, folds, "Folds") for _ in range(2))
    assert_alike(first, second, 0)
    assert torch.cuda.max_memory_allocated() > 0
    monkeypatch.setattr(stack, "current_device", lambda: torch.device("cpu"))
    assert_alike(first, list(map(runner, folds)), 1e-2)
