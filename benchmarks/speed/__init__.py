"""Time mr_dag beside its peers, on the same cores, data and functions."""
