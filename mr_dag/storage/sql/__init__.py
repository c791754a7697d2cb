"""SQL databases, for both the source and the sink."""
