"""Records as Arrow columns: their keys, order and sizes, and the file that holds them."""
