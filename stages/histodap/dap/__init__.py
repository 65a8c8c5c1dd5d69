"""The Data Analysis Plan: arrays in, tables out."""
