"""Sources: each cuts its input into splits, and reads one as blocks of records."""
