"""Packs the user's code for workers that have never seen it."""
