"""Tissue detection, sampling and the tile store."""
