"""Cohorts with a known truth for verdicts.py: synthetic features, or TCGA's with planted labels."""

import numpy as np
import pandas as pd
from scipy.special import expit

import tcga


def draw_features(source, count, rng, width=40):
    """Standardised features without a label. TCGA's keep their correlations and their tails."""
    if source == "synthetic":
        return rng.normal(size=(count, width))
    features = tcga.patients(source)[0].astype(float)
    features = (features - features.mean(axis=0)) / features.std(axis=0)
    return features[rng.permutation(len(features))[:count]]


def draw_labelled(source, count, rng, separation=1.6, prevalence=0.5):
    """Features and binary labels. TCGA's labels are the real ones."""
    if source != "synthetic":
        features, labels = tcga.patients(source)
        rows = rng.permutation(len(labels))[:count]
        return features[rows].astype(float), labels[rows]
    features = draw_features(source, count, rng)
    labels = rng.permutation(np.arange(count) < prevalence * count).astype(int)
    features[:, :4] += separation / 2 * labels[:, None]
    return features, labels


def project(features, rng):
    """A standardised random projection, which a linear head can learn."""
    centered = features - features.mean(axis=0)
    values = centered @ (centered.T @ rng.normal(size=len(features)))
    return values / values.std()


def draw_outcome(task, predictor, rng):
    """Labels whose log odds, log hazard or mean is `predictor`."""
    count = len(predictor)
    if task == "classification":
        return (rng.random(count) < expit(predictor - 0.6)).astype(int)
    if task == "regression":
        return predictor + rng.standard_t(8, count)
    times = rng.exponential(np.exp(-predictor))
    follow_up = rng.uniform(0, 2, count)
    return pd.DataFrame({"time": np.minimum(times, follow_up), "event": times <= follow_up})


def assign_sites(values, site_count, strength, rng):
    """Sites of equal size that depend on the standardised `values` alone, by `strength`."""
    key = strength * (values - values.mean()) / values.std() + rng.normal(size=len(values))
    return key.argsort().argsort() * site_count // len(values)


def add_site_effect(features, labels, sites, shift, rng):
    """Give each site a signature, and move it by `shift` of the class difference, up or down."""
    difference = features[labels == 1].mean(axis=0) - features[labels == 0].mean(axis=0)
    site_count = sites.max() + 1
    signatures = 0.4 * rng.normal(size=(site_count, features.shape[1])) * features.std(axis=0)
    covariance = np.cov(features.T)
    direction = np.linalg.solve(covariance + 0.3 * np.diag(covariance.diagonal()), difference)
    # A signature does not move the best linear score, so that `shift` alone sets the effect.
    signatures -= np.outer(signatures @ direction, difference) / (difference @ direction)
    signs = rng.permutation(np.resize([1, -1], site_count))
    return features + (signatures + shift * signs[:, None] * difference)[sites]
