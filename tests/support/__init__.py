"""Synthetic inputs and helpers that the tests share."""
