"""Runs a task's steps as one fused loop."""
