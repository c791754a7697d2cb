"""Decodes the bytes of a file into records."""
