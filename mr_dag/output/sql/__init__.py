"""The sink that writes a table of an SQL database."""
