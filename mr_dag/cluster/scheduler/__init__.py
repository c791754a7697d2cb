"""Runs in the Dask scheduler."""
