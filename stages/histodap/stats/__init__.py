"""Intervals, comparisons and checks: predictions in, tables out."""
