"""Decide what runs where. Nothing here does I/O or reads a clock."""
