"""Time and peak memory of `histodap.evaluate` with SVM and forest on a synthetic shape.

    python benchmarks/memory.py hint30|vgg30 [--repeats 1] [--trees 500] [--no-controls]

The peak includes the features themselves.
"""

import argparse
import resource
import time

import histodap
from histodap.compute.parallel import worker_count
from shapes import SHAPES, synthetic

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--trees", type=int, default=500)
    parser.add_argument("--controls", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    features, labels, donors = synthetic(*SHAPES[options.shape])
    started = time.perf_counter()
    result = histodap.evaluate(
        features,
        labels,
        donors,
        heads=["svm", "rf"],
        repeats=options.repeats,
        controls=options.controls,
        settings={"rf": {"trees": options.trees}},
    )
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(result)
    print(f"{time.perf_counter() - started:.0f} s, peak {peak_gb:.1f} GB, {worker_count()} workers")
