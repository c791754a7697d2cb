"""Delta Lake and Iceberg tables: Parquet files, and a log that says which of them count."""
