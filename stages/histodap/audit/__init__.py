"""Verification and lineage."""
