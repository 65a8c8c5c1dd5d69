"""Encoders, extraction and other tools' features."""
