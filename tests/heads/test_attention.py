"""Attention MIL on synthetic bags in which 2% of a positive slide's tiles carry the signal."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import histodap


def planted(count, seed):
    rng = np.random.default_rng(seed)
    labels, bags = np.arange(count) % 2, []
    for label in labels:
        bag = rng.normal(size=(100, 24)) + 0.3 * rng.normal(size=24)
        bag[:2, :4] += 3 * label
        bags.append(bag.astype(np.float32))
    return bags, labels, np.arange(count) + 1000 * seed


def evaluate(bags, labels, donors, heads):
    return histodap.evaluate(bags, labels, donors, heads=heads, repeats=1, folds=3, controls=False)


@pytest.fixture(scope="module")
def result():
    return evaluate(*planted(120, 0), ["abmil", "logistic"])


def test_attention_beats_pooling(result):
    auroc = result.tables["results"].auroc_internal
    assert auroc["abmil"] > 0.95 and auroc["logistic"] < 0.75
    assert result.tables["pairs"].auroc_difference_low.iloc[0] > 0.1


def test_attention_finds_the_planted_tiles_of_new_slides(result):
    bags, labels, _ = planted(20, 1)
    for bag in bags[1::2]:
        attention, evidence = result.models["abmil"].explain(bag)
        assert attention.sum() == pytest.approx(1, abs=1e-4)
        assert attention.argmax() < 2 and evidence[:2, 1].max() > 0.9
    assert roc_auc_score(labels, result.predict_proba(bags)[:, 1]) > 0.95


def test_shuffled_labels_score_chance():
    bags, labels, donors = planted(120, 0)
    shuffled = np.random.default_rng(0).permutation(labels)
    row = evaluate(bags, shuffled, donors, ["abmil"]).table.iloc[0]
    assert row.auroc_internal_low < 0.5 < row.auroc_internal_high and abs(row.mcc_internal) < 0.2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_learns_what_the_cpu_does(monkeypatch):
    on_gpu = evaluate(*planted(120, 0), ["abmil"]).table.auroc_internal[0]
    assert torch.cuda.max_memory_allocated() > 0
    monkeypatch.setattr("histodap.compute.device.find_gpus", lambda: ([], []))
    on_cpu = evaluate(*planted(120, 0), ["abmil"]).table.auroc_internal[0]
    assert on_gpu == pytest.approx(on_cpu, abs=0.03)


def test_bags_that_do_not_fit_are_read_again_with_the_same_result(monkeypatch):
    rng = np.random.default_rng(0)
    bags = [rng.normal(at % 2, size=(40, 8)).astype(np.float32) for at in range(20)]

    def scores():
        settings = {"abmil": {"tiles": 16, "epochs": 2}}
        quick = {"repeats": 1, "folds": 2, "controls": False, "settings": settings}
        return histodap.evaluate(
            bags, np.arange(20) % 2, np.arange(20), heads=["abmil"], **quick
        ).predict_proba(bags)

    expected = scores()
    monkeypatch.setattr("histodap.heads.attention._MAX_RESIDENT_VALUES", {"cpu": 700, "cuda": 700})
    assert np.array_equal(scores(), expected)


def test_large_bags_train_in_blocks_as_they_do_in_one_product(monkeypatch):
    rng = np.random.default_rng(0)
    bags = [rng.normal(size=(size, 8)).astype(np.float32) for size in rng.integers(300, 1300, 20)]

    def scores():
        quick = {"repeats": 1, "folds": 2, "controls": False, "settings": {"abmil": {"epochs": 2}}}
        return histodap.evaluate(
            bags, np.arange(20) % 2, np.arange(20), heads=["abmil"], **quick
        ).predict_proba(bags)

    in_blocks = scores()
    monkeypatch.setattr("histodap.heads.attention._LARGE_BAG", 10_000)
    assert in_blocks == pytest.approx(scores(), abs=1e-4)
