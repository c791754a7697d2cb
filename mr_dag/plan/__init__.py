"""Turn a job into stages, splits and a code bundle."""
