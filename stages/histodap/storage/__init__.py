"""Atomic and versioned files, checksums, and the shard cache."""
