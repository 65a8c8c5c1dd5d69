"""Specs in, dvc.yaml out."""
