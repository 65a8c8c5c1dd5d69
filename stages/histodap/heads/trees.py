"""Grows and applies the random forest's trees, in compiled loops.

A tree is rows of (feature, bin, child). A sample goes to row `child` if its bin is at most `bin`,
and otherwise to the row after it. A leaf has feature -1, and its class in `child`.
"""

import numpy as np

from histodap.compute.arrays import Array
from histodap.compute.kernels import compiled, inlined
from histodap.heads.training import TrainSet, Weights

BINS = 64
"""As many as there are bits in the word that marks which bins a node occupies."""
_ROWS_FOR_QUANTILES, _VALUES_AT_A_TIME = 2048, 16_000_000
# Times a de Bruijn sequence, each single bit of a word has top six bits of its own.
_DE_BRUIJN = np.uint64(0x03F79D71B4CB0A89)
_BIT_OF = np.argsort((_DE_BRUIJN << np.arange(64, dtype=np.uint64)) >> np.uint64(58))


def bin_features(train_set: TrainSet, width: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Thresholds, (width, BINS - 1), and each example's bin, (width, examples)."""
    size = len(train_set.labels)
    sample = train_set.block(0, width, np.sort(rng.permutation(size)[:_ROWS_FOR_QUANTILES]))
    ordered = np.sort(np.ascontiguousarray(sample.T))
    above = (np.arange(1, BINS) * len(sample) // BINS).clip(1)
    edges = np.ascontiguousarray((ordered[:, above - 1] + ordered[:, above]) / 2)
    bins = np.empty((width, size), np.uint8)
    step = max(1, _VALUES_AT_A_TIME // width)
    for start in range(0, size, step):
        examples = np.arange(start, min(size, start + step))
        assign_bins(train_set.block(0, width, examples), edges, bins, start)
    return edges, bins


def grow_forest(
    bins: Array, edges: Array, labels: Array, trees: int, rng: np.random.Generator
) -> Weights:
    grown = [grow_tree(bins, labels, int(np.sqrt(len(bins))), rng) for _ in range(trees)]
    feature, bin_, child = np.concatenate(grown).T.copy()
    return {
        "root": np.cumsum([0, *map(len, grown[:-1])]),
        "feature": feature,
        "threshold": edges[feature, bin_],
        "child": child,
        "classes": np.array([labels.max() + 1]),
    }


@compiled
def assign_bins(values: Array, edges: Array, bins: Array, offset: int) -> None:
    for first in range(0, len(values), 64):
        for feature in range(values.shape[1]):
            for row in range(first, min(first + 64, len(values))):
                below = 0
                for edge in range(BINS - 1):
                    below += edges[feature, edge] < values[row, feature]
                bins[feature, offset + row] = below


@compiled
def grow_tree(bins: Array, labels: Array, tries: int, rng: np.random.Generator) -> Array:
    width, size = bins.shape
    classes = labels.max() + 1
    copies = np.zeros(size, np.int32)
    for _ in range(size):
        copies[int(rng.random() * size)] += 1
    rows, kept = np.empty(size, np.uint32), 0
    for row in range(size):
        rows[kept] = row
        kept += copies[row] > 0

    tree = np.zeros((2 * kept, 3), np.int32)
    spans = np.zeros((2 * kept, 2), np.int32)
    spans[0, 1], grown = kept, 1
    features = np.arange(width)
    # Within a node, only the classes that are present get a slot.
    slot_of, class_in = np.empty(classes, np.int32), np.empty(classes, np.int32)
    slots, weights = np.empty(size, np.uint32), np.empty(size, np.int32)
    totals, left = np.empty(classes, np.int64), np.empty(classes, np.int64)
    histogram, spare = np.zeros(classes * BINS, np.int32), np.empty(size, np.uint32)

    for node in range(2 * kept):
        if node == grown:
            break
        start, stop = spans[node, 0], spans[node, 1]
        members, present, heaviest = rows[start:stop], 0, 0
        for label in range(classes):
            slot_of[label] = -1
        for at in range(len(members)):
            label = labels[members[at]]
            if slot_of[label] < 0:
                slot_of[label], class_in[present], totals[present] = present, label, 0
                present += 1
            slots[at], weights[at] = slot_of[label] * BINS, copies[members[at]]
            totals[slot_of[label]] += weights[at]

        best, best_feature, best_bin = -1.0, -1, 0
        for drawn in range(width if present > 1 else 0):
            pick = drawn + int(rng.random() * (width - drawn))
            feature = features[pick]
            features[pick], features[drawn] = features[drawn], feature
            occupied = np.uint64(0)
            for at in range(len(members)):
                bin_ = bins[np.uint64(feature), members[at]]
                histogram[slots[at] + bin_] += weights[at]
                occupied |= np.uint64(1) << bin_
            purity, cut = _best_cut(histogram, occupied, totals, left, present)
            if purity > best:
                best, best_feature, best_bin = purity, feature, cut
            if drawn + 1 >= tries and best >= 0:
                break

        if best_feature < 0:
            for slot in range(present):
                if totals[slot] > totals[heaviest]:
                    heaviest = slot
            tree[node, 0], tree[node, 2] = -1, class_in[heaviest]
            continue
        lower = upper = 0
        for at in range(len(members)):
            member = members[at]
            goes_left = bins[best_feature, member] <= best_bin
            members[lower], spare[upper] = member, member
            lower += goes_left
            upper += 1 - goes_left
        for at in range(upper):
            members[lower + at] = spare[at]
        tree[node, 0], tree[node, 1], tree[node, 2] = best_feature, best_bin, grown
        spans[grown, 0], spans[grown, 1] = start, start + lower
        spans[grown + 1, 0], spans[grown + 1, 1] = start + lower, stop
        grown += 2
    return tree[:grown].copy()


@inlined
def _lowest_bit(word: np.uint64) -> int:
    alone = word & (~word + np.uint64(1))
    return int(_BIT_OF[(alone * _DE_BRUIJN) >> np.uint64(58)])


@inlined
def _best_cut(
    histogram: Array, occupied: np.uint64, totals: Array, left: Array, present: int
) -> tuple[float, int]:
    """The purest cut between occupied bins, or -1 if there is none. Empties the histogram."""
    best, best_bin, weight = -1.0, 0, 0
    for slot in range(present):
        left[slot] = 0
        weight += totals[slot]
    while occupied:
        bin_ = np.uint64(_lowest_bit(occupied))
        occupied &= occupied - np.uint64(1)
        left_weight = left_squares = right_squares = 0
        for slot in range(present):
            cell = np.uint64(slot * BINS) + bin_
            count = left[slot] + histogram[cell]
            left[slot], histogram[cell] = count, 0
            left_weight += count
            left_squares += count * count
            right_squares += (totals[slot] - count) ** 2
        if occupied:
            right_weight = weight - left_weight
            scaled = float(left_squares) * right_weight + float(right_squares) * left_weight
            if scaled > best * (left_weight * right_weight):
                best = scaled / (left_weight * right_weight)
                best_bin = (int(bin_) + _lowest_bit(occupied) - 1) >> 1
    return best, best_bin


@compiled
def count_votes(
    features: Array, roots: Array, feature: Array, threshold: Array, child: Array, classes: int
) -> Array:
    votes = np.zeros((len(features), classes), np.int32)
    for first in range(0, len(features), 256):
        for root in roots:
            for row in range(first, min(first + 256, len(features))):
                node = root
                while feature[node] >= 0:
                    node = root + child[node] + (features[row, feature[node]] > threshold[node])
                votes[row, child[node]] += 1
    return votes
