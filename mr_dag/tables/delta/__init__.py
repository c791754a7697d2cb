"""Delta Lake, through deltalake."""
