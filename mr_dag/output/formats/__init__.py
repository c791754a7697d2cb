"""Encodes records as part files."""
