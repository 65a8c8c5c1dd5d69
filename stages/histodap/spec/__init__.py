"""Spec models and their loading."""
