"""Read Avro container files."""
