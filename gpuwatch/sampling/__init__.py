"""Reads NVML and /proc into a frozen Snapshot. Judges nothing."""
