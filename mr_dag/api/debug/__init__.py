"""``check`` and ``replay``, which run samples of a job in this process."""
