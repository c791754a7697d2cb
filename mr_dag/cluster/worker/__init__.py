"""Runs in each Dask worker."""
