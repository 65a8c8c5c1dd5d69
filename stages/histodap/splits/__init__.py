"""Hold-outs, grouped folds, given folds and learning curves."""
