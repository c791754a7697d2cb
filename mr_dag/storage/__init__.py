"""Paths and file systems, as both the sources and the sinks use them."""
