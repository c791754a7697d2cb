"""Read JSON Lines. Lines that msgspec refuses get a second try with ``json.loads``."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise, repeat
from math import ceil
from typing import Any

from mr_dag.errors import InputError
from mr_dag.input.base import Reading
from mr_dag.input.blocks import Measured
from mr_dag.input.files.input_file import InputFile
from mr_dag.input.formats.chunks import ByteChunk, ByteChunks
from mr_dag.input.formats.encoding import Encoding
from mr_dag.input.formats.json_depth import find_deep_lines
from mr_dag.input.formats.json_fields import decoder_for
from mr_dag.input.formats.record_boundaries import Lines
from mr_dag.input.formats.text import RowReader
from mr_dag.input.limits import KB, MAX_JSON_DEPTH
from mr_dag.storage.compression import has_ending
from mr_dag.storage.hive import folder_row
from mr_dag.storage.paths import Piece

NOT_AN_OBJECT = "not a JSON object, which columns= needs"
_DOCUMENT = re.compile(rb"\s*(?:\[|\{\s*[\r\n])")
_OPENING = re.compile(r"[\s,]*(?=[{\[])")


@dataclass(frozen=True, kw_only=True)
class JsonlReader(RowReader):
    call = "read_jsonl"

    def block_size(self, columnar: bool) -> int:
        # A line's objects take about four times the room of its text, and should stay in the cache.
        size = super().block_size(columnar)
        return size if columnar else ceil(size / 4)

    def read_piece(
        self, handle: InputFile, piece: Piece, reading: Reading, columnar: bool
    ) -> Iterator[Measured]:
        encoding = Encoding(self.encoding, self.errors)
        folders = folder_row(piece.file.path, self.keys)
        unchecked = has_ending(piece.file.name, ".json")
        for chunk in ByteChunks(handle, piece, Lines(), encoding, self.block_size(columnar)):
            if unchecked and _DOCUMENT.match(chunk.data):
                _refuse_document(handle, encoding)
                unchecked = False
            values = _values(chunk, encoding, reading, self.decoded)
            if self.columns:
                values = _objects(values, chunk, reading)
            values = self.shaped(values, folders)
            yield chunk.block(values, self.keyed), len(chunk.data)

    def shaped(self, values: list[Any], folders: dict[str, Any]) -> list[Any]:
        """The values with the fields of their folders, and then with only ``columns``."""
        for key, constant in folders.items():
            for value in values:
                if type(value) is dict:
                    value.setdefault(key, constant)
        if not (names := self.columns):
            return values
        from mr_dag.records.to_python import zip_rows  # It loads Arrow.

        return zip_rows(names, [list(map(dict.get, values, repeat(name))) for name in names])


def _refuse_document(handle: InputFile, encoding: Encoding) -> None:
    """Raises for a file that is one array on one line, or one value over many."""
    chunks = ByteChunks(handle, Piece(handle.file, 0, handle.file.size), Lines(), encoding, 4 * KB)
    lines = (line.strip() for chunk in chunks for line in chunk.data.splitlines())
    top = list(islice(filter(None, lines), 2))
    if top and (top[0] in (b"[", b"{") or (len(top) == 1 and top[0].startswith(b"["))):
        raise InputError(
            f"{handle.file.name} is one JSON document, not a value a line. Read it with "
            "read_json; if its only line is one record, name the file .jsonl."
        )


def _values(
    chunk: ByteChunk, encoding: Encoding, reading: Reading, fields: tuple[str, ...] | None
) -> list[Any]:
    """Objects may lack what is not among the ``fields``."""
    from msgspec.json import decode

    data = chunk.data
    # A file's iterator is several times as fast, but does not cut at a CR.
    each: Iterable[bytes] = data.splitlines() if b"\r" in data else io.BytesIO(data)
    if deep_lines := find_deep_lines(data):
        # An empty line does not decode, so these reach the second try.
        each = [b"" if line in deep_lines else line for line in data.splitlines()]
    if encoding.codec != "utf-8" and not data.isascii():
        quick: Iterator[Any] = map(lambda line: decode(line.decode(encoding.codec)), each)  # noqa: C417
    else:
        quick = map(decode if fields is None else decoder_for(data, fields), each)
    values: list[Any] = []
    lines: list[bytes] = []
    dropped: set[int] = set()
    while True:
        try:
            values.extend(quick)  # Keeps what came before a failure, and goes on after it.
        except ValueError, RecursionError:
            index = len(values) + len(dropped)
        else:
            break
        line = (lines := lines or data.splitlines())[index]
        try:
            text = encoding.decode(line).removeprefix("\ufeff")
            if text.strip():
                value = json.loads(text)
                if line in deep_lines:
                    raise RecursionError
                values.append(value)
                continue
        except (ValueError, RecursionError) as error:
            for record, reason in _bad_records(line, error, encoding):
                chunk.reject(reading, index, record, reason)
        dropped.add(index)
    if dropped:
        chunk.kept = [index for index in range(len(lines)) if index not in dropped]
    return values


def _objects(values: list[Any], chunk: ByteChunk, reading: Reading) -> list[Any]:
    """Only an object has columns, so any other value is a bad record."""
    if {dict}.issuperset(map(type, values)):
        return values
    lines, kept = chunk.data.splitlines(), []
    for index, value in zip(chunk.kept or range(len(values)), values, strict=True):
        if type(value) is dict:
            kept.append(index)
        else:
            chunk.reject(reading, index, lines[index], NOT_AN_OBJECT)
    chunk.kept = kept
    return [value for value in values if type(value) is dict]


def _bad_records(line: bytes, error: Exception, encoding: Encoding) -> list[tuple[bytes, str]]:
    if isinstance(error, json.JSONDecodeError) and len(values := _run_together(error.doc)) > 1:
        # Each counts as a bad record, or skipping one line could drop a whole file.
        reason = (
            f"the line holds {len(values):,} JSON values, and the second starts at column "
            f"{error.colno}. Write a line break after each, or read the file with read_json"
        )
        return [(value.encode(errors="backslashreplace"), reason) for value in values]
    return [(line, reason_for(error, encoding))]


def _run_together(line: str) -> list[str]:
    """The texts of a line such as ``{"a":1}{"a":2}``. The last is whatever remains."""
    starts, at = [], 0
    with suppress(ValueError, RecursionError):
        while opening := _OPENING.match(line, at):
            starts.append(opening.end())
            _, at = json.JSONDecoder().raw_decode(line, opening.end())
    return [line[start:end] for start, end in pairwise([*starts, len(line)])]


def reason_for(error: Exception, encoding: Encoding) -> str:
    if isinstance(error, UnicodeDecodeError):
        return encoding.advice()
    if isinstance(error, RecursionError):
        return f"the JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels"
    if not isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error}"
    reason = f"not valid JSON: {error.msg} at column {error.colno}"
    if error.doc.strip() in ("[", "{") or error.doc.rstrip().endswith(","):
        return f"{reason}. Each line must be a whole value; read a whole document with read_json"
    return f"{reason}. Correct the line, or allow such lines to be skipped with max_bad_records="
