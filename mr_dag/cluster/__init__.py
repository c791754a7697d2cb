"""Bind the master to Dask."""
