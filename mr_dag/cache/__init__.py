"""Reuse across runs: keep each task's output under a digest of its code and its input."""
