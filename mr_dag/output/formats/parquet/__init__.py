"""Writes Parquet, with one schema for all parts."""
