"""The inputs and outputs of stages: one file for each operation of a dataset."""
