"""Runs in the process that submits a job."""
