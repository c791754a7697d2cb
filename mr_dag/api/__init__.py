"""What users write: datasets, jobs, reducers and their results."""
