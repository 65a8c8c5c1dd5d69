"""Audits another study from its predictions and splits alone."""
