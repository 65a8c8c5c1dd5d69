"""The parallel map, devices, and seeded random generators."""
