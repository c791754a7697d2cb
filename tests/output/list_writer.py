"""A writer for the tests' own subclasses of `mr.Sink`."""


class ListWriter(list):
    """Collects an attempt's records, and passes them to the sink's `commit`."""

    write = list.extend

    def close(self):
        return list(self)
