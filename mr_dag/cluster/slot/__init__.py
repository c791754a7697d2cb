"""Runs in a slot: the child process of a worker that calls the user's code."""
