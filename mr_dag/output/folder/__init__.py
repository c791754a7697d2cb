"""A folder of part files, and the protocol that commits it."""
