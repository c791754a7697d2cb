"""An input file as the file object that the libraries of binary formats read."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mr_dag.input.files.input_file import InputFile
from mr_dag.input.limits import MB


class SeekableFile(io.RawIOBase):
    """It remembers a failure of storage, since libraries report corruption as an OSError too."""

    def __init__(self, handle: InputFile) -> None:
        self._handle = handle
        self._at = 0
        self.failure: Exception | None = None
        #: While ``keeping`` is set, what is read stays in ``kept`` until it is read once more.
        self.keeping = False
        self.kept: dict[tuple[int, int], bytes] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._handle.file.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        if size < 0 or self._at < 0:
            raise OSError("it holds a negative length or offset")
        try:
            data = self._fetched(self._at, self._at + size)
        except Exception as error:
            self.failure = error
            raise
        self._at += len(data)
        return data

    @contextmanager
    def read_errors(
        self, kinds: tuple[type[Exception], ...], explained: Callable[[Exception], Exception]
    ) -> Iterator[None]:
        """Tell a failure of storage, which a retry may mend, from a file that cannot be read."""
        try:
            yield
        except MemoryError:
            raise
        except kinds as error:
            raise self.failure or explained(error) from None

    def _fetched(self, start: int, end: int) -> bytes:
        data = self.kept.pop((start, end), None) or self._handle.read(start, end)
        if self.keeping:
            self.kept[start, end] = data
        return data


class PagedFile(SeekableFile):
    """For a library that makes many small reads. Pages stay in ``kept`` until that is cleared."""

    PAGE = 2 * MB

    def _fetched(self, start: int, end: int) -> bytes:
        parts = []
        for page in range(start - start % self.PAGE, min(end, self._handle.file.size), self.PAGE):
            if (span := (page, page + self.PAGE)) not in self.kept:
                self.kept[span] = self._handle.read(*span)
            parts.append(self.kept[span][max(0, start - page) : end - page])
        return b"".join(parts)

    def forget(self, end: int) -> None:
        """Drop the pages that lie before ``end``."""
        self.kept = {span: page for span, page in self.kept.items() if span[1] > end}
