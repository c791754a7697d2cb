"""Where records end in a run of bytes: at line breaks, or at a delimiter."""

from abc import ABC, abstractmethod
from itertools import accumulate

from mr_dag.input.files.input_file import InputFile
from mr_dag.input.limits import KB, LONGEST_RECORD, MB


class Framing(ABC):
    """Each ``data`` starts with a record. An end that more bytes could move does not count."""

    limit = LONGEST_RECORD
    #: The likely cause of a record past the limit.
    hint = "Check that the file has line breaks, or read it with read_records or read_files."

    @abstractmethod
    def first_end(self, data: bytes | bytearray) -> int:
        """The offset after the first whole record, or 0."""

    @abstractmethod
    def last_end(self, data: bytes | bytearray) -> int:
        """The offset after the last whole record, or 0."""

    @abstractmethod
    def starts(self, data: bytes) -> list[int]:
        """The offset of each record in a run of whole records."""

    @abstractmethod
    def start_at(self, handle: InputFile, start: int, end: int) -> int:
        """The offset of the first record at or after ``start``; at least ``end`` if it is later."""

    @abstractmethod
    def without_end(self, record: bytes) -> bytes:
        """A whole record, less the line break or delimiter that ends it."""

    def close_tail(self, tail: bytearray, appended: bytes) -> int:
        """The length of the record at the planned end of a file, or 0 if it was half written.

        It is whole if nothing was ``appended``, or only its end, which ``tail`` then gains.
        """
        if not appended or len(tail) > self.limit:
            return len(tail)
        planned = len(tail)
        tail += appended + b"\0"  # A CR is an end only if a byte follows it.
        end = self.first_end(tail)
        return end if len(self.without_end(bytes(tail[:end]))) <= planned else 0

    def finish(self, handle: InputFile, head: bytearray, at: int, stop: int) -> int:
        """Extend ``head`` from ``at`` until it holds a whole record, and return that one's length.

        Reading ends at ``stop``, or once the limit is passed.
        """
        stop = min(stop, handle.file.size, at + self.limit + 2 - len(head))
        step = 8 * KB
        while not (end := self.first_end(head)) and at < stop:
            head += handle.read(at, min(at + step, stop))
            at += step
            step = min(4 * step, 16 * MB)
        return end or len(head)

    def skip(self, handle: InputFile, head: bytes, at: int, end: int) -> int:
        """The offset after the record that begins with ``head`` and goes on at ``at``."""
        length = self.finish(handle, bytearray(head), at, end + 1)
        # A record past the limit is refused by the split in which it starts.
        return end if length > self.limit else at + length - len(head)


class Lines(Framing):
    """Records end at LF, CRLF or CR, as with ``open()``."""

    def first_end(self, data: bytes | bytearray) -> int:
        feed = data.find(b"\n")
        # The byte before the line feed, or the last of all, may be the first half of CRLF.
        carriage = data.find(b"\r", 0, -1 if feed < 0 else max(0, feed - 1))
        return (feed if carriage < 0 else carriage) + 1

    def last_end(self, data: bytes | bytearray) -> int:
        feed = data.rfind(b"\n")
        return max(feed, data.rfind(b"\r", feed + 1, -1)) + 1

    def starts(self, data: bytes) -> list[int]:
        return [0, *accumulate(map(len, data.splitlines(keepends=True)))][:-1]

    def start_at(self, handle: InputFile, start: int, end: int) -> int:
        return self.skip(handle, b"", start - 1, end)

    def without_end(self, record: bytes) -> bytes:
        return record.rstrip(b"\r\n")


class Delimited(Framing):
    """Records end where ``bytes.split`` cuts."""

    hint = "Check the delimiter."

    def __init__(self, delimiter: bytes) -> None:
        self.delimiter = delimiter
        #: Whether two occurrences can share bytes, as in three line breaks cut at two.
        self._overlaps = any(delimiter.endswith(delimiter[:n]) for n in range(1, len(delimiter)))

    def first_end(self, data: bytes | bytearray) -> int:
        at = data.find(self.delimiter)
        return 0 if at < 0 else at + len(self.delimiter)

    def last_end(self, data: bytes | bytearray) -> int:
        if self._overlaps:
            return len(data) - len(data.split(self.delimiter)[-1])
        at = data.rfind(self.delimiter)
        return 0 if at < 0 else at + len(self.delimiter)

    def starts(self, data: bytes) -> list[int]:
        lengths = (len(record) + len(self.delimiter) for record in data.split(self.delimiter))
        return [at for at in (0, *accumulate(lengths)) if at < len(data)]

    def start_at(self, handle: InputFile, start: int, end: int) -> int:
        width = len(self.delimiter)
        at = self._clear_point(handle, max(0, start - width))
        head = b""
        for part in handle.stream(at, start - 1, 64 * KB):
            head += part
            head = head[self.last_end(head) :]
        return self.skip(handle, head, start - 1, end)

    def without_end(self, record: bytes) -> bytes:
        return record.removesuffix(self.delimiter)

    def _clear_point(self, handle: InputFile, at: int) -> int:
        """An offset at or before ``at`` that no occurrence straddles: a search may start there."""
        reach = len(self.delimiter) - 1
        while self._overlaps and at:
            base = max(0, at - 64 * KB - reach)
            window = handle.read(base, at + reach)
            while at and (not base or at - reach >= base):
                found = window.find(self.delimiter, max(0, at - base - reach), at - base + reach)
                if found < 0:
                    return at
                at = base + found
        return at


def count_lines(data: bytes) -> int:
    """How many line breaks ``data`` holds."""
    feeds = data.count(b"\n")
    return feeds + data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else feeds
