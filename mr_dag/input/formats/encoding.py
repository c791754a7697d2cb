"""Text encodings: which can be cut at any byte, and how the others become UTF-8."""

import codecs
from collections.abc import Iterator

from mr_dag.errors import InputError

_ONE_BYTE = ("ascii", "iso8859-", "cp125", "cp437", "cp850", "koi8-", "mac-roman")
ERRORS = ("strict", "replace", "ignore", "backslashreplace", "surrogateescape", "surrogatepass")

# A lone surrogate is not valid UTF-8, so the record with the fault is reported by its line.
codecs.register_error("mr_dag.mark", lambda error: ("\udcff", error.end))


class Encoding:
    """How the bytes of a text file are read. ``errors`` is as in ``open()``."""

    def __init__(self, name: str, errors: str = "strict") -> None:
        self.name = name
        self.errors = errors
        self._known = known = codecs.lookup(name).name.removesuffix("-sig")
        #: Whether a record's end can be found from the middle of a file.
        self.can_cut = known == "utf-8" or known.startswith(_ONE_BYTE)
        #: The encoding of the bytes that reach the parser.
        self.codec = known if self.can_cut else "utf-8"

    def decode(self, record: bytes) -> str:
        """One record at a time, so that what ``errors`` makes of a byte cannot move its end."""
        transcoded = not self.can_cut and self.errors != "strict"
        return record.decode(self.codec, "surrogatepass" if transcoded else self.errors)

    def transcode(
        self, file: str, parts: Iterator[tuple[bytes, int]]
    ) -> Iterator[tuple[bytes, int]]:
        errors = "mr_dag.mark" if self.errors == "strict" else self.errors
        decoder = codecs.getincrementaldecoder(self.name)(errors)
        used = 0
        try:
            for part, used in parts:
                yield decoder.decode(part).encode(errors="surrogatepass"), used
            yield decoder.decode(b"", final=True).encode(errors="surrogatepass"), used
        except UnicodeError as error:
            raise InputError(f"{file}: {self.advice()} ({error})") from None

    def advice(self) -> str:
        others = [name for name in ("utf-8", "cp1252", "utf-16") if name != self._known]
        return (
            f"the text is not valid {self.name}. Name the file's encoding, such as "
            f'encoding="{others[0]}" or encoding="{others[1]}"; '
            'if only a few bytes are wrong, pass errors="replace"'
        )
