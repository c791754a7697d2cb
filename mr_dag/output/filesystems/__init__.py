"""What the commit needs of each kind of storage."""
