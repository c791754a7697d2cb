"""Read ORC files."""
