"""Read JSON documents that follow one another, and take top-level arrays an element at a time."""

import codecs
import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from mr_dag.errors import InputError
from mr_dag.input.base import ListBlock, Position, Reader, Reading
from mr_dag.input.blocks import Measured
from mr_dag.input.files.binary import SIGNATURE_BYTES, refuse_binary
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.encoding import Encoding
from mr_dag.input.formats.json_depth import is_too_deep, sample_brackets
from mr_dag.input.formats.jsonl import NOT_AN_OBJECT, JsonlReader, reason_for
from mr_dag.input.limits import LONGEST_RECORD, MAX_JSON_DEPTH, MB
from mr_dag.storage.hive import folder_row
from mr_dag.storage.paths import File, Piece

#: Between documents there may also be byte order marks, and the separators of RFC 7464.
_SPACE = re.compile(r"[ \t\r\n\ufeff\x1e]*")
_COMMA = re.compile(r"[ \t\r\n]*,[ \t\r\n]*")
#: A number or a word. Only what follows shows where it ends.
_BARE = re.compile(r'[^ \t\r\n\ufeff\x1e,\[\]{}"]+')
#: A whole string, or one that the text ends inside, or a bracket, or a quote that nothing closes.
_TOKEN = re.compile(r'"(?:[^"\\\n]++|\\.)*+(?:"(?!\w)|(?P<open>\\?\Z))|[\[\]{}"]')
_WANTED = {"comma": "',' or ']'", "element": "a value after the comma"}
_CLOSING = {"[": "]", "{": "}"}
#: What ``mr_dag.mark`` makes of bytes that do not fit the encoding.
_MARK = "\udcff"
_decode = json.JSONDecoder().raw_decode


@dataclass(frozen=True, kw_only=True)
class JsonReader(JsonlReader):
    call = "read_json"

    def only(self, columns: Sequence[str]) -> Reader:
        return self  # Only decoding a value shows where it ends.

    def can_cut(self, file: File) -> bool:
        return False

    def can_grow(self, file: File) -> bool:
        return False

    def read_piece(
        self, handle: InputFile, piece: Piece, reading: Reading, columnar: bool
    ) -> Iterator[Measured]:
        name, folders = piece.file.name, folder_row(piece.file.path, self.keys)
        encoding = Encoding(self.encoding, self.errors)
        parser, counted = _Parser(name, encoding, reading, only_objects=bool(self.columns)), 0
        for text, used, is_last in _texts(handle, encoding, self.block_size(columnar)):
            if (batch := parser.feed(text, is_last)) is None:
                continue
            records = self.shaped(batch.values, folders)
            if self.keyed:
                records = [((name, n), r) for n, r in zip(batch.numbers, records, strict=True)]
            locate = partial(_position, batch.window, batch.starts)
            yield ListBlock(records, locate, used - counted), len(batch.window.text)
            counted = used


def _texts(handle: InputFile, encoding: Encoding, size: int) -> Iterator[tuple[str, int, bool]]:
    """Each part of the file, the stored bytes used so far, and whether it is the last."""
    errors = "mr_dag.mark" if encoding.errors == "strict" else encoding.errors
    decoder = codecs.getincrementaldecoder(encoding.name)(errors)
    parts = handle.content(max(size, SIGNATURE_BYTES))
    first = next(parts, (b"", 0))
    refuse_binary(handle.file, first[0])
    try:
        for part, used in chain([first], parts):
            yield decoder.decode(part), used, False
        yield decoder.decode(b"", final=True), handle.file.size, True
    except UnicodeError as error:
        raise InputError(f"{handle.file.name}: {encoding.advice()} ({error})") from None


class _Window(NamedTuple):
    """Some of a file's text, and where it starts."""

    name: str
    text: str = ""
    line: int = 1
    column: int = 1

    def at(self, index: int) -> tuple[int, int]:
        breaks = self.text.count("\n", 0, index)
        column = index - self.text.rfind("\n", 0, index) if breaks else self.column + index
        return self.line + breaks, column

    def position(self, index: int) -> Position:
        line, column = self.at(index)
        return Position(self.name, f"line {line}, column {column}", (line, column))


def _position(window: _Window, starts: list[int], index: int) -> Position:
    return window.position(starts[index])


class _Batch(NamedTuple):
    window: _Window
    values: list[Any]
    #: Where each value starts in the window, and its number among the file's records.
    starts: list[int]
    numbers: list[int]


class _Parser:
    def __init__(self, name: str, encoding: Encoding, reading: Reading, only_objects: bool) -> None:
        self._only_objects = only_objects
        self._encoding = encoding
        self._reading = reading
        #: The text that has not been parsed, and the parts that have come since the last try.
        self._window = _Window(name)
        self._parts: list[str] = []
        self._length = 0
        #: What may come next: a "document"; or in an array its "first" element or its end, an
        #: "element" after a comma, or a "comma" or its end.
        self._expected = "document"
        self._count = 0
        #: ``sample_brackets`` of the window.
        self._brackets: list[int] = []

    def feed(self, text: str, is_last: bool) -> _Batch | None:
        """The records that this text completes."""
        self._parts.append(text)
        self._length += len(text)
        # A long record is tried again only when it has doubled.
        left = len(self._window.text)
        if self._length < min(left, LONGEST_RECORD - left) and not is_last:
            return None
        window = self._window._replace(text="".join([self._window.text, *self._parts]))
        self._window, self._parts, self._length = window, [], 0
        self._brackets = sample_brackets(window.text.encode("ascii", "replace"))
        batch = _Batch(window, [], [], [])
        end = self._parse(batch, is_last)
        if is_last and self._expected != "document":
            raise self._failure(end, "the file ends inside its array, so it is truncated")
        if len(window.text) - end > LONGEST_RECORD:
            raise self._failure(
                end,
                f"the record is longer than the limit of {LONGEST_RECORD // MB} MB, or is never "
                "closed. Only an array at the top of a file is read an element at a time",
            )
        self._window = _Window(window.name, window.text[end:], *window.at(end))
        return batch

    def _parse(self, batch: _Batch, is_last: bool) -> int:
        """Fill the batch, and give the place of the first character that needs more text."""
        text, at = batch.window.text, 0
        marked = self._encoding.errors == "strict" and _MARK in text
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            character, expected = text[at], self._expected
            if character == "[" and expected == "document":
                self._expected, at = "first", at + 1
            elif character == "]" and expected in ("first", "comma"):
                self._expected, at = "document", at + 1
            elif character == "," and expected == "comma":
                self._expected, at = "element", at + 1
            elif character in ",]}" or expected == "comma":
                wanted = _WANTED.get(expected, "a value")
                raise self._failure(at, f"not valid JSON: expected {wanted}, not {character!r}")
            elif (end := self._record(batch, at, is_last, marked)) is None:
                break
            elif expected == "document":
                at = end
            elif comma := _COMMA.match(text, end):  # This spares most elements a turn of the loop.
                self._expected, at = "element", comma.end()
            else:
                self._expected, at = "comma", end
        return at

    def _record(self, batch: _Batch, start: int, is_last: bool, marked: bool) -> int | None:
        """Keep or skip the value at ``start``. Gives its end, or ``None`` if more must come."""
        text = batch.window.text
        bare = None if text[start] in '{["' else _BARE.match(text, start)
        if bare and bare.end() == len(text) and not is_last:
            return None
        try:
            value, end = _decode(text, start)
            if bare and end != bare.end():
                raise json.JSONDecodeError("Extra data", text, end)
            if marked and _MARK in text[start:end]:
                raise UnicodeError
            if (
                end - start > 2 * MAX_JSON_DEPTH
                and bisect_left(self._brackets, end) - bisect_left(self._brackets, start) > 1
                and is_too_deep(text[start:end].encode("ascii", "replace"))
            ):
                raise RecursionError
        except (ValueError, RecursionError) as error:
            if bare and (self._expected == "document" or text[start] in "/#"):
                # The numbers in a title or a comment would pass for records.
                reason = f"{self._reason(error, bare[0])}. Remove any title, comment or other text"
                raise self._failure(start, f"{reason}, such as {bare[0]!r:.40}") from None
            return self._skip(start, bare.end() if bare else None, error, is_last)
        if self._only_objects and type(value) is not dict:
            self._reading.bad_record(batch.window.position(start), text[start:end], NOT_AN_OBJECT)
        else:
            batch.values.append(value)
            batch.starts.append(start)
            batch.numbers.append(self._count)
        self._count += 1
        return end

    def _skip(self, start: int, end: int | None, error: Exception, is_last: bool) -> int | None:
        text = self._window.text
        try:
            if (end := end or _end_of(text, start)) is None and not is_last:
                return None
        except _UnbalancedError:
            pass
        reason = self._reason(error, text[start:end])
        if end is None:
            raise self._failure(
                start,
                f"{reason}. The record is truncated, or its brackets or quotes do not match, so it "
                "cannot be skipped. If each line is a value, read_jsonl can skip lines",
            )
        self._reading.bad_record(self._window.position(start), text[start:end], reason)
        self._count += 1
        return end

    def _reason(self, error: Exception, record: str) -> str:
        if self._encoding.errors == "strict" and (_MARK in record or "\0" in record[:2]):
            return self._encoding.advice()
        if not isinstance(error, json.JSONDecodeError):
            return reason_for(error, self._encoding)
        place = self._window.position(error.pos).place
        return f"not valid JSON: {error.msg.removesuffix(' at')} at {place}"

    def _failure(self, index: int, reason: str) -> InputError:
        if self._window.text[index : index + 1] == "\0":
            reason = self._encoding.advice()
        return InputError(f"{self._window.position(index)}: {reason}")


class _UnbalancedError(Exception):
    """A record has no clear end, so skipping it could drop others uncounted."""


def _end_of(text: str, start: int) -> int | None:
    """Where the string or the brackets at ``start`` close, or ``None`` if the text ends first."""
    closing = []
    for match in _TOKEN.finditer(text, start):
        token = match[0]
        if match["open"] is not None:
            return None
        if token in _CLOSING:
            closing.append(_CLOSING[token])
        elif len(token) == 1 and (not closing or token != closing.pop()):
            raise _UnbalancedError
        if not closing:
            return match.end()
    return None
